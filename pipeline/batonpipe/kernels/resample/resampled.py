"""Lazy resizes of images and volumes, and the one pass that renders an image with what follows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array, DType, LazyArray, Renderer, Shape

from ..common import launch
from ..common.tables import AXIS, MOST_CHANNELS, NEAREST, RESAMPLE_JOB

SOURCE_TYPES = frozenset(map(np.dtype, ("uint8", "int16", "uint16", "float32")))
TARGET_TYPES = SOURCE_TYPES | {np.dtype("int8"), np.dtype("float16")}


class Axis(NamedTuple):
    """How one axis is resampled; `tables.AXIS` explains the fields. The default copies it."""

    origin: float = 0.0
    scale: float = 1.0
    radius: float = 0.0
    filter: int = NEAREST
    start: int = 0

    def reach(self, count: int, extent: int) -> tuple[int, int]:
        """Return the start and length of the source that `count` output pixels can depend on."""
        edge = self.origin + self.start * self.scale
        ends = edge, edge + count * self.scale
        drift = (self.start + count) * extent * 2**-23  # A running sum in float32 drifts this far.
        margin = self.radius + 2 + drift
        low = min(max(math.floor(min(ends) - margin), 0), extent - 1)
        return low, max(min(math.ceil(max(ends) + margin), extent) - low, 1)


@dataclass(slots=True, eq=False)
class Croppable(LazyArray):
    """A lazy array of which a window costs less than the whole."""

    def window(self, starts: Shape, shape: Shape) -> "Croppable | None":
        """Return a window that lies in bounds, or None if it cannot be computed on its own."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Resampled(Croppable):
    """`source` resized along the axes `axis` and `axis + 1`."""

    source: Any
    axis: int
    down: Axis
    across: Axis

    def window(self, starts: Shape, shape: Shape) -> "Resampled | None":
        axis = self.axis
        if shape[:axis] != self.shape[:axis] or shape[axis + 2 :] != self.shape[axis + 2 :]:
            return None
        down = self.down._replace(start=self.down.start + starts[axis])
        across = self.across._replace(start=self.across.start + starts[axis + 1])
        return Resampled(shape, self.dtype, self.source, axis, down, across, origin=self.origin)

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        run_passes([Pass(*pair) for pair in zip(items, into, strict=True)], renderer)


class Pass(NamedTuple):
    """A resize, and how its result goes into `target`."""

    image: Resampled
    target: Array
    strides: tuple[int, int, int] | None = None
    """These step the target's planes, rows and channels (0 if interleaved). None means HWC."""
    steps: tuple[int, int] = (1, 1)
    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None


def run_passes(passes: Sequence[Pass], renderer: Renderer) -> None:
    passes = [each for each in passes if 0 not in each.image.shape]
    narrowed = [_needed_part(each.image) for each in passes]
    sources = renderer.compute([source for source, _ in narrowed])
    by_type: dict[DType, list[tuple[Pass, Array, tuple[int, int]]]] = {}
    for each, source, (_, shifts) in zip(passes, sources, narrowed, strict=True):
        by_type.setdefault(source.dtype, []).append((each, source, shifts))
    for source_type, group in by_type.items():
        _run_group(group, source_type, renderer)


def _needed_part(image: Resampled) -> tuple[Any, tuple[int, int]]:
    """Return the source and its offset, cut to what the filters reach if that saves work."""
    source, axis = image.source, image.axis
    if not isinstance(source, Croppable):
        return source, (0, 0)
    whole = source.shape
    top, height = image.down.reach(image.shape[axis], whole[axis])
    left, width = image.across.reach(image.shape[axis + 1], whole[axis + 1])
    if (height, width) != whole[axis : axis + 2]:
        starts = (*(0,) * axis, top, left, *(0,) * (len(whole) - axis - 2))
        part = source.window(starts, (*whole[:axis], height, width, *whole[axis + 2 :]))
        if part is not None:
            return part, (top, left)
    return source, (0, 0)


def _run_group(
    group: list[tuple[Pass, Array, tuple[int, int]]], source_type: DType, renderer: Renderer
) -> None:
    address = renderer.space.address
    jobs, alive = [], []
    axes: list[Any] = []
    affine: list[float] = []
    for each, source, shifts in group:
        image = each.image
        extents = source.shape[image.axis : image.axis + 2]
        placement, (down, across, limits), own = describe_pass(each, shifts, extents)
        planes, channels = placement[-2:]
        source = with_contiguous_rows(source, image.axis, planes, channels, renderer.space.xp)
        alive.append(source)  # It may be a copy, and the table holds only its address.
        size = source_type.itemsize
        reads = (address(source), source.strides[0] // size, source.strides[1] // size)
        jobs.append((*reads, address(each.target), *placement, len(affine), *limits))
        affine += own
        axes += down, across
    tables = np.array(jobs, RESAMPLE_JOB), np.array(axes, AXIS), np.array(affine, np.float32)
    if not renderer.gpu and source_type == np.uint8 and all(_is_unscaled(g[0]) for g in group):
        from .unscaled_cpu import copy_all

        copy_all(*tables)
    else:
        run_tables(*tables, source_type, group[0][0].target.dtype, renderer)


def _is_unscaled(each: Pass) -> bool:
    """Return whether the pass only cuts a colour image, into float planes or as it is."""
    image, source = each.image, each.image.source
    only_copies = image.down[:4] == image.across[:4] == Axis()[:4]
    if image.axis or image.shape[2:] != (3,) or not only_copies:
        return False
    ends = image.down.start + image.shape[0], image.across.start + image.shape[1]
    if ends[0] > source.shape[0] or ends[1] > source.shape[1]:  # The resampler repeats the edge.
        return False
    if each.strides and each.strides[2]:
        return bool(each.target.dtype == np.float32)
    return each.target.dtype == np.uint8 and each.mean is None


def run_tables(
    jobs: Array, axes: Array, affine: Array, source: DType, target: DType, renderer: Renderer
) -> None:
    # Numba is slow to import, which only pipelines that get here should pay.
    if renderer.gpu:
        from .taps import tap_tables

        threads = np.where(jobs["channels"] > MOST_CHANNELS, jobs["channels"], 1)
        most = int((jobs["planes"] * axes["count"][::2] * axes["count"][1::2] * threads).max())
        kernel = launch.kernel("resample/resample.cu", "resample", source, target)
        launch.launch(renderer.gpu, kernel, most, jobs, axes, affine, *tap_tables(axes))
    else:
        from .resample_cpu import resample

        resample(jobs, axes, affine, source, target)


def describe_pass(
    each: Pass, shifts: Shape, extents: Shape
) -> tuple[Shape, Any, tuple[float, ...]]:
    """Return a pass's strides, planes and channels; its axes and limits; its means and scales."""
    image, axis = each.image, each.image.axis
    planes, channels = math.prod(image.shape[:axis]), math.prod(image.shape[axis + 2 :])
    height, width = image.shape[axis : axis + 2]
    strides = each.strides or (height * width * channels, width * channels, 0)
    axes = []
    for i, (plan, count) in enumerate(((image.down, height), (image.across, width))):
        start = plan.start if each.steps[i] > 0 else plan.start + count - 1
        axes.append((*plan[:4], start, each.steps[i], count, shifts[i], extents[i], 0, 0, 0))
    affine = (each.mean or (0.0,) * channels) + (each.scale or (1.0,) * channels)
    return (*strides, planes, channels), [*axes, _limits(image.dtype)], affine


def reaches(axes: Array, extents: Array) -> tuple[Array, Array]:
    """Compute `Axis.reach` for a table of axes."""
    count, scale = axes["count"], axes["scale"]
    start = np.minimum(axes["start"], axes["start"] + axes["step"] * (count - 1))
    edge = axes["origin"] + start * scale
    other, margin = edge + count * scale, axes["radius"] + 2 + (start + count) * extents * 2**-23
    low = np.minimum(np.maximum(np.floor(np.minimum(edge, other) - margin), 0), extents - 1)
    high = np.minimum(np.ceil(np.maximum(edge, other) + margin), extents)
    return low, np.maximum(high - low, 1)


def with_contiguous_rows(source: Array, axis: int, planes: int, channels: int, xp: Any) -> Array:
    source = source.reshape((planes, *source.shape[axis : axis + 2], channels))
    size, strides = source.dtype.itemsize, source.strides
    is_fine = strides[2] == channels * size and (channels == 1 or strides[3] == size)
    is_aligned = strides[0] % size == strides[1] % size == 0
    return source if is_fine and is_aligned else xp.ascontiguousarray(source)


@functools.cache
def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 0) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@dataclass(slots=True, eq=False)
class ResampledVolume(Croppable):
    """`source` resized along three axes, of which `axis` is the first."""

    source: Any
    axis: int
    plans: Sequence[Axis]

    def window(self, starts: Shape, shape: Shape) -> "ResampledVolume | None":
        axis = self.axis
        if shape[:axis] != self.shape[:axis] or shape[axis + 3 :] != self.shape[axis + 3 :]:
            return None
        pairs = zip(self.plans, starts[axis : axis + 3], strict=True)
        plans = [plan._replace(start=plan.start + start) for plan, start in pairs]
        return ResampledVolume(shape, self.dtype, self.source, axis, plans, origin=self.origin)

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        if renderer.gpu:
            Resampled.render([item.in_two_passes() for item in items], into, renderer)
            return
        for item, target in zip(items, into, strict=True):
            if target.size:
                item.on_host(*renderer.compute([item.source]), target)

    def in_two_passes(self) -> Resampled:
        axis, (deep, down, across) = self.axis, self.plans
        shape = (*self.source.shape[: axis + 1], *self.shape[axis + 1 :])
        slices = Resampled(shape, np.dtype(np.float32), self.source, axis + 1, down, across)
        return Resampled(self.shape, self.dtype, slices, axis, deep, Axis())

    def on_host(self, source: Array, target: Array) -> None:
        from .volume_cpu import resample_volume

        axis, rows, reached = self.axis, [], []
        for number, plan in enumerate(self.plans, axis):
            count = self.shape[number]
            shift, extent = plan.reach(count, source.shape[number])
            rows.append((*plan[:4], plan.start, 1, count, shift, extent, 0, 0, 0))
            reached.append(slice(shift, shift + extent))
        axes, channels = np.array(rows, AXIS), math.prod(self.shape[axis + 3 :])
        for index in np.ndindex(self.shape[:axis]):
            part = source[(*index, *reached)]
            part = with_contiguous_rows(part, 1, len(part), channels, np)
            resample_volume(part, target[index], axes)
