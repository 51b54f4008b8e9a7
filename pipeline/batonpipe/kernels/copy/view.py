"""A lazy window, mirror, transposition, normalisation and conversion, and how those fuse."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, DType, LazyArray, Renderer

from ..common.convert import LARGE, contiguous, saturate_into
from ..common.tables import MOST_CHANNELS
from ..resample.resampled import (
    SOURCE_TYPES,
    TARGET_TYPES,
    Axis,
    Croppable,
    Pass,
    Resampled,
    run_passes,
)
from .gather import Arrangement, Border, gather_on_device, gather_on_host

_SMALLEST_PASS = 1024  # Below this many values, NumPy is done before the kernel is set up.
_CHANNELS_BY_ORDER: dict[tuple[int, ...], int] = {(2, 0, 1): -1, (1, 2, 0): 0}
_LONGEST_AXIS = 1 << 15  # Its tables grow with an axis, and its float32 indices fail at 2**23.


@dataclass(slots=True, eq=False)
class View(LazyArray):
    source: Any
    how: Arrangement

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        passes, others = [], []
        for view, target in zip(items, into, strict=True):
            if not renderer.gpu and len(view.shape) > 3 and not isinstance(view.source, Resampled):
                view = View(view.shape, view.dtype, renderer.compute([view.source])[0], view.how)
            if not renderer.gpu and _render_directly(view, target):
                continue
            if (fused := as_pass(view, target)) is not None:
                passes.append(fused)
            elif 0 not in view.shape:
                others.append((view, target))
        run_passes(passes, renderer)
        sources = renderer.compute([view.source for view, _ in others])
        work = [(s, view.how, target) for s, (view, target) in zip(sources, others, strict=True)]
        if renderer.gpu:
            gather_on_device(work, renderer.gpu)
        else:
            for each in work:
                gather_on_host(*each)


def arrange(
    data: Any, how: Arrangement, dtype: DType | None = None, truncates: bool = False
) -> Any:
    """Rearrange an array or lazy array, and fold as much of that as possible into `data`.

    Floats become integers by rounding or, as in DALI's crop and slice, by truncating.
    """
    dtype = data.dtype if dtype is None else dtype
    if truncates and data.dtype.kind == "f" and dtype.kind in "iu":
        how = how._replace(truncates=True)
    if isinstance(data, View) and how.border is Border.NONE and _only_moves(data):
        data, how = data.source, _compose(data.how, how)
    if how.border is Border.NONE:
        data, how = _narrow(data, how)
        if dtype == data.dtype and how == Arrangement.identity(data.shape):
            return data
    origin = data.origin if isinstance(data, Resampled) else None
    return View(how.shape, dtype, data, how, origin=origin)


def _render_directly(view: View, target: Array) -> bool:
    """Render a cast, HWC to CHW or back, or a volume without resampling. Say if it was one."""
    source, how = view.source, view.how
    if not isinstance(source, np.ndarray):
        return False
    whole = Arrangement.identity(source.shape)
    if how == whole and view.dtype != np.float16:  # NumPy is slow to round to that.
        saturate_into(target, source)
        return True
    if source.ndim > 3:
        return _render_volume(view, target)
    channels = _CHANNELS_BY_ORDER.get(how.axes)
    if channels is None or source.shape[channels] != 3 or source.size < LARGE:
        return False
    if view.dtype != source.dtype or how != whole.transposed(how.axes):
        return False
    from ..common.arrays_cpu import transpose_three

    source, word = contiguous(source), np.dtype(f"u{source.itemsize}").type(0)
    transpose_three(source.ctypes.data, target.ctypes.data, source.size // 3, channels < 0, word)
    return True


def _render_volume(view: View, target: Array) -> bool:
    """Render a view in axis order that moves whole rows or pixels, or normalises long rows."""
    source, how, ndim = view.source, view.how, len(view.shape)
    if how.axes != tuple(range(ndim)) or target.size < LARGE:
        return False
    has_rows = view.shape[-1] > MOST_CHANNELS
    if _only_moves(view):
        mirrored = max((axis for axis, step in enumerate(how.steps) if step < 0), default=0)
        if mirrored >= ndim - 2 + has_rows and source[(0,) * mirrored].flags.c_contiguous:
            from ..resample.unscaled_cpu import take_pixels

            spans = list(zip(how.starts, how.steps, how.shape, strict=True))[: mirrored + 1]
            if source.shape[mirrored + 1 :] == view.shape[mirrored + 1 :]:
                take_pixels(source, [at + step * np.arange(n) for at, step, n in spans], target)
                return True
    elif not has_rows or view.dtype not in (source.dtype, np.float32):
        return False
    gather_on_host(source, how, target)
    return True


def _only_moves(view: View) -> bool:
    how = view.how
    return how.border is Border.NONE and how.mean is None and view.dtype == view.source.dtype


def _compose(inner: Arrangement, outer: Arrangement) -> Arrangement:
    rows = list(zip(outer.axes, outer.starts, outer.steps, strict=True))
    return outer._replace(
        axes=tuple(inner.axes[axis] for axis, _, _ in rows),
        starts=tuple(inner.starts[axis] + inner.steps[axis] * start for axis, start, _ in rows),
        steps=tuple(inner.steps[axis] * step for axis, _, step in rows),
    )


def _narrow(data: Any, how: Arrangement) -> tuple[Any, Arrangement]:
    """Move the window into the source: a slice of a host array, or less to decode or resize."""
    starts, shape, rest = how.split_window()
    if shape == data.shape or 0 in shape:
        return data, how
    if isinstance(data, np.ndarray):
        return data[tuple(slice(a, a + n) for a, n in zip(starts, shape, strict=True))], rest
    if isinstance(data, Croppable) and (part := data.window(starts, shape)) is not None:
        return part, rest
    return data, how


def as_pass(view: View, target: Array) -> Pass | None:
    """Return the view as the tail of a resampling pass, or None if the kernel cannot write it."""
    image, how = view.source, view.how
    is_target = view.dtype in TARGET_TYPES or view.dtype.kind == "V"  # That is bfloat16.
    if how.border is not Border.NONE or how.truncates or not is_target:
        return None
    if not isinstance(image, Resampled):
        is_image = len(how.shape) in (3, 4) and image.dtype in SOURCE_TYPES
        is_small = math.prod(how.shape) < _SMALLEST_PASS
        if not is_image or is_small or max(image.shape) > _LONGEST_AXIS:
            return None
        # Copying is resampling with one tap.
        has_channels = image.shape[-1] <= MOST_CHANNELS or len(how.shape) == 4
        axis = len(how.shape) - 2 - has_channels
        image = Resampled(image.shape, image.dtype, image, axis, Axis(), Axis())
    starts, shape, rest = how.split_window()
    placement = _placement(rest, image.axis)
    part = image if shape == image.shape else image.window(starts, shape)
    return None if placement is None or part is None else Pass(part, target, *placement)


@functools.lru_cache(maxsize=256)
def _placement(how: Arrangement, axis: int) -> tuple[Any, ...] | None:
    """Return the fields of a `Pass` from `strides` on, for a resize along `axis` and the next."""
    ndim = len(how.shape)
    trailing = ndim - axis - 2
    if axis > 1 or trailing > 1:
        return None
    position = [how.axes.index(source_axis) for source_axis in range(ndim)]
    strides = [math.prod(how.shape[p + 1 :]) for p in position]
    steps = [how.steps[p] for p in position]
    if -1 in steps[:axis] + steps[axis + 2 :]:
        return None
    channels = how.shape[position[-1]] if trailing else 1
    mean, scale = how.mean, how.scale
    if mean is not None and scale is not None:
        if len(mean) > 1 and not (trailing and how.channel_axis == position[-1]):
            return None
        mean, scale = (values * (channels // len(values)) for values in (mean, scale))
    if strides[axis + 1] == 1:
        channel_stride = strides[-1]
    elif strides[axis + 1] == channels and strides[-1] == 1:
        channel_stride = 0
    else:
        return None
    layout = (strides[0] if axis else 0, strides[axis], channel_stride)
    return layout, (steps[axis], steps[axis + 1]), mean, scale
