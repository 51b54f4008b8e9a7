"""Operators that paste images onto a canvas."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, DType, Sample, Shape
from batonpipe_executor.api.operators import Ints, PerSample, Varying
from batonpipe_executor.errors import SampleError

from ...frontend.operator import per_batch, per_sample
from ...kernels.common.convert import single
from ...kernels.warp.collage import Box, Collage, Fill, framed, whole
from ..tensor.matrices import Numbers

_LARGEST = 2**24
_BLACK = Fill((0.0,))


@per_sample
def paste(
    image: Sample,
    *,
    ratio: Varying[float],
    fill_value: Ints,
    paste_x: Varying[float] = 0.5,
    paste_y: Varying[float] = 0.5,
    min_canvas_size: Varying[float] = 0.0,
    n_channels: int = 3,
) -> Sample:
    """Put each HWC image on a canvas with sides `ratio` times its own, or `min_canvas_size`.

    `paste_x` and `paste_y` slide it from the top left (0) to the bottom right (1). The canvas has
    the colour `fill_value`: one value, or one for each of the image's `n_channels`.
    """
    if len(image.shape) != 3 or image.layout not in ("", "HWC"):
        raise ValueError(
            f'it needs "HWC" images, but got the shape {image.shape} and layout "{image.layout}". '
            "Decode or transpose them first."
        )
    channels = image.shape[2]
    if len(fill_value) != 1 and not len(fill_value) == n_channels == channels:
        raise ValueError(
            f"fill_value has {len(fill_value)} values and n_channels is {n_channels}, for an image "
            f"of {channels} channels. Make them agree, or give a single fill value."
        )
    if not (1 <= ratio < _LARGEST and 0 <= min_canvas_size < _LARGEST):
        raise ValueError(
            f"ratio must be at least 1 and min_canvas_size at least 0, both below {_LARGEST:,}, "
            f"but they are {ratio} and {min_canvas_size}."
        )
    if not (0 <= paste_x <= 1 and 0 <= paste_y <= 1):
        raise ValueError(f"paste_x and paste_y must be from 0 to 1, not {paste_x} and {paste_y}.")
    sizes, starts = [], []
    for extent, position in zip(image.shape, (paste_y, paste_x), strict=False):
        size = max(int(single(single(ratio) * extent)), int(min_canvas_size), extent)
        sizes.append(size)
        starts.append(min(int(single(single(position) * (size - extent))), size - extent))
    canvas = framed(image.data, (*sizes, channels), (*starts, 0), Fill(fill_value, 2))
    return Sample(canvas, "HWC")


@per_batch(
    exclusive=[
        "in_anchors | in_anchors_rel",
        "out_anchors | out_anchors_rel",
        "shapes | shapes_rel",
    ]
)
def multi_paste(
    images: Batch,
    *more: Batch,
    in_ids: PerSample[Ints] | None = None,
    in_anchors: PerSample[Numbers] | None = None,
    in_anchors_rel: PerSample[Numbers] | None = None,
    shapes: PerSample[Numbers] | None = None,
    shapes_rel: PerSample[Numbers] | None = None,
    out_anchors: PerSample[Numbers] | None = None,
    out_anchors_rel: PerSample[Numbers] | None = None,
    output_size: PerSample[Ints] | None = None,
    dtype: DType | None = None,
) -> Batch:
    """Paste regions of HWC images or FHWC sequences onto a black canvas, each over the last.

    A sample's regions come from the samples of the batch that `in_ids` numbers or, without that,
    from the same sample of each input. `in_anchors`, `shapes` and `out_anchors` hold a row (y, x)
    for each region, or such a table for each frame: where it starts in its image (by default 0),
    its size (to the image's end), and where it goes (0). The `_rel` forms are fractions of the
    image or the canvas. `output_size=(height, width)` is needed unless all images have one size.
    Values are rounded and clamped to `dtype`.
    """
    inputs, size = (images, *more), len(images)
    _check_inputs(inputs, in_ids is not None)
    if output_size is None:
        found = {shape[-3:-1] for each in inputs for shape in each.shapes}
        if len(found) > 1:
            raise ValueError("the images differ in size. Pass output_size=(height, width).")
        output_size = [*found] * size
    given = {
        "in_anchors": in_anchors,
        "in_anchors_rel": in_anchors_rel,
        "shapes": shapes,
        "shapes_rel": shapes_rel,
        "out_anchors": out_anchors,
        "out_anchors_rel": out_anchors_rel,
    }
    tables = {name: values for name, values in given.items() if values is not None}
    dtype, results = images.dtype if dtype is None else dtype, []
    for index in range(size):
        try:
            if in_ids is None:
                sources = [each.arrays[index] for each in inputs]
            elif all(0 <= n < size for n in in_ids[index]):
                sources = [images.arrays[n] for n in in_ids[index]]
            else:
                raise ValueError(f"in_ids must be from 0 to {size - 1}, not {list(in_ids[index])}.")
            shape = _canvas(sources or [images.arrays[index]], output_size[index])
            own = {n: _table(n, values[index], len(sources), shape) for n, values in tables.items()}
            results.append(Collage(shape, dtype, _pieces(sources, shape, own)))
        except ValueError as error:
            raise SampleError(index) from error
    return Batch(results, "FHWC"[-len(results[0].shape) :])


def _check_inputs(inputs: Sequence[Batch], has_ids: bool) -> None:
    if has_ids and len(inputs) > 1:
        raise ValueError("in_ids picks samples of a single input. Pass one, or leave in_ids out.")
    for each in inputs:
        ndim = len(each.shapes[0])
        if ndim not in (3, 4) or each.layout not in ("", "HWC", "FHWC"):
            raise ValueError(
                f'it needs "HWC" or "FHWC" images, but got {ndim} axes with the layout '
                f'"{each.layout}". Decode or transpose them first.'
            )
        if each.dtype != inputs[0].dtype:
            raise ValueError(f"it got {inputs[0].dtype} and {each.dtype}. Use fn.cast on one.")


def _canvas(sources: Sequence[Array], size: Shape) -> Shape:
    if len(size) not in (1, 2) or min(size) < 0:
        raise ValueError(f"output_size must be a height and a width, not {list(size)}.")
    shapes = [source.shape for source in sources]
    frames = {shape[0] for shape in shapes if len(shape) == 4}
    if len(frames) > 1 or any(shape[-1] != shapes[0][-1] for shape in shapes):
        raise ValueError(
            f"images of the shapes {shapes} cannot share a canvas. "
            "They must agree in their channels and frames."
        )
    return (*frames, size[0], size[-1], shapes[0][-1])


def _table(name: str, values: Numbers, regions: int, canvas: Shape) -> list[Any]:
    """Return a list of the regions' rows for each frame, or one such list for all frames."""
    table, is_relative = np.asarray(values), name.endswith("_rel")
    frames = table.shape[:-2]
    fits = frames in ((), (1,), canvas[:-3]) and table.shape[-2:] == (regions, 2)
    if not fits and not (table.ndim == 1 and table.size == 2 * regions):
        raise ValueError(
            f"{name} has the shape {table.shape}. Give a row (y, x) for each of {regions} regions."
        )
    if is_relative and not ((table >= 0) & (table <= 1)).all():
        raise ValueError(f"{name} must be from 0 to 1, not {table.tolist()}.")
    if not is_relative and table.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integers. Use fn.cast, or {name}_rel for fractions.")
    rows: list[Any] = table.reshape(math.prod(frames), regions, 2).tolist()
    return rows


def _pieces(
    sources: Sequence[Array], canvas: Shape, tables: dict[str, list[Any]]
) -> list[tuple[Box, Any]]:
    everything, size = whole(canvas), canvas[-3:-1]
    pieces: list[tuple[Box, Any]] = [(everything, _BLACK)]
    # Frames go one by one if their regions differ, or if an image is repeated in each.
    is_apart = any(len(each) != 1 for each in tables.values())
    is_apart |= any(len(source.shape) < len(canvas) for source in sources)
    for frame in range(canvas[0] if is_apart else 1):
        rows = {name: table[frame % len(table)] for name, table in tables.items()}
        frames = (slice(frame, frame + 1),) if is_apart else everything[:-3]
        for number, source in enumerate(sources):
            read, write = _region(rows, number, source.shape[-3:-1], size)
            part = source[(*frames, *read)] if len(source.shape) == 4 else source[read]
            part = part if len(part.shape) == len(canvas) else part[None]
            if part.shape == canvas:
                pieces.clear()  # It hides all that came before.
            pieces.append(((*frames, *write, everything[-1]), part))
    return pieces


def _region(rows: dict[str, Any], number: int, extents: Shape, size: Shape) -> tuple[Box, Box]:
    """Return where one region lies in its image, and where on the canvas."""

    def pair(name: str, scale: Shape, rounding: Any, default: Shape) -> Any:
        if (fractions := rows.get(f"{name}_rel")) is not None:
            both = zip(fractions[number], scale, strict=True)
            return [rounding(single(single(share) * extent)) for share, extent in both]
        return rows[name][number] if name in rows else default

    top, left = pair("in_anchors", extents, int, (0, 0))
    height, width = pair("shapes", extents, math.ceil, (extents[0] - top, extents[1] - left))
    y, x = pair("out_anchors", size, int, (0, 0))
    for what, (a, b), limits in (("its image", (top, left), extents), ("the canvas", (y, x), size)):
        if min(a, b, height, width) < 0 or a + height > limits[0] or b + width > limits[1]:
            raise ValueError(
                f"region {number}, of shape {(height, width)} at {(a, b)}, does not lie inside "
                f"{what} of shape {limits}. Change its anchors or shape, or output_size."
            )
    read = slice(top, top + height), slice(left, left + width)
    return read, (slice(y, y + height), slice(x, x + width))
