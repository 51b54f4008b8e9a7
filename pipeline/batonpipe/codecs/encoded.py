"""An image whose decoding is deferred, so that only the window that is needed gets decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.batch import Array, DType, Shape
from batonpipe_executor.deferred import Renderer, RenderError

from ..kernels.resampled import Croppable
from ..types import ANY_DATA, BGR, GRAY, RGB, DALIImageType
from . import colour, pillow
from .header import Header, read_header
from .orientation import Window, stored_window, transposes, upright


class Request(NamedTuple):
    """A file, and how to decode it. `orientation` is the one to correct, or 1."""

    data: Array
    header: Header
    space: DALIImageType
    orientation: int
    fast_idct: bool


@dataclass(slots=True, eq=False)
class Encoded(Croppable):
    request: Request
    top: int = 0
    left: int = 0

    def window(self, starts: Shape, shape: Shape) -> "Encoded | None":
        if shape[2] != self.shape[2]:
            return None
        top, left = self.top + starts[0], self.left + starts[1]
        return Encoded(shape, self.dtype, self.request, top, left, origin=self.origin)

    @property
    def stored(self) -> Window:
        request, window = self.request, Window(self.top, self.left, *self.shape[:2])
        if request.orientation == 1:
            return window
        return stored_window(window, request.orientation, *request.header[:2])

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        for item, target, pixels in zip(items, into, _decode_jpegs(items, into), strict=True):
            if pixels is target:
                continue
            try:
                pixels = _decode_whole(item) if pixels is None else pixels
            except Exception as error:
                raise RenderError(item) from error
            request = item.request
            target[...] = colour.convert(
                upright(pixels, request.orientation), request.space, item.dtype
            )


def open_image(
    data: Array, space: DALIImageType, dtype: DType, adjust_orientation: bool, fast_idct: bool
) -> Encoded:
    header = read_header(data)
    orientation = header.orientation if adjust_orientation else 1
    size = (header.width, header.height) if transposes(orientation) else header[:2]
    channels = header.channels if space is ANY_DATA else 1 if space is GRAY else 3
    request = Request(np.ascontiguousarray(data), header, space, orientation, fast_idct)
    return Encoded((*size, channels), dtype, request)


def _decode_jpegs(items: Sequence[Encoded], into: Sequence[Array]) -> list[Array | None]:
    """Per item: its target if finished, else its stored window, or None if libjpeg cannot."""
    results: list[Array | None] = [None] * len(items)
    chosen = [index for index, item in enumerate(items) if item.request.header.is_plain_jpeg]
    if not chosen:
        return results
    from . import libjpeg

    if (run := libjpeg.load()) is None:
        return results
    jobs = []
    for index in chosen:
        item, pixels = items[index], into[index]
        data, header, space, orientation, fast_idct = item.request
        # A file without its end marker may be cut anywhere, which only decoding all of it shows.
        window = item.stored if header.has_end else Window(0, 0, header.height, header.width)
        is_final = header.has_end and orientation == 1 and item.dtype == np.uint8
        code = libjpeg.GREY if item.shape[2] == 1 else libjpeg.RGB
        if not is_final or space not in (RGB, BGR, GRAY, ANY_DATA):
            pixels = np.empty((window.height, window.width, item.shape[2]), np.uint8)
        elif space is BGR:
            code = libjpeg.BGR
        results[index] = pixels
        # Chroma upsampling reads neighbours, and the smoothing of unfinished scans reads far ones.
        margin = header.width if header.is_progressive else 16
        source = (data.ctypes.data, len(data), *window, margin)
        jobs.append((*source, code, fast_idct, pixels.ctypes.data, 0))
    table = np.array(jobs, libjpeg.JOB)
    run(table)
    for index, warnings in zip(chosen, table["warnings"].tolist(), strict=True):
        header = items[index].request.header
        # The missing marker makes one warning, and missing pixels a second.
        is_cut = not header.has_end and (warnings > 1 or header.is_progressive)
        if warnings == libjpeg.FAILED or is_cut:
            results[index] = None
        elif not header.has_end:
            results[index] = _cut(results[index], items[index].stored)
    return results


def _decode_whole(item: Encoded) -> Array:
    data, header, space, _, _ = item.request
    mode = None if space is ANY_DATA else "L" if space is GRAY else "RGB"
    pixels = pillow.decode(data, mode, full_depth=item.dtype.itemsize > 1)
    if pixels.shape[:2] != header[:2]:
        raise ValueError("its headers disagree about its size. Replace or remove the file.")
    return _cut(pixels, item.stored)


def _cut(pixels: Array, window: Window) -> Array:
    return pixels[window.top :, window.left :][: window.height, : window.width]
