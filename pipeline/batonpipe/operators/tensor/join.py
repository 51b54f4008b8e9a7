"""The operators that join their inputs."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from batonpipe_executor.api.data import Batch, Sample, Shape

from ...frontend.operator import per_sample
from ...kernels.common.convert import LARGE
from ...kernels.copy.joined import Joined
from .forms import batch_form, leading, stackable, with_axis


def _cat_batch(*batches: Batch, axis: int = 0, axis_name: str | None = None) -> Batch:
    """Join a batch. Small samples of unequal shapes, such as boxes, go straight to NumPy."""
    first = batches[0]
    if first.xp is np and any(batch.dense is None for batch in batches) and axis_name is None:
        rows = list(zip(*[batch.arrays for batch in batches], strict=True))
        if max([array.size for row in rows for array in row]) < LARGE:
            with contextlib.suppress(TypeError, ValueError):
                return first.with_data([np.concatenate(row, axis, casting="no") for row in rows])
    return batch_form(cat.operator.implementation)(*batches, axis=axis, axis_name=axis_name)


@per_sample(exclusive=["axis | axis_name"], batch_form=_cat_batch)
def cat(first: Sample, *others: Sample, axis: int = 0, axis_name: str | None = None) -> Sample:
    """Join the inputs along the axis that `axis` numbers or `axis_name` names.

    They agree in type and in all other extents, except that inputs without values are passed
    over. The output has the first input's layout.
    """
    parts, ndim = _alike(first, others), len(first.shape)
    axis = axis if axis_name is None else first.axis(axis_name)
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"a sample of shape {first.shape} has no axis {axis}. To add one, use fn.stack."
        )
    axis %= ndim
    around = [part.shape[:axis] + part.shape[axis + 1 :] for part in parts]
    filled = [index for index, part in enumerate(parts) if 0 not in part.shape]
    wanted = around[filled[0] if filled else 0]
    if any(around[index] != wanted for index in filled):
        shapes = " and ".join(str(part.shape) for part in parts)
        raise ValueError(f"the shapes {shapes} may differ along axis {axis} only.")
    parts = [part for part, extents in zip(parts, around, strict=True) if extents == wanted]
    shape = (*wanted[:axis], sum([part.shape[axis] for part in parts]), *wanted[axis:])
    return _joined(parts, shape, axis, first.layout)


@stackable()
def stack(first: Sample, *others: Sample, axis: int = 0, axis_name: str | None = None) -> Sample:
    """Join inputs of one type and shape along a new axis, which is `axis` of the output.

    `axis_name` is its letter in the layout. Without it, the output has no layout.
    """
    parts, shape = _alike(first, others), first.shape
    if any(part.shape != shape for part in others):
        shapes = " and ".join(str(part.shape) for part in parts)
        raise ValueError(f"the shapes {shapes} differ. Pad or resize the inputs, or use fn.cat.")
    if not -len(shape) - 1 <= axis <= len(shape):
        raise ValueError(f"the output has {len(shape) + 1} axes, and so no axis {axis}.")
    axis %= len(shape) + 1
    layout = with_axis(first.layout, len(shape), axis, axis_name)
    return _joined(parts, (*shape[:axis], len(parts), *shape[axis:]), axis, layout)


def _alike(first: Sample, others: Sequence[Sample]) -> list[Sample]:
    for other in others:
        if other.dtype != first.dtype or len(other.shape) != len(first.shape):
            raise TypeError(
                f"it got {first.dtype} of shape {first.shape} and {other.dtype} of shape "
                f"{other.shape}. Give all one type and number of axes, with fn.cast or fn.reshape."
            )
    return [first, *others]


def _joined(parts: Sequence[Sample], shape: Shape, axis: int, layout: str) -> Sample:
    whole = leading(parts[0]) + shape
    outer = math.prod(whole[: len(whole) - len(shape) + axis])
    if parts[0].xp is np and 0 < math.prod(shape) < LARGE:
        runs = [part.data.reshape(outer, -1) for part in parts]
        return Sample(np.concatenate(runs, 1).reshape(whole), layout)
    return Sample(Joined(whole, parts[0].dtype, [part.data for part in parts], outer), layout)
