"""What each arithmetic operation computes, with DALI's type promotion and C's division."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, DType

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
"""By operation, the function of NumPy and CuPy that computes it on floats, or else on integers."""

OPERATIONS = (*FUNCTIONS, "rsqrt", "min", "max", "clamp")
DIVISIONS = ("floordiv", "mod")


def promote(left: DType, right: DType) -> DType:
    """Any float beats any integer, and mixing signs gives a signed type wide enough for both."""
    if (left.kind == "f") != (right.kind == "f"):
        return left if left.kind == "f" else right
    promoted = np.promote_types(left, right)
    return np.dtype(np.int64) if promoted.kind == "f" and left.kind != "f" else promoted


@functools.cache
def working_type(operation: str, *types: DType) -> DType | None:
    """The type in which to compute, or None to compare integers as they are, which is exact."""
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
    """The result, which on the host may go into `out`."""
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
    """Like C's `left < right ? left : right`, it keeps a NaN of `right`, not one of `left`."""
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
        # As processors do it: in 32 bits at least, and by the count's low bits.
        wide = left.dtype if left.dtype.itemsize >= 4 else np.dtype(np.int32)
        count = xp.bitwise_and(right.astype(wide), wide.type(8 * wide.itemsize - 1))
        return getattr(xp, _SHIFTS[operation])(left.astype(wide), count).astype(left.dtype)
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
