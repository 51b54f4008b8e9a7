"""An image whose decoding is deferred, so that only the window that is needed gets decoded."""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.data.batch import Array, DType, Shape
from batonpipe_executor.lazy import Renderer, RenderError

from ..kernels.resampled import Croppable
from ..types import ANY_DATA, BGR, GRAY, RGB, DALIImageType
from . import colour, heap
from .errors import ImageError, damaged, too_large
from .header import Header, reductions
from .orientation import Window, stored_window, transposes, upright

MAX_PIXELS = 2**29
"""Far above any photo, but it refuses a damaged header before its memory is taken."""


class Request(NamedTuple):
    """A file, and how to decode it. `orientation` is the one to correct, or 1."""

    data: Array
    header: Header
    space: DALIImageType
    orientation: int
    fast_idct: bool
    indices: bool
    hardware_share: float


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
        if renderer.gpu:
            codec("mixed").decode_on_device(items, into, renderer.gpu)
        else:
            decode_on_host(items, into)


def decode_on_host(items: Sequence[Encoded], into: Sequence[Array]) -> None:
    for item, target, pixels in zip(items, into, _decode_jpegs(items, into), strict=True):
        if pixels is target:
            continue
        if isinstance(pixels, Exception):
            raise RenderError(item) from pixels
        try:
            target[...] = _finish(item, _decode_whole(item) if pixels is None else pixels)
        except Exception as error:
            raise RenderError(item) from error
        finally:
            if pixels is None:
                heap.release_after(item.request.header.height * item.request.header.width)


def open_image(
    data: Array,
    space: DALIImageType,
    dtype: DType,
    adjust_orientation: bool,
    fast_idct: bool,
    indices: bool,
    max_pixels: int,
    hardware_share: float = 0.0,
    min_size: int | None = None,
) -> Encoded:
    if not 0 <= hardware_share <= 1:
        raise ValueError(f"hw_decoder_load is a share from 0 to 1, not {hardware_share}.")
    if min_size is not None and (min_size < 1 or indices):
        raise ValueError("min_size must be at least 1, and would blur palette_indices.")
    if data.dtype != np.uint8 or len(data.shape) != 1:
        raise ValueError(
            f"it needs a file's bytes, but got {data.dtype} of shape {data.shape}. "
            "Pass the first output of a reader."
        )
    if indices and space not in (RGB, GRAY, ANY_DATA):
        raise ValueError(f"palette_indices gives no {space.name} colours. Leave output_type out.")
    data = np.ascontiguousarray(data)
    if data.data[:2] == b"\xff\xd8":
        header = codec("jpeg").read_header(data)
    else:
        header = codec("pillow").read_header(data.tobytes(), max_pixels)
    if header.height * header.width > max_pixels:
        raise too_large(header.width, header.height, max_pixels)
    if min_size and header.is_plain_jpeg:
        reduction, (height, width) = (
            a.tolist() for a in reductions(np.array(header[:2]), min_size)
        )
        header = header._replace(height=height, width=width, reduction=reduction)
    orientation = header.orientation if adjust_orientation else 1
    size = (header.width, header.height) if transposes(orientation) else header[:2]
    channels = 1 if indices or space is GRAY else header.channels if space is ANY_DATA else 3
    request = Request(data, header, space, orientation, fast_idct, indices, hardware_share)
    return Encoded((*size, channels), dtype, request)


@functools.cache
def codec(name: str) -> Any:
    """Numba and Pillow are slow to import, which only pipelines that need them should pay."""
    return importlib.import_module(f".{name}", __package__)


def _decode_jpegs(items: Sequence[Encoded], into: Sequence[Array]) -> list[Any]:
    """Per item: its target if finished, its stored window, an error, or None if libjpeg cannot."""
    results: list[Any] = [item.request.header.fault for item in items]
    chosen = [
        index
        for index, item in enumerate(items)
        if item.request.header.is_plain_jpeg and not results[index] and not item.request.indices
    ]
    if not chosen or (library := (libjpeg := codec("libjpeg")).load()) is None:
        return results
    jobs = []
    for index in chosen:
        item, pixels = items[index], into[index]
        data, header, space, orientation, fast_idct, *_ = item.request
        window, size = item.stored, len(data)
        if header.is_suspect:
            window, size = Window(0, 0, header.height, header.width), header.scan_end
        is_final = not header.is_suspect and orientation == 1 and item.dtype == np.uint8
        code = libjpeg.GREY if item.shape[2] == 1 else libjpeg.RGB
        if not is_final or space not in (RGB, BGR, GRAY, ANY_DATA):
            try:
                pixels = np.empty((window.height, window.width, item.shape[2]), np.uint8)
            except MemoryError as error:
                raise RenderError(item) from error
        elif space is BGR:
            code = libjpeg.BGR
        results[index] = pixels
        margin = header.width if header.is_progressive else libjpeg.MARGIN
        source = (data.ctypes.data, size, *window, margin)
        jobs.append((*source, code, fast_idct, header.reduction, pixels.ctypes.data, 0))
    table = np.array(jobs, libjpeg.JOB)
    library.run(table)
    for index, problem in zip(chosen, table["problem"].tolist(), strict=True):
        if problem:
            results[index] = library.explain(problem)
        elif items[index].request.header.is_suspect:
            results[index] = _cut(results[index], items[index].stored)
    return results


def _decode_whole(item: Encoded) -> Array:
    data, header, space, _, _, indices, _ = item.request
    content = codec("jpeg").for_pillow(data, header) if header.scan_end else data.tobytes()
    if indices:
        pixels = codec("pillow").decode_indices(content)
        # All of the mask, so that the outcome does not depend on the window.
        if (most := int(pixels.max())) > colour.largest_count(item.dtype):
            problem = f"the mask has the value {most}, which does not fit {item.dtype}"
            raise ImageError(problem, "Use dtype=types.INT32.")
    else:
        mode = None if space is ANY_DATA else "L" if space is GRAY else "RGB"
        pixels = codec("pillow").decode(content, mode, item.dtype.itemsize > 1, header.reduction)
    if pixels.shape[:2] != header[:2]:
        raise damaged("image", "its headers disagree about its size")
    return _cut(pixels, item.stored)


def _finish(item: Encoded, stored: Array) -> Array:
    request = item.request
    pixels = upright(stored, request.orientation)
    if request.indices:
        return pixels
    with np.errstate(over="ignore", invalid="ignore"):  # A float file can hold any value.
        return colour.convert(pixels, request.space, item.dtype)


def _cut(pixels: Array, window: Window) -> Array:
    return pixels[window.top :, window.left :][: window.height, : window.width]
