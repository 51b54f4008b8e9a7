"""A lazy normalisation, which finds the mean and the deviation that it is not given."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, DeviceSpace, DType, LazyArray, Renderer, Shape

from ..common import launch
from ..common.convert import contiguous, saturate_into
from ..copy.joined import WALK, walk
from .totals import Ending, Reduction, Total, addresses_on_device, group

STANDARD_JOB = np.dtype(
    [
        *((name, "i8") for name in ("source", "target", "mean", "factor", "count")),
        *(("shift", "f8"), ("walk", WALK)),
    ]
)
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of `population` along `axes`. Given ones are float32 arrays on the host."""

    population: Any
    axes: Shape
    is_large: bool
    mean: Array | None
    factor: Array | None
    ddof: int
    epsilon: float
    scale: float

    def mean_of(self, values: Array) -> Any:
        if self.mean is not None:
            return self.mean
        return self._total(values, Reduction.SUM, Ending.DIVIDED, 0)

    def factor_of(self, values: Array, mean: Array) -> Any:
        if self.factor is not None:
            return self.factor
        how = mean, self.epsilon, self.scale
        return self._total(values, Reduction.SQUARES, Ending.INVERSE_ROOT, self.ddof, *how)

    def _total(self, values: Array, mode: Reduction, ending: Ending, ddof: int, *more: Any) -> Any:
        grouping = group(values.shape, self.axes)
        divisor = grouping.reduced - ddof if grouping.reduced > ddof else math.inf
        shape, how = (grouping.outer * grouping.inner,), (self.is_large, mode, ending, divisor)
        total = Total(shape, _FLOAT32, values, grouping, *how, *more)
        return total.on_host() if isinstance(values, np.ndarray) else total


@dataclass(slots=True, eq=False)
class Standardized(LazyArray):
    """Items that share their statistics are rendered together, which finds those once."""

    source: Array
    axes: Shape
    statistics: Statistics
    shift: float

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        work = [pair for pair in zip(items, into, strict=True) if 0 not in pair[0].shape]
        if renderer.gpu:
            _on_device(work, renderer.gpu, renderer)
            return
        if rows := [pair for pair in work if pair[0].is_by_rows()]:
            _by_rows(rows)
            work = [pair for pair in work if not pair[0].is_by_rows()]
        # Samples go one at a time, so that the second and third pass find each in the cache.
        for statistics, pairs in itertools.groupby(work, lambda pair: pair[0].statistics):
            mean, factor = _find([statistics], renderer)[statistics]
            for item, target in pairs:
                item.on_host(mean, factor, target)

    def is_by_rows(self) -> bool:
        """Return whether each row of floats has statistics of its own, as a sound's bands have."""
        how = self.statistics
        is_plain = how.mean is None and how.factor is None and how.population is self.source
        is_last = self.axes == (len(self.shape) - 1,)
        return is_plain and is_last and how.is_large and self.dtype == self.source.dtype == _FLOAT32

    def kept_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape))

    def on_host(self, mean: Array, factor: Array, target: Array) -> None:
        source, shift = self.source, np.float32(self.shift)
        grouping = group(self.shape, self.axes)
        floats = target if self.dtype == _FLOAT32 else np.empty(self.shape, _FLOAT32)
        with np.errstate(all="ignore"):
            if self.statistics.is_large and grouping.order is None:
                from ..common.arrays_cpu import standardize

                source = source if source.dtype == np.uint8 else source.astype(_FLOAT32, copy=False)
                scratch = np.empty(2 * grouping.lanes * grouping.inner, _FLOAT32)
                arrays = contiguous(source), mean, factor, floats, scratch
                addresses = (array.ctypes.data for array in arrays)
                standardize(*addresses, grouping[:4], shift, source.dtype.type(0))
            else:
                np.subtract(source, mean.reshape(self.kept_shape()), out=floats, dtype=_FLOAT32)
                floats *= factor.reshape(self.kept_shape())
                floats += shift
        if floats is not target:
            saturate_into(target, floats)


def _by_rows(work: Sequence[tuple[Standardized, Array]]) -> None:
    from ..common.arrays_cpu import standardize_rows

    pairs = [(contiguous(item.source), target) for item, target in work]
    jobs = [(s.ctypes.data, t.ctypes.data, s.size // s.shape[-1], s.shape[-1]) for s, t in pairs]
    terms = [
        (i.statistics.ddof, i.statistics.epsilon, i.statistics.scale, i.shift) for i, _ in work
    ]
    standardize_rows(np.array(jobs, np.int64), np.array(terms, np.float64))


def _find(
    wanted: Sequence[Statistics], renderer: Renderer
) -> dict[Statistics, tuple[Array, Array]]:
    """Return the means and the factors for each of the statistics."""
    pairs = list(zip(wanted, renderer.compute([each.population for each in wanted]), strict=True))
    means = renderer.compute([each.mean_of(values) for each, values in pairs])
    factors = renderer.compute(
        [each.factor_of(values, mean) for (each, values), mean in zip(pairs, means, strict=True)]
    )
    return dict(zip(wanted, zip(means, factors, strict=True), strict=True))


def _on_device(
    work: Sequence[tuple[Standardized, Array]], gpu: DeviceSpace, renderer: Renderer
) -> None:
    found = _find(list(dict.fromkeys(item.statistics for item, _ in work)), renderer)
    addresses = iter(addresses_on_device([a for i, _ in work for a in found[i.statistics]], gpu))
    jobs: dict[DType, list[tuple[Any, ...]]] = {}
    alive = []
    for item, target in work:
        source, kept = item.source, item.kept_shape()
        alive.append(contiguous(source, gpu.xp))
        strides = tuple(math.prod(kept[axis + 1 :]) * (n > 1) for axis, n in enumerate(kept))
        ends = gpu.device.address(alive[-1]), gpu.device.address(target)
        job = (
            *ends,
            next(addresses),
            next(addresses),
            source.size,
            item.shift,
            walk(item.shape, strides),
        )
        jobs.setdefault(source.dtype, []).append(job)
    for source_type, rows in jobs.items():
        table = np.array(rows, STANDARD_JOB)
        kernel = launch.kernel("reduce/reduce.cu", "standardize", source_type, work[0][0].dtype)
        launch.launch(gpu, kernel, int(table["count"].max()), table)
