"""Arithmetic, comparisons, logic and functions on nodes, with DALI's promotion and C's division."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, DType, Sample

from ... import hooks
from ...data_node import DataNode
from ...frontend.operator import OperatorFunction, as_node, per_sample
from ...kernels.copy.joined import Written
from ...types import ScalarConstant
from .constant import constant_node
from .forms import by_rows, one_by_one

DIVISIONS = ("floordiv", "mod")
_SIDES = "left", "middle", "right"
_MIN_LAZY_SIZE = 1 << 14


COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_SHIFTS = {"lshift": "left_shift", "rshift": "right_shift"}
_BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "invert"}
_ON_FLOATS = {
    "truediv": "true_divide",
    "fpow": "power",
    "fabs": "absolute",
    **{name: name for name in ("sqrt", "cbrt", "exp", "log", "log2", "log10", "floor", "ceil")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{n}": f"arc{n}" for n in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
FUNCTIONS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "floordiv": "true_divide",  # As in DALI, // does not round floats.
    "mod": "fmod",
    "pow": "power",
    "neg": "negative",
    "abs": "absolute",
    **_ON_FLOATS,
    **COMPARISONS,
    **_BITWISE,
    **_SHIFTS,
}
"""These NumPy and CuPy functions compute each operation on floats, or else on integers."""

OPERATIONS = (*FUNCTIONS, "rsqrt", "min", "max", "clamp")


def promote(left: DType, right: DType) -> DType:
    """Return the common type: any float beats any integer, and mixed signs give a signed type."""
    if (left.kind == "f") != (right.kind == "f"):
        return left if left.kind == "f" else right
    promoted = np.promote_types(left, right)
    return np.dtype(np.int64) if promoted.kind == "f" and left.kind != "f" else promoted


@functools.cache
def working_type(operation: str, *types: DType) -> DType | None:
    """Return the type in which to compute, or None to compare integers exactly as they are."""
    dtype = functools.reduce(promote, types)
    if operation in COMPARISONS:
        return dtype if dtype.kind == "f" else None
    if operation in _BITWISE or operation in _SHIFTS:
        if dtype.kind == "f":
            raise TypeError("bitwise operations need integers or booleans. Use fn.cast first.")
    elif dtype.kind == "b" and operation != "mul":
        raise TypeError("booleans can only be multiplied, compared or masked. Use fn.cast first.")
    gives_floats = operation in _ON_FLOATS or operation == "rsqrt"
    return np.dtype(np.float32) if gives_floats and dtype.kind != "f" else dtype


def compute(operation: str, xp: Any, operands: Sequence[Array], out: Array | None = None) -> Array:
    """Compute the operation. On the host, the result may be written into `out`."""
    dtype = working_type(operation, *[each.dtype for each in operands])
    into = {} if out is None else {"out": out}
    with np.errstate(all="ignore"):
        if dtype is not None:
            operands = [each if each.dtype == dtype else each.astype(dtype) for each in operands]
            if dtype.kind != "f" and (operation in (*DIVISIONS, "pow") or operation in _SHIFTS):
                result = _on_integers(operation, xp, *operands)
                if out is not None:
                    out[...] = result
                return result
        if operation == "rsqrt":
            return xp.reciprocal(xp.sqrt(*operands, **into), **into)
        if operation == "clamp":
            value, low, high = operands
            return _extreme("min", xp, high, _extreme("max", xp, low, value, into), into)
        if operation in ("min", "max"):
            return _extreme(operation, xp, operands[0], operands[1], into)
        return getattr(xp, FUNCTIONS[operation])(*operands, **into)


def _extreme(operation: str, xp: Any, left: Array, right: Array, into: dict[str, Array]) -> Array:
    """Compute min or max as C's `left < right ? left : right` does: only `right`'s NaN is kept."""
    keeping, dropping = (xp.minimum, xp.fmin) if operation == "min" else (xp.maximum, xp.fmax)
    if left.dtype.kind != "f" or _is_number(left):
        return keeping(left, right, **into)
    if _is_number(right):
        return dropping(left, right, **into)
    return keeping(dropping(left, right), right, **into)


def _is_number(operand: Array) -> bool:
    return isinstance(operand, np.generic) and bool(operand == operand)


def _on_integers(operation: str, xp: Any, left: Array, right: Array) -> Array:
    zero = left.dtype.type(0)
    if operation in _SHIFTS:
        # Shift as processors do: in 32 bits at least, and by the count's low bits.
        wide = left.dtype if left.dtype.itemsize >= 4 else np.dtype(np.int32)
        count = xp.bitwise_and(right.astype(wide), wide.type(8 * wide.itemsize - 1))
        return getattr(xp, _SHIFTS[operation])(left.astype(wide), count).astype(left.dtype)
    if operation == "pow":
        power = xp.power(left, xp.maximum(right, zero))
        return xp.where(xp.less(right, zero), zero, power)
    if isinstance(right, np.ndarray | np.generic) and not right.all():
        raise ValueError("it divides an integer by zero. Use / or keep the divisor from 0.")
    # Avoid fmod, which CuPy computes in double and so gets wrong for 64-bit integers.
    remainder = xp.remainder(left, right)
    signs_differ = xp.not_equal(xp.less(left, zero), xp.less(right, zero))
    was_floored = xp.logical_and(signs_differ, xp.not_equal(remainder, zero)).astype(left.dtype)
    if operation == "mod":
        return xp.subtract(remainder, xp.multiply(was_floored, right))
    return xp.add(xp.floor_divide(left, right), was_floored)


def _operands(operation: str, arrays: Sequence[Array], scalars: Mapping[str, Any]) -> list[Array]:
    """Return the operands in order, with the arrays on the sides that have no scalar."""
    if operation != "clamp":
        given = scalars.get("left"), *arrays, scalars.get("right")
        return [each for each in given if each is not None]
    rest = iter(arrays)
    return [next(rest) if scalars.get(side) is None else scalars[side] for side in _SIDES]


def _result(operation: str, xp: Any, operands: Sequence[Array]) -> Any:
    """Compute one sample. A large one on the host is lazy, and goes straight into its batch."""
    if xp is not np or max([each.size for each in operands]) < _MIN_LAZY_SIZE:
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
    """Repeat per-channel values for a row of pixels, as NumPy is slow to broadcast short rows."""
    is_by_channel = operand.size > 1 and operand.size == operand.shape[-1]
    return np.tile(operand.ravel(), (length, 1)) if is_by_channel else operand


def _layout(parts: Sequence[Sample | Batch], ndim: int) -> str:
    """Return the result's layout. Layouts align at their ends, as shapes do in broadcasting."""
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

    define = per_sample(name=f"arithmetic.{operation}", batch_form=on_batch, pointwise=pointwise)
    return define(on_three if operation == "clamp" else on_two)


def _has_large(batch: Array) -> bool:
    return bool(batch.size >= _MIN_LAZY_SIZE * len(batch))


def _with_axes(batch: Array, ndim: int) -> Array:
    size, *shape = batch.shape
    return batch.reshape((size, *[1] * (ndim - len(shape)), *shape))


_OPERATORS = {operation: _define(operation) for operation in OPERATIONS}


@hooks.combine.implement
def combine(operation: str, *operands: Any) -> DataNode:
    """Return the node for an expression. Scalars become arguments, and so need no batch."""
    nodes, scalars = [], {}
    sides = _SIDES if operation == "clamp" else _SIDES[::2]
    for side, operand in zip(sides, operands, strict=False):
        if isinstance(operand, int | float | np.generic):
            operand = ScalarConstant(operand)
        if isinstance(operand, ScalarConstant):
            scalars[side] = _typed(operand)
        else:
            nodes.append(as_node(operand))
    if not nodes:  # All operands are scalars, so one has to become a node.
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
