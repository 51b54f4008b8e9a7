"""Operators that resample images and volumes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.data.batch import Array, DType, Sample
from batonpipe_executor.data.rng import Random
from batonpipe_executor.graph.arguments import LazySample, Varying
from batonpipe_executor.trace import Context

from .. import types
from ..kernels import tables
from ..kernels.convert import single
from ..kernels.resampled import SOURCE_TYPES, Axis, Resampled
from ..kernels.volume import ResampledVolume
from ..operators import per_sample
from ..tensor.windows import Floats, Ints
from ..types import DALIInterpType
from .sizes import Mode, output_sizes
from .windows import DEFAULT_AREA, DEFAULT_RATIO, image_layout, random_window

SIZE_RULES = (
    "size | resize_x resize_y resize_z | resize_shorter | resize_longer",
    "mode | resize_shorter | resize_longer",
)
_FLOAT32 = np.dtype(np.float32)
_FILTERS = {  # with their radii at a scale of 1
    types.INTERP_NN: (tables.NEAREST, 0.0),
    types.INTERP_LINEAR: (tables.TRIANGLE, 1.0),
    types.INTERP_TRIANGULAR: (tables.TRIANGLE, 1.0),
    types.INTERP_GAUSSIAN: (tables.GAUSSIAN, 1.0),
    types.INTERP_CUBIC: (tables.CUBIC, 2.0),
    types.INTERP_LANCZOS3: (tables.LANCZOS, 3.0),
}
_LARGEST = 2**24  # Beyond this, float32 coordinates no longer tell pixels apart.


class Filters(NamedTuple):
    general: DALIInterpType
    shrinking: DALIInterpType | None
    enlarging: DALIInterpType | None
    antialias: bool

    def axis(self, start: float, end: float, count: int) -> Axis:
        """Map `count` pixels onto the source from `start` to `end`."""
        scale = single(end - start) / max(count, 1)  # Nearest-neighbour taps round it to float32.
        chosen = self.shrinking if abs(scale) > 1 else self.enlarging
        kind, radius = _FILTERS[self.general if chosen is None else chosen]
        if self.antialias and abs(scale) > 1:
            radius *= abs(scale)
        return Axis(start, scale, radius, kind)

    def scales(self, lengths: Array, counts: tuple[int, int]) -> tuple[Array, Array]:
        """The scales and radii of `axis` for many whole lengths, with the general filter."""
        scales = lengths / counts
        return scales, _FILTERS[self.general][1] * (np.maximum(scales, 1) if self.antialias else 1)


@per_sample(
    exclusive=SIZE_RULES,
    outputs=lambda arguments: 1 + arguments.get("save_attrs", False),
)
def resize(
    image: LazySample,
    *,
    size: Varying[Floats | None] = None,
    resize_x: Varying[float | None] = None,
    resize_y: Varying[float | None] = None,
    resize_z: Varying[float | None] = None,
    resize_shorter: Varying[float | None] = None,
    resize_longer: Varying[float | None] = None,
    mode: Mode = "default",
    max_size: Floats | None = None,
    roi_start: Varying[Floats | None] = None,
    roi_end: Varying[Floats | None] = None,
    roi_relative: bool = False,
    subpixel_scale: bool = True,
    interp_type: Varying[DALIInterpType] = types.INTERP_LINEAR,
    min_filter: Varying[DALIInterpType | None] = None,
    mag_filter: Varying[DALIInterpType | None] = None,
    antialias: bool = True,
    dtype: DType | None = None,
    save_attrs: bool = False,
) -> Any:
    """Resize each image, or its region from `roi_start` to `roi_end`.

    Give `size=(height, width)`, sizes by axis, or the length of the shorter or longer side. An axis
    left at 0 keeps the aspect ratio (`mode="default"`) or its size (`"stretch"`); `"not_larger"`
    and `"not_smaller"` always keep the ratio. `max_size` caps the result; a negative size flips.
    With `subpixel_scale`, a fractional size keeps its exact scale, and the region gives way.

    `min_filter` and `mag_filter` replace `interp_type` for shrinking and enlarging. `dtype` is the
    input's or FLOAT. `save_attrs` adds the input's spatial shape as a second output.
    """
    layout = image_layout(image.layout, len(image.shape))
    first, counts, spans = plan_resize(
        *(image.shape, layout, size, (resize_z, resize_y, resize_x), resize_shorter, resize_longer),
        *(mode, max_size, (roi_start, roi_end, roi_relative), subpixel_scale),
    )
    filters = Filters(interp_type, min_filter, mag_filter, antialias)
    axes = [filters.axis(*span, count) for span, count in zip(spans, counts, strict=True)]
    result = Sample(resample(image.data, first, counts, axes, dtype), layout)
    extents = image.shape[first : first + len(counts)]
    return (result, np.array(extents, np.int32)) if save_attrs else result


def plan_resize(
    shape: Ints,
    layout: str,
    size: Floats | None,
    by_axis: tuple[float | None, float | None, float | None],
    resize_shorter: float | None,
    resize_longer: float | None,
    mode: Mode,
    max_size: Floats | None,
    roi: tuple[Floats | None, Floats | None, bool],
    subpixel_scale: bool,
) -> tuple[int, list[int], list[tuple[float, float]]]:
    """The first spatial axis, and for each the output's length and the span that it shows."""
    resize_z, resize_y, resize_x = by_axis
    ndim = 3 if "D" in layout else 2
    first = layout.index("W") + 1 - ndim
    extents = shape[first : first + ndim]

    asked: Sequence[float]
    if resize_shorter is not None:
        asked, mode = (resize_shorter,) * ndim, "not_smaller"
    elif resize_longer is not None:
        asked, mode = (resize_longer,) * ndim, "not_larger"
    elif size is not None:
        asked = _per_axis("size", size, ndim)
    elif resize_x is None and resize_y is None and resize_z is None:
        raise ValueError("it needs a size. Pass size, resize_x, resize_y or resize_shorter.")
    elif resize_z and ndim == 2:
        raise ValueError(f'resize_z needs a volume, but the layout is "{layout}".')
    else:
        asked = (resize_z or 0.0, resize_y or 0.0, resize_x or 0.0)[-ndim:]

    spans = _region(extents, *roi)
    limits = None if max_size is None else _per_axis("max_size", max_size, ndim)
    sizes = output_sizes(asked, [abs(end - start) for start, end in spans], mode, limits)
    if mode in ("default", "stretch") or not any(asked):
        # DALI does not flip an axis whose size is left open, even if its region is reversed.
        spans = [s if a else (min(s), max(s)) for s, a in zip(spans, asked, strict=True)]
    counts, shown = [], []
    for (start, end), exact, extent in zip(spans, sizes, extents, strict=True):
        if exact < 0:
            start, end, exact = end, start, -exact
        if not (exact < _LARGEST and abs(start) < _LARGEST and abs(end) < _LARGEST):
            raise ValueError(f"a size or coordinate is not a number below {_LARGEST:,}.")
        count = max(int(exact + 0.5), min(extent, 1))
        if subpixel_scale and count != exact and exact:
            centre, stretch = (start + end) / 2, min(count / exact, 10)
            start, end = (single(centre + (edge - centre) * stretch) for edge in (start, end))
        counts.append(count)
        shown.append((start, end))
    return first, counts, shown


@per_sample
def random_resized_crop(
    image: LazySample,
    *,
    size: Ints,
    random_area: Floats = DEFAULT_AREA,
    random_aspect_ratio: Floats = DEFAULT_RATIO,
    num_attempts: int = 10,
    interp_type: Varying[DALIInterpType] = types.INTERP_LINEAR,
    min_filter: Varying[DALIInterpType | None] = None,
    mag_filter: Varying[DALIInterpType | None] = None,
    antialias: bool = True,
    dtype: DType | None = None,
    rng: Random,
    context: Context,
) -> Sample:
    """Resize a random window to `size=(height, width)`, and note it in the trace as "window".

    Its share of the area comes from `random_area`, and its width over height from
    `random_aspect_ratio`. If none fits in `num_attempts` tries, the largest that does is taken.
    """
    layout = image_layout(image.layout, len(image.shape))
    first, counts = layout.index("H"), _per_axis("size", size, 2)
    if min(counts) < 1:
        raise ValueError(f"size must be positive, not {list(size)}.")
    height, width = image.shape[first : first + 2]
    window = random_window(height, width, random_area, random_aspect_ratio, num_attempts, rng)
    context.note("window", window)
    filters = Filters(interp_type, min_filter, mag_filter, antialias)
    down = filters.axis(window.top, window.top + window.height, counts[0])
    across = filters.axis(window.left, window.left + window.width, counts[1])
    return Sample(resample(image.data, first, counts, [down, across], dtype), layout)


def _per_axis(name: str, values: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    if len(values) not in (1, ndim):
        raise ValueError(
            f"{name} has {len(values)} values. Give one, or one per spatial axis ({ndim})."
        )
    return values * (ndim // len(values))


def _region(
    extents: Ints, starts: Floats | None, ends: Floats | None, relative: bool
) -> list[tuple[float, float]]:
    if starts is None and ends is None:
        return [(0, extent) for extent in extents]
    if starts is None or ends is None:
        raise ValueError("roi_start and roi_end go together. Pass both, or neither.")
    starts, ends = (_per_axis("the ROI", edge, len(extents)) for edge in (starts, ends))
    spans = []
    for start, end, extent in zip(starts, ends, extents, strict=True):
        start, end = (single(single(edge) * (extent if relative else 1)) for edge in (start, end))
        if math.isnan(end - start):
            raise ValueError("a coordinate of the ROI is not a number.")
        spans.append((start, end) if abs(end - start) >= 1e-3 else (start - 5e-4, start + 5e-4))
    return spans


def resample(
    data: Any, first: int, counts: Sequence[int], axes: Sequence[Axis], dtype: DType | None
) -> Any:
    dtype = data.dtype if dtype is None else dtype
    if data.dtype not in SOURCE_TYPES or (dtype != data.dtype and dtype != _FLOAT32):
        raise ValueError(
            f"it cannot resize {data.dtype} into {dtype}. The input must be uint8, int16, uint16 "
            "or float32, and dtype the same or FLOAT; use fn.cast for others."
        )
    before, after = data.shape[:first], data.shape[first + len(axes) :]
    shape = (*before, *counts, *after)
    if 0 in data.shape and 0 not in shape:
        raise ValueError(f"an empty image of shape {data.shape} cannot be resized.")
    if all(axis.filter == tables.NEAREST for axis in axes):
        axes = [*(axis._replace(filter=tables.NEAREST_ROW) for axis in axes[:-1]), axes[-1]]
    if len(axes) == 2:
        return Resampled(shape, dtype, data, first, axes[0], axes[1])
    axes = [Axis() if _keeps(axis) else axis for axis in axes]
    if (shape, dtype) == (data.shape, data.dtype) and all(axis == Axis() for axis in axes):
        return data
    return ResampledVolume(shape, dtype, data, first, axes)


def _keeps(axis: Axis) -> bool:
    """Whether it only copies, as in recipes that zoom most volumes by a factor of 1."""
    return (axis.origin, axis.scale) == (0, 1) and axis.filter != tables.GAUSSIAN
