"""Arithmetic, comparisons, logic and mathematical functions on nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, Batch, DType, Sample

from ..data_node import DataNode
from ..kernels.joined import Written
from ..operators import OperatorFunction, as_node, per_sample
from ..types import ScalarConstant
from .constant import constant_node
from .elementwise import COMPARISONS, DIVISIONS, FUNCTIONS, OPERATIONS, compute, working_type
from .forms import by_rows, one_by_one

_SIDES = "left", "middle", "right"
_WORTH_DEFERRING = 1 << 14


def _operands(operation: str, arrays: Sequence[Array], scalars: Mapping[str, Any]) -> list[Array]:
    """The scalars in their places, and the arrays in the others."""
    if operation != "clamp":
        given = scalars.get("left"), *arrays, scalars.get("right")
        return [each for each in given if each is not None]
    rest = iter(arrays)
    return [next(rest) if scalars.get(side) is None else scalars[side] for side in _SIDES]


def _result(operation: str, xp: Any, operands: Sequence[Array]) -> Any:
    """For one sample. A large one of the host is computed straight into its batch."""
    if xp is not np or max([each.size for each in operands]) < _WORTH_DEFERRING:
        return compute(operation, xp, operands)
    dtype = working_type(operation, *[each.dtype for each in operands])
    if dtype is None or operation in COMPARISONS:
        dtype = np.dtype(bool)
    elif dtype.kind != "f" and operation in DIVISIONS:
        return compute(operation, xp, operands)  # It can fail, and must then name its sample.
    shape = np.broadcast_shapes(*[each.shape for each in operands])
    if len(shape) > 1 and shape[-1] <= 16:
        operands = [_along_rows(each, shape[-2]) for each in operands]
    return Written(shape, dtype, lambda out: compute(operation, np, operands, out))


def _along_rows(operand: Array, length: int) -> Array:
    """Values by channel, repeated for a row of pixels: NumPy is slow to broadcast short rows."""
    is_by_channel = operand.size > 1 and operand.size == operand.shape[-1]
    return np.tile(operand.ravel(), (length, 1)) if is_by_channel else operand


def _layout(parts: Sequence[Sample | Batch], ndim: int) -> str:
    """Layouts align at their ends, as shapes do when they broadcast."""
    longest = max((part.layout for part in parts), key=len)
    if not all(longest.endswith(part.layout) for part in parts):
        names = " and ".join(f'"{part.layout}"' for part in parts)
        raise ValueError(f"the layouts {names} do not match. Use fn.transpose or fn.reshape.")
    return longest if len(longest) == ndim else ""


def _define(operation: str) -> OperatorFunction:
    def on_two(*samples: Sample, left: Any = None, right: Any = None) -> Sample:
        return on_sample(samples, {"left": left, "right": right})

    def on_three(
        *samples: Sample, left: Any = None, middle: Any = None, right: Any = None
    ) -> Sample:
        return on_sample(samples, {"left": left, "middle": middle, "right": right})

    def on_sample(samples: Sequence[Sample], scalars: Mapping[str, Any]) -> Sample:
        operands = _operands(operation, [sample.data for sample in samples], scalars)
        result = _result(operation, samples[0].xp, operands)
        return Sample(result, _layout(samples, len(result.shape)))

    def on_batch(*batches: Batch, **scalars: Any) -> Batch:
        xp = batches[0].xp
        dense: list[Array] = [batch.dense for batch in batches if batch.dense is not None]
        if len(dense) == len(batches) and (xp is not np or not any(map(_has_large, dense))):
            if len(dense) > 1:
                shape = np.broadcast_shapes(*[array.shape[1:] for array in dense])
                dense = [_with_axes(array, len(shape)) for array in dense]
            result = compute(operation, xp, _operands(operation, dense, scalars))
            return Batch(result, _layout(batches, len(result.shape) - 1))

        def on_rows(*rows: Sample) -> Sample:
            result = compute(operation, np, _operands(operation, [r.data for r in rows], scalars))
            return Sample(result, _layout(rows, result.ndim))

        if (joined := by_rows(on_rows, *batches)) is not None:
            return joined
        results = one_by_one(
            lambda *arrays: _result(operation, xp, _operands(operation, arrays, scalars)),
            *[batch.arrays for batch in batches],
        )
        return Batch(results, _layout(batches, len(results[0].shape)))

    def pointwise(given: Mapping[str, Any], dtype: DType) -> Callable[[Array], Array]:
        types = [each.dtype for each in _operands(operation, [dtype.type(0)], given)]
        is_plain = operation in FUNCTIONS and dtype.kind == "f"
        if not is_plain or working_type(operation, *types) != dtype:
            return lambda array: compute(operation, np, _operands(operation, [array], given))
        function, sides = getattr(np, FUNCTIONS[operation]), (given.get("left"), given.get("right"))
        before, after = ([] if n is None else [np.asarray(n.astype(dtype))] for n in sides)
        return lambda array: function(*before, array, *after)

    traits: Any = {
        "name": f"arithmetic.{operation}",
        "batch_form": on_batch,
        "pointwise": pointwise,
    }
    function: OperatorFunction = per_sample(**traits)(on_three if operation == "clamp" else on_two)
    return function


def _has_large(batch: Array) -> bool:
    return bool(batch.size >= _WORTH_DEFERRING * len(batch))


def _with_axes(batch: Array, ndim: int) -> Array:
    size, *shape = batch.shape
    return batch.reshape((size, *[1] * (ndim - len(shape)), *shape))


_OPERATORS = {operation: _define(operation) for operation in OPERATIONS}


def combine(operation: str, *operands: Any) -> DataNode:
    """The node for an expression. Scalars become arguments, and need no batch of their own."""
    nodes, scalars = [], {}
    sides = _SIDES if operation == "clamp" else _SIDES[::2]
    for side, operand in zip(sides, operands, strict=False):
        if isinstance(operand, int | float | np.generic):
            operand = ScalarConstant(operand)
        if isinstance(operand, ScalarConstant):
            scalars[side] = _typed(operand)
        else:
            nodes.append(as_node(operand))
    if not nodes:  # A function of numbers alone.
        first = scalars.pop("left")
        nodes.append(constant_node(first, first.dtype))
    node: DataNode = _OPERATORS[operation](*nodes, **scalars)
    return node


def _typed(constant: ScalarConstant) -> Any:
    dtype = constant.dtype.dtype
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= constant.value <= np.iinfo(dtype).max:
        raise ValueError(
            f"{constant.value} does not fit {dtype}. Write types.Constant(..., dtype=types.INT64)."
        )
    return dtype.type(constant.value)
