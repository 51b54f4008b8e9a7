"""What a conditional is made of: a truth value per sample, two branches, and their merge."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Sample, Shape, branches_disagree
from batonpipe_executor.api.graph import Guard
from batonpipe_executor.api.operators import HostSample, LazySample

from ...data_node import DataNode
from ..operator import per_sample
from ..scope import scopes

_SMALL_BYTES = 1024


def _flags(values: Array, shapes: list[Shape], negate: bool, only_bool: bool) -> Array:
    if shape := next(filter(None, shapes), None):
        raise ValueError(
            f"a condition is one number per sample, but this has the shape {shape}. "
            "Index it, as in x[0], or reduce it with fn.reductions."
        )
    if only_bool and values.dtype != bool:
        raise TypeError(f'"and" and "or" take booleans, but got {values.dtype}. Write x != 0.')
    return np.asarray(values == 0 if negate else values != 0)


def _truths(batch: Batch, *, negate: bool = False, only_bool: bool = False) -> Batch:
    shapes = batch.shapes
    values = np.array(batch.arrays) if batch.dense is None and not any(shapes) else batch.dense
    return Batch(_flags(values, shapes, negate, only_bool))


@per_sample(name="conditional.truth", devices=["cpu"], batch_form=_truths)
def _truth(value: Sample, *, negate: bool = False, only_bool: bool = False) -> Sample:
    return Sample(_flags(value.data, [value.shape], negate, only_bool))


def _merge_batches(condition: Batch, if_true: Batch, if_false: Batch) -> Batch:
    flags = condition.arrays if condition.dense is None else condition.dense.tolist()
    samples = [(if_true if flag else if_false)[index] for index, flag in enumerate(flags)]
    for sample in dict(zip(map(bool, flags), samples, strict=True)).values():
        if error := branches_disagree(samples[0], sample):
            raise error
    arrays, first = [sample.data for sample in samples], samples[0]
    if first.xp is np and first.data.nbytes < _SMALL_BYTES and len({a.shape for a in arrays}) == 1:
        return Batch(np.array(arrays), first.layout)
    return Batch(arrays, first.layout)


@per_sample(name="conditional.merge", batch_form=_merge_batches, merges=True)
def _merge(condition: HostSample, if_true: LazySample, if_false: LazySample) -> Sample:
    return if_true if condition.data else if_false


def truth(node: DataNode, *, negate: bool = False, only_bool: bool = False) -> DataNode:
    """Return a node with a boolean per sample, on the CPU."""
    flags: DataNode = _truth(node.cpu(), negate=negate, only_bool=only_bool)
    return flags


def _decision(condition: DataNode) -> DataNode:
    """Return the truth node that both branches and the merge share, one per enclosing branch."""
    known = vars(condition).setdefault("_decisions", {})
    if scopes.guard not in known:
        known[scopes.guard] = truth(condition)
    decision: DataNode = known[scopes.guard]
    return decision


@contextmanager
def branch(condition: DataNode, taken: bool) -> Iterator[None]:
    """Nodes written in this block run on the samples whose condition is `taken`."""
    outer, scopes.guard = scopes.guard, Guard(_decision(condition)._port, taken)
    try:
        yield
    finally:
        scopes.guard = outer


def merge(condition: DataNode, if_true: Any, if_false: Any) -> DataNode:
    """Return each sample's value from the branch that it took."""
    merged: DataNode = _merge(_decision(condition), if_true, if_false)
    return merged
