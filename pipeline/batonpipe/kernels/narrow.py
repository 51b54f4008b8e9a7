"""How numba kernels turn floats into their target's type, singly or as vectors, and move them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import intrinsic

_BELOW_HALF = 0.5 - 2.0**-25  # With a full half, the float before 0.5 would be rounded up.


def _to_bytes(builder: Any, number: Any, lanes: int = 0) -> Any:
    """Clamp, and round up at ties. NaN becomes 0."""

    def constant(value: float) -> Any:
        return ir.Constant(number.type, [value] * lanes if lanes else value)

    def integers(bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), lanes) if lanes else ir.IntType(bits)

    for comparison, limit in ((">", constant(0.0)), ("<", constant(255.0))):
        number = builder.select(builder.fcmp_ordered(comparison, number, limit), number, limit)
    whole = builder.fptosi(builder.fadd(number, constant(_BELOW_HALF)), integers(32))
    return builder.trunc(whole, integers(8))


@intrinsic
def narrow(_: Any, value: Any, like: Any) -> Any:
    """A float as another float or as a uint8, in a way that lets the loop around it vectorise."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if like != types.uint8:
            return context.cast(builder, args[0], value, like)
        return _to_bytes(builder, context.cast(builder, args[0], value, types.float32))

    return like(value, like), emit


@intrinsic
def store_bytes(_: Any, address: Any, values: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        levels = _to_bytes(builder, args[1], values.lanes)
        builder.store(levels, builder.inttoptr(args[0], levels.type.as_pointer()), align=1)

    return types.void(types.int64, values), emit


@intrinsic
def to_even(_: Any, values: Any) -> Any:
    """A vector rounded to whole numbers, with ties to the even one."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(args[0].type, [args[0].type]), f"llvm.rint.v{values.lanes}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return values(values), emit


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        to, origin = (builder.inttoptr(each, cgutils.voidptr_t) for each in args[:2])
        cgutils.raw_memcpy(builder, to, origin, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit
