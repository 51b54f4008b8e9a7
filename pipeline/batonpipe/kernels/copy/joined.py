"""Lazy copies, which go straight into the batch: one array, or several side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, DeviceSpace, LazyArray, Renderer, Shape

from ..common import launch
from ..common.convert import LARGE, copy_into
from ..common.tables import MAX_AXES

WALK = np.dtype([("ndim", "i8"), ("shape", "i8", MAX_AXES), ("stride", "i8", MAX_AXES)])
JOIN_JOB = np.dtype(
    [*((name, "i8") for name in ("source", "target", "count", "run", "pitch")), ("walk", WALK)]
)


@dataclass(slots=True, eq=False)
class Written(LazyArray):
    """A host array that `write` fills in. That spares a temporary array, and a copy of it."""

    write: Callable[[Array], object]

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        for item, target in zip(items, into, strict=True):
            item.write(target)


@dataclass(slots=True, eq=False)
class Joined(LazyArray):
    """Each part is cut into `outer` runs, along its leading axes, and the parts take turns."""

    parts: Sequence[Array]
    outer: int = 1

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        if renderer.gpu:
            _join_on_device(items, into, renderer.gpu)
            return
        for item, target in zip(items, into, strict=True):
            start = 0
            for part in (part for part in item.parts if part.size):
                end = start + part.size // item.outer
                copy_into(target.reshape(item.outer, -1)[:, start:end].reshape(part.shape), part)
                start = end


def copied(array: Array) -> Joined:
    return Joined(array.shape, array.dtype, [array])


def gathered(view: Array) -> Any:
    """Return the view, or a lazy copy where the engine would be slow to pack it.

    That is on the device, where it takes a launch per sample, and for short rows on the host.
    """
    is_on_host = isinstance(view, np.ndarray)
    if is_on_host and (view.size < LARGE or view.shape[-1] > 4 or view.flags.c_contiguous):
        return view
    return copied(view)


def walk(shape: Shape, strides: Shape) -> tuple[Any, ...]:
    """Return a row of `WALK`, merging axes that continue one another. Strides count elements."""
    extents, steps = [1], [0]
    for extent, stride in zip(shape, strides, strict=True):
        if extent != 1:
            if extents[-1] == 1 or steps[-1] == extent * stride:
                extents[-1], steps[-1] = extents[-1] * extent, stride
            else:
                extents.append(extent)
                steps.append(stride)
    if len(extents) > MAX_AXES:
        raise ValueError(f"the GPU takes up to {MAX_AXES} axes. Reshape the samples first.")
    rest = [0] * (MAX_AXES - len(extents))
    return len(extents), extents + rest, steps + rest


def _join_on_device(items: Sequence[Joined], into: Sequence[Array], gpu: DeviceSpace) -> None:
    jobs, size = [], into[0].dtype.itemsize
    for item, target in zip(items, into, strict=True):
        address = gpu.device.address(target)
        for part in (part for part in item.parts if part.size):
            run, pitch = part.size // item.outer, target.size // item.outer
            steps = walk(part.shape, tuple(stride // size for stride in part.strides))
            jobs.append((gpu.device.address(part), address, part.size, run, pitch, steps))
            address += run * size
    if jobs:
        table, word = np.array(jobs, JOIN_JOB), np.dtype(f"u{size}")
        kernel = launch.kernel("copy/copy.cu", "join", word, word)
        launch.launch(gpu, kernel, int(table["count"].max()), table)
