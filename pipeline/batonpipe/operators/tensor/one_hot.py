"""The operator that turns class numbers into vectors."""

import functools
import math
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, DType, Shape

from ...frontend.operator import per_batch
from ...kernels.common.convert import saturate
from ...kernels.copy.joined import Written
from .forms import with_axis

_FLOAT32 = np.dtype(np.float32)


@per_batch(independent=True)
def one_hot(
    classes: Batch,
    *,
    num_classes: int = 0,
    axis: int | None = None,
    axis_name: str | None = None,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DType = _FLOAT32,
) -> Batch:
    """Replace each number by `num_classes` values of `dtype`: `on_value` at that index.

    The others are `off_value`, as are all for a number out of range. They lie along a new axis,
    which is `axis` of the output or the last, and `axis_name` in the layout. Without `axis`, a
    batch in which each sample has one value counts as scalars.
    """
    if num_classes < 0:
        raise ValueError(f"num_classes={num_classes} is negative.")
    shapes, layout = classes.shapes, classes.layout
    are_scalars = axis is None and all(math.prod(shape) == 1 for shape in set(shapes))
    if are_scalars:
        shapes, layout = [()] * len(shapes), ""
    ndim, axis = len(shapes[0]), -1 if axis is None else axis
    if not -ndim - 1 <= axis <= ndim:
        raise ValueError(f"the output has {ndim + 1} axes, and so no axis {axis}.")
    axis %= ndim + 1
    on, off = _levels(on_value, off_value, dtype)

    def encode(numbers: Array, before: Shape, after: Shape) -> Any:
        shape, xp = (*before, num_classes, *after), classes.xp
        if xp is np:
            flat = numbers.reshape(math.prod(before), math.prod(after))
            return Written(shape, dtype, lambda out: _scatter(flat, num_classes, on, off, out))
        whole = xp.trunc(numbers) if numbers.dtype.kind == "f" else numbers
        indices = xp.arange(num_classes).reshape((num_classes, *[1] * len(after)))
        return xp.where(xp.equal(whole.reshape((*before, 1, *after)), indices), on, off)

    layout = with_axis(layout, ndim, axis, axis_name)
    if classes.dense is not None:
        return Batch(
            encode(classes.dense, (len(shapes), *shapes[0][:axis]), shapes[0][axis:]), layout
        )
    pairs = zip(classes.arrays, shapes, strict=True)
    return Batch([encode(array, shape[:axis], shape[axis:]) for array, shape in pairs], layout)


@functools.lru_cache(maxsize=16)
def _levels(on: float, off: float, dtype: DType) -> tuple[Any, ...]:
    """Convert the on and off values. As in DALI, an integer type drops their fractions."""
    values = saturate(np.array([on, off]), _FLOAT32)
    return tuple(saturate(np.trunc(values) if dtype.kind in "iu" else values, dtype))


def _scatter(numbers: Array, count: int, on: Any, off: Any, out: Array) -> None:
    outer, inner = numbers.shape
    out[...] = off
    wide = numbers.astype(np.float64) if numbers.dtype.kind in "bf" else numbers
    is_valid = (wide > -1) & (wide < count)
    positions = np.where(is_valid, wide, 0).astype(np.intp)
    positions += np.arange(outer)[:, None] * count
    if inner > 1:
        positions = positions * inner + np.arange(inner)
    out.reshape(-1)[positions if is_valid.all() else positions[is_valid]] = on
