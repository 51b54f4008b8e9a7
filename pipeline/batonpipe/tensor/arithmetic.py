"""Arithmetic, comparisons and logic on nodes, with DALI's type promotion and C's division."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array, Batch, DType, Sample
from batonpipe_executor.flight import SampleError

from ..data_node import DataNode
from ..operators import OperatorFunction, as_node, per_sample
from ..types import ScalarConstant

_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "invert"}
_FUNCTIONS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "true_divide",  # As in DALI, // does not round floats.
    "mod": "fmod",
    "pow": "power",
    "neg": "negative",
    "abs": "absolute",
    **_COMPARISONS,
    **_BITWISE,
}


def promote(left: DType, right: DType) -> DType:
    """Any float beats any integer, and mixing signs gives a signed type wide enough for both."""
    if (left.kind == "f") != (right.kind == "f"):
        return left if left.kind == "f" else right
    promoted = np.promote_types(left, right)
    return np.dtype(np.int64) if promoted.kind == "f" and left.kind != "f" else promoted


@functools.cache
def _working_type(operation: str, *types: DType) -> DType | None:
    """The type in which to compute, or None to compare integers as they are, which is exact."""
    dtype = functools.reduce(promote, types)
    if operation in _COMPARISONS:
        return dtype if dtype.kind == "f" else None
    if operation in _BITWISE:
        if dtype.kind == "f":
            raise TypeError("bitwise operations need integers or booleans. Use fn.cast first.")
    elif dtype.kind == "b" and operation != "mul":
        raise TypeError("booleans can only be multiplied, compared or masked. Use fn.cast first.")
    return np.dtype(np.float32) if operation == "truediv" and dtype.kind != "f" else dtype


def _compute(operation: str, xp: Any, arrays: Sequence[Array], left: Any, right: Any) -> Array:
    operands = [each for each in (left, *arrays, right) if each is not None]
    dtype = _working_type(operation, *[each.dtype for each in operands])
    with np.errstate(all="ignore"):
        if dtype is not None:
            operands = [each if each.dtype == dtype else each.astype(dtype) for each in operands]
            if dtype.kind != "f" and operation in ("floordiv", "mod", "pow"):
                return _on_integers(operation, xp, *operands)
        return getattr(xp, _FUNCTIONS[operation])(*operands)


def _on_integers(operation: str, xp: Any, left: Array, right: Array) -> Array:
    zero = left.dtype.type(0)
    if operation == "pow":
        power = xp.power(left, xp.maximum(right, zero))
        return xp.where(xp.less(right, zero), zero, power)
    if isinstance(right, np.ndarray | np.generic) and not right.all():
        raise ValueError("it divides an integer by zero. Use / or keep the divisor from 0.")
    # Not by fmod, which CuPy computes in double and so gets wrong for 64-bit integers.
    remainder = xp.remainder(left, right)
    signs_differ = xp.not_equal(xp.less(left, zero), xp.less(right, zero))
    was_floored = xp.logical_and(signs_differ, xp.not_equal(remainder, zero)).astype(left.dtype)
    if operation == "mod":
        return xp.subtract(remainder, xp.multiply(was_floored, right))
    return xp.add(xp.floor_divide(left, right), was_floored)


def _layout(parts: Sequence[Sample | Batch], ndim: int) -> str:
    """Layouts align at their ends, as shapes do when they broadcast."""
    longest = max((part.layout for part in parts), key=len)
    if not all(longest.endswith(part.layout) for part in parts):
        names = " and ".join(f'"{part.layout}"' for part in parts)
        raise ValueError(f"the layouts {names} do not match. Use fn.transpose or fn.reshape.")
    return longest if len(longest) == ndim else ""


def _define(operation: str) -> OperatorFunction:
    def on_sample(*samples: Sample, left: Any = None, right: Any = None) -> Sample:
        result = _compute(operation, samples[0].xp, [s.data for s in samples], left, right)
        return Sample(result, _layout(samples, len(result.shape)))

    def on_batch(*batches: Batch, left: Any = None, right: Any = None) -> Batch:
        xp = batches[0].xp
        dense: list[Array] = [batch.dense for batch in batches if batch.dense is not None]
        if len(dense) == len(batches):
            if len(dense) > 1:
                shape = np.broadcast_shapes(*[array.shape[1:] for array in dense])
                dense = [_with_axes(array, len(shape)) for array in dense]
            result = _compute(operation, xp, dense, left, right)
            return Batch(result, _layout(batches, len(result.shape) - 1))
        results = []
        for index, arrays in enumerate(zip(*[batch.arrays for batch in batches], strict=True)):
            try:
                results.append(_compute(operation, xp, arrays, left, right))
            except ValueError as error:
                raise SampleError(index) from error
        return Batch(results, _layout(batches, len(results[0].shape)))

    def pointwise(given: Mapping[str, Any], dtype: DType) -> Callable[[Array], Array]:
        left, right = given.get("left"), given.get("right")
        types = [each.dtype for each in (left, dtype.type(0), right) if each is not None]
        if dtype.kind != "f" or _working_type(operation, *types) != dtype:
            return lambda array: _compute(operation, np, [array], left, right)
        function = getattr(np, _FUNCTIONS[operation])
        before, after = ([] if n is None else [np.asarray(n.astype(dtype))] for n in (left, right))
        return lambda array: function(*before, array, *after)

    traits: Any = {
        "name": f"arithmetic.{operation}",
        "batch_form": on_batch,
        "pointwise": pointwise,
    }
    function: OperatorFunction = per_sample(**traits)(on_sample)
    return function


def _with_axes(batch: Array, ndim: int) -> Array:
    size, *shape = batch.shape
    return batch.reshape((size, *[1] * (ndim - len(shape)), *shape))


_OPERATORS = {operation: _define(operation) for operation in _FUNCTIONS}


def combine(operation: str, *operands: Any) -> DataNode:
    """The node for an expression. Scalars become arguments, and need no batch of their own."""
    nodes, scalars = [], {}
    for side, operand in zip(("left", "right"), operands, strict=False):
        if isinstance(operand, int | float | np.generic):
            operand = ScalarConstant(operand)
        if isinstance(operand, ScalarConstant):
            scalars[side] = _typed(operand)
        else:
            nodes.append(as_node(operand))
    node: DataNode = _OPERATORS[operation](*nodes, **scalars)
    return node


def _typed(constant: ScalarConstant) -> Any:
    dtype = constant.dtype.dtype
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= constant.value <= np.iinfo(dtype).max:
        raise ValueError(
            f"{constant.value} does not fit {dtype}. Write types.Constant(..., dtype=types.INT64)."
        )
    return dtype.type(constant.value)
