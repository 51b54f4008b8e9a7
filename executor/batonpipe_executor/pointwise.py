"""Joins runs of pointwise batch steps, whose cost on small data is all in the engine."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .batch import Array, DType
from .steps import Chain, Step


def join(
    steps: Sequence[Step], readers: Mapping[int, Sequence[object]]
) -> tuple[Step | Chain, ...]:
    """The steps in an order that keeps their dependencies, each chain at the place of its first."""
    runs: list[list[Step]] = []
    open_runs: dict[int, list[Step]] = {}
    for step in steps:
        is_pointwise = step.node.operator.pointwise and not step.on_device and len(step.reads) == 1
        run = open_runs.pop(step.reads[0], []) if is_pointwise else []
        if not run:
            runs.append(run)
        run.append(step)
        if is_pointwise and len(readers[step.outputs[0]]) == 1:
            open_runs[step.outputs[0]] = run
    return tuple(run[0] if len(run) == 1 else _chain(run) for run in runs)


def _chain(steps: Sequence[Step]) -> Chain:
    @functools.cache
    def function(number: int, dtype: DType) -> Callable[[Array], Array]:
        node = steps[number].node
        assert node.operator.pointwise is not None
        return node.operator.pointwise(node.constants, dtype)

    def apply(array: Array) -> tuple[Array, list[DType]]:
        dtypes = []
        with np.errstate(all="ignore"):
            for number in range(len(steps)):
                array = function(number, array.dtype)(array)
                dtypes.append(array.dtype)
        return array, dtypes

    return Chain(steps, apply)
