"""Operators that resample images and volumes, and the sizes that they produce."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from batonpipe_executor.api.data import Array, DType, Random, Sample
from batonpipe_executor.api.operators import Context, Floats, Ints, LazySample, Varying

from ... import types
from ...frontend.operator import OperatorFunction, per_sample
from ...kernels.common import tables
from ...kernels.common.convert import single
from ...kernels.resample.resampled import SOURCE_TYPES, Axis, Resampled, ResampledVolume
from ...types import DALIInterpType
from .crop_windows import (
    CROP_RULE,
    DEFAULT_AREA,
    DEFAULT_RATIO,
    Rounding,
    crop_window,
    image_layout,
    random_window,
)

SIZE_RULES = (
    "size | resize_x resize_y resize_z | resize_shorter | resize_longer",
    "mode | resize_shorter | resize_longer",
)
_LARGEST = 2**24  # Beyond this, float32 coordinates no longer tell pixels apart.


ResizeMode: TypeAlias = Literal["default", "stretch", "not_larger", "not_smaller"]
_FLOAT32 = np.dtype(np.float32)

_FILTERS = {  # Each filter comes with its radius at a scale of 1.
    types.INTERP_NN: (tables.NEAREST, 0.0),
    types.INTERP_LINEAR: (tables.TRIANGLE, 1.0),
    types.INTERP_TRIANGULAR: (tables.TRIANGLE, 1.0),
    types.INTERP_GAUSSIAN: (tables.GAUSSIAN, 1.0),
    types.INTERP_CUBIC: (tables.CUBIC, 2.0),
    types.INTERP_LANCZOS3: (tables.LANCZOS, 3.0),
}


def output_sizes(
    asked: Sequence[float],
    extents: Sequence[float],
    mode: ResizeMode,
    limits: Sequence[float] | None,
) -> Sequence[float]:
    """Return fractional sizes. In `asked`, 0 leaves an axis open and a negative size flips it."""
    if not any(asked):
        return [single(extent) for extent in extents]
    if limits is None and mode in ("default", "stretch") and all(asked):
        return [single(size) for size in asked]
    limits = [math.inf if limit <= 0 else limit for limit in limits or [0] * len(asked)]
    # Scales are float32 as in DALI, or a size that ends in .5 would round the other way.
    axes = [(abs(single(a)), n, cap) for a, n, cap in zip(asked, extents, limits, strict=True)]
    own = [single(size / extent) if extent else 0.0 for size, extent, _ in axes]
    scales = [scale for scale in own if scale]
    if mode in ("default", "stretch"):
        mean = math.prod(scales) ** (1 / len(scales)) if scales and mode == "default" else 1.0
        sizes = [min(size or extent * mean, cap) for size, extent, cap in axes]
    else:
        scale = (min if mode == "not_larger" else max)(scales, default=1.0)
        scale = min([scale, *(cap / extent for _, extent, cap in axes if extent)])
        sizes = [a[0] if s == scale else a[1] * scale for a, s in zip(axes, own, strict=True)]
    return [math.copysign(single(size), a or 1) for size, a in zip(sizes, asked, strict=True)]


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
        """Return the scales and radii that `axis` gives many lengths with the general filter."""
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
    mode: ResizeMode = "default",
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
    sizing = size, (resize_z, resize_y, resize_x), resize_shorter, resize_longer, mode, max_size
    roi = roi_start, roi_end, roi_relative
    first, counts, spans = plan_resize(image.shape, layout, *sizing, roi, subpixel_scale)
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
    mode: ResizeMode,
    max_size: Floats | None,
    roi: tuple[Floats | None, Floats | None, bool],
    subpixel_scale: bool,
) -> tuple[int, list[int], list[tuple[float, float]]]:
    """Return the first spatial axis, the output's lengths, and the input spans that they show."""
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
    """Return whether the axis is only copied, as when a recipe zooms by a factor of 1."""
    return (axis.origin, axis.scale) == (0, 1) and axis.filter != tables.GAUSSIAN


def _define(name: str, antialiases: bool) -> OperatorFunction:
    def implementation(
        image: LazySample,
        *,
        size: Varying[Floats | None] = None,
        resize_x: Varying[float | None] = None,
        resize_y: Varying[float | None] = None,
        resize_z: Varying[float | None] = None,
        resize_shorter: Varying[float | None] = None,
        resize_longer: Varying[float | None] = None,
        mode: ResizeMode = "default",
        max_size: Floats | None = None,
        roi_start: Varying[Floats | None] = None,
        roi_end: Varying[Floats | None] = None,
        roi_relative: bool = False,
        subpixel_scale: bool = True,
        crop: Varying[Floats | None] = None,
        crop_d: Varying[float] = 0.0,
        crop_h: Varying[float] = 0.0,
        crop_w: Varying[float] = 0.0,
        crop_pos_x: Varying[float] = 0.5,
        crop_pos_y: Varying[float] = 0.5,
        crop_pos_z: Varying[float] = 0.5,
        rounding: Rounding = "round",
        mirror: Varying[int] = 0,
        interp_type: Varying[DALIInterpType] = types.INTERP_LINEAR,
        min_filter: Varying[DALIInterpType | None] = None,
        mag_filter: Varying[DALIInterpType | None] = None,
        antialias: bool = antialiases,
        dtype: DType | None = None,
    ) -> Sample:
        """Resize as `resize` does, crop the result as `crop` does, and mirror it, in one pass.

        The arguments are those of the two. `mirror` is a sum of 1 for the width, 2 for the height
        and 4 for the depth. A window larger than the resized image shows what lies around the ROI,
        and then repeats the edge. `fast_resize_crop_mirror` is the same without `antialias`.
        """
        layout = image_layout(image.layout, len(image.shape))
        sizing = size, (resize_z, resize_y, resize_x), resize_shorter, resize_longer, mode, max_size
        roi = roi_start, roi_end, roi_relative
        first, resized, spans = plan_resize(image.shape, layout, *sizing, roi, subpixel_scale)
        ndim, sides = len(resized), (crop_d, crop_h, crop_w)
        if not all(abs(side) < _LARGEST for side in crop or sides):
            raise ValueError(f"a side of the crop is not a number below {_LARGEST:,}.")
        positions = crop_pos_z, crop_pos_y, crop_pos_x
        starts, counts = crop_window((*resized,), "DHW"[-ndim:], crop, sides, positions, rounding)
        filters, axes = Filters(interp_type, min_filter, mag_filter, antialias), []
        for axis, (start, end) in enumerate(spans):
            scale = single(end - start) / max(resized[axis], 1)
            edges = [single(start + (starts[axis] + n) * scale) for n in (0, counts[axis])]
            low, high = reversed(edges) if mirror >> (ndim - 1 - axis) & 1 else edges
            axes.append(filters.axis(low, high, counts[axis]))
        return Sample(resample(image.data, first, counts, axes, dtype), layout)

    implementation.__name__ = implementation.__qualname__ = name
    return per_sample(exclusive=[*SIZE_RULES, CROP_RULE])(implementation)


resize_crop_mirror = _define("resize_crop_mirror", antialiases=True)
fast_resize_crop_mirror = _define("fast_resize_crop_mirror", antialiases=False)
