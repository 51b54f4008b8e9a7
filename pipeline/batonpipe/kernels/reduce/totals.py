"""A lazy reduction along any axes: sums, sums of squares and extremes, and what follows them.

Floats add up in float64, so the order of adding, which differs for small samples, all but never
shows in a float32 result.
"""

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array, DeviceSpace, DType, LazyArray, Renderer, Shape

from ..common import launch
from ..common.convert import contiguous, saturate

_ADDRESSES = "source target partial centre"
_INTEGERS = "centre_step outer reduced inner lanes mode ending is_signed"
TOTAL_JOB = np.dtype(
    [(name, "i8") for name in (*_ADDRESSES.split(), *_INTEGERS.split())]
    + [(name, "f8") for name in ("divisor", "epsilon", "scale", "start")]
)
_ROW = 768  # Two such rows of float64 stay in the first-level cache.


class Reduction(enum.IntEnum):
    SUM = 0
    SQUARES = 1
    LEAST = 2
    MOST = 3


class Ending(enum.IntEnum):
    """What follows the sum. WRAPPED lets it overflow in the output's type, and divides integers."""

    AS_IT_IS = 0
    WRAPPED = 1
    DIVIDED = 2
    ROOT = 3
    INVERSE_ROOT = 4


class Grouping(NamedTuple):
    """An array as (outer, reduced, inner), after transposing it to `order` if there is one."""

    outer: int
    reduced: int
    inner: int
    lanes: int
    order: Shape | None

    def apply(self, array: Array, xp: Any = np) -> Array:
        array = array if self.order is None else array.transpose(self.order)
        if xp is np:
            return contiguous(array).reshape(self[:3])
        return contiguous(array, xp)


@functools.lru_cache(maxsize=256)
def group(shape: Shape, axes: Shape) -> Grouping:
    """Return the grouping that reduces `axes`, which must be in ascending order."""
    long = [axis for axis in axes if shape[axis] != 1] or [len(shape)]
    kept = [axis for axis in range(long[0], len(shape)) if axis not in axes]
    reduced, inner = (math.prod(shape[axis] for axis in part) for part in (axes, kept))
    order = None
    if any(axis < long[-1] and shape[axis] != 1 for axis in kept):
        order = (*range(long[0]), *(axis for axis in axes if axis >= long[0]), *kept)
    lanes = max(1, min(reduced // 32, _ROW // max(inner, 1)))
    return Grouping(math.prod(shape[: long[0]]), reduced, inner, lanes, order)


@dataclass(slots=True, eq=False)
class Total(LazyArray):
    """`centre` is float32, with one value or one per result. `is_large` picks the host's method."""

    source: Array
    grouping: Grouping
    is_large: bool
    mode: Reduction
    ending: Ending
    divisor: float = 1.0
    centre: Array | None = None
    epsilon: float = 0.0
    scale: float = 1.0

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        if renderer.gpu:
            _on_device(items, into, renderer.gpu)
            return
        for item, target in zip(items, into, strict=True):
            target[...] = item.on_host()

    def on_host(self) -> Array:
        values = self.grouping.apply(self.source)
        with np.errstate(all="ignore"):
            if self.mode >= Reduction.LEAST:
                return self._extreme(values).reshape(self.shape)
            return self._finished(self._sum(values)).reshape(self.shape)

    def _extreme(self, values: Array) -> Array:
        function = np.fmin if self.mode is Reduction.LEAST else np.fmax
        start = _start(values.dtype, self.mode)
        outer, reduced, inner, lanes, _ = self.grouping
        if self.is_large and 0 < reduced <= 8:
            return functools.reduce(function, values.transpose(1, 0, 2), start)
        if self.is_large and inner > 1:  # NumPy is fast only along long rows.
            whole = reduced // lanes
            rows = values[:, : whole * lanes].reshape(outer, whole, lanes, inner)
            values = np.hstack([function.reduce(rows, 1), values[:, whole * lanes :]])
        return function.reduce(values, 1, initial=start)

    def _sum(self, values: Array) -> Array:
        outer, _, inner, lanes, _ = self.grouping
        source, squares = values.dtype, self.mode is Reduction.SQUARES
        exact = np.dtype("u8" if source.kind == "u" else "i8")
        is_exact = self.ending <= Ending.WRAPPED and source.kind != "f"
        if not self.is_large or not np.can_cast(source, np.float32):
            # Along contiguous rows, NumPy adds in an order that depends on their length alone.
            rows = values.transpose(0, 2, 1).astype(exact if is_exact else np.float64, order="C")
            if self.centre is not None:
                shape = (1, 1, 1) if self.centre.size == 1 else (outer, inner, 1)
                rows -= self.centre.reshape(shape)
            return np.add.reduce(np.square(rows, out=rows) if squares else rows, 2)

        from ..common.arrays_cpu import add_up

        values = values if source == np.uint8 else values.astype(np.float32, copy=False)
        centre = np.zeros(outer * inner, np.float32)
        if self.centre is not None:
            centre[:] = self.centre.ravel()
        totals = np.empty(outer * inner)
        arrays = values, centre, totals, np.empty(2 * lanes * inner)
        add_up(*(a.ctypes.data for a in arrays), self.grouping[:4], squares, values.dtype.type(0))
        return totals.astype(exact) if is_exact else totals

    def _finished(self, totals: Array) -> Array:
        if self.ending is Ending.WRAPPED:
            totals = totals.astype(self.dtype).astype(f"{self.dtype.kind}8")
            divisor = int(self.divisor)
            return ((totals - np.fmod(totals, divisor)) // divisor).astype(self.dtype)
        if self.ending is not Ending.AS_IT_IS:
            totals /= self.divisor
            if self.epsilon:
                totals += self.epsilon
        if self.ending is Ending.ROOT:
            np.sqrt(totals, out=totals)
        if self.ending is Ending.INVERSE_ROOT:
            totals = np.where(totals <= 0, 0, self.scale / np.sqrt(totals))
        return saturate(totals, self.dtype)


@functools.cache
def _start(dtype: DType, mode: Reduction) -> Any:
    """Return the minimum or maximum of no values."""
    if dtype.kind == "b":
        return np.bool_(mode is Reduction.LEAST)
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return dtype.type(limits.max if mode is Reduction.LEAST else limits.min)


def addresses_on_device(arrays: Sequence[Array], gpu: DeviceSpace) -> list[int]:
    """Return the addresses of contiguous float32 arrays, and upload the host's in one copy."""
    hosts = [array.ravel() for array in arrays if isinstance(array, np.ndarray)]
    start = gpu.device.address(gpu.adopt(np.concatenate(hosts))) if hosts else 0
    addresses = itertools.accumulate((array.nbytes for array in hosts), initial=start)
    return [next(addresses) if isinstance(a, np.ndarray) else gpu.device.address(a) for a in arrays]


def _on_device(items: Sequence[Total], into: Sequence[Array], gpu: DeviceSpace) -> None:
    # These may be copies, which must live until the launch.
    sources = [item.grouping.apply(item.source, gpu.xp) for item in items]
    centres = iter(addresses_on_device([i.centre for i in items if i.centre is not None], gpu))
    counts = [item.grouping.outer * item.grouping.lanes * item.grouping.inner for item in items]
    partial = gpu.device.address(gpu.empty([(sum(counts),)], np.dtype(np.float64)).flat)
    jobs: dict[DType, list[tuple[Any, ...]]] = {}
    for item, source, target, count in zip(items, sources, into, counts, strict=True):
        centre = (0, 0) if item.centre is None else (next(centres), item.centre.size != 1)
        jobs.setdefault(source.dtype, []).append(
            (
                *(gpu.device.address(source), gpu.device.address(target), partial, *centre),
                *(*item.grouping[:4], item.mode, item.ending, item.dtype.kind == "i"),
                *(item.divisor, item.epsilon, item.scale, _start(source.dtype, item.mode)),
            )
        )
        partial += 8 * count
    for source_type, rows in jobs.items():
        table = np.array(rows, TOTAL_JOB)
        results = table["outer"] * table["inner"]
        for name, sizes in (("total_lanes", results * table["lanes"]), ("total_results", results)):
            kernel = launch.kernel("reduce/reduce.cu", name, source_type, into[0].dtype)
            launch.launch(gpu, kernel, int(sizes.max()), table)
