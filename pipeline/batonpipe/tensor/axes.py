"""Operators that reorder or regroup a sample's axes."""

import math

from batonpipe_executor.arguments import HostSample, LazySample, Varying
from batonpipe_executor.batch import Sample

from ..kernels.convert import round_away, single
from ..kernels.gather import Arrangement
from ..kernels.view import arrange
from ..operators import per_sample
from .windows import Floats, Ints


@per_sample
def transpose(
    data: LazySample,
    *,
    perm: Ints | None = None,
    transpose_layout: bool = True,
    output_layout: str | None = None,
) -> Sample:
    """Make axis `perm[i]` the i-th axis; by default, reverse the axes.

    The layout follows the axes, unless `output_layout` is given or `transpose_layout` is off.
    """
    axes = range(len(data.shape))
    order = perm or tuple(reversed(axes))
    if sorted(order) != list(axes):
        raise ValueError(f"perm={list(order)} must name each of the {len(axes)} axes once, from 0.")
    layout = data.layout
    if output_layout is not None:
        layout = output_layout
    elif layout and transpose_layout:
        layout = "".join(layout[axis] for axis in order)
    how = Arrangement.identity(data.shape).transposed(order)
    return data.with_data(arrange(data.data, how), layout)


@per_sample(exclusive=["shape | rel_shape"])
def reshape(
    data: Sample,
    shape_input: HostSample | None = None,
    *,
    shape: Varying[Ints | None] = None,
    rel_shape: Varying[Floats | None] = None,
    src_dims: Varying[Ints | None] = None,
    layout: str | None = None,
) -> Sample:
    """Give the same elements another shape or layout.

    The shape is `shape`, the second input, or the extents of the axes `src_dims` (-1 inserts one)
    times `rel_shape`. One negative extent takes what is left. Without `layout`, the layout is kept
    if the number of axes is.
    """
    if shape_input is not None:
        if (shape, rel_shape, src_dims) != (None, None, None) or shape_input.dtype.kind not in "iu":
            raise ValueError(
                "a shape given as an input must be integers, and the only shape given."
            )
        shape = tuple(shape_input.data.ravel().tolist())
    if shape is not None and src_dims is not None and len(shape) != len(src_dims):
        raise ValueError("shape and src_dims differ in length. Pass only one of them.")
    if (shape, rel_shape, src_dims, layout) == (None, None, None, None):
        raise ValueError("it has nothing to do. Pass shape, rel_shape, src_dims or layout.")
    wanted = list(_relative(data.shape, rel_shape, src_dims) if shape is None else shape)
    size, open_axes = math.prod(data.shape), [i for i, n in enumerate(wanted) if n < 0]
    if len(open_axes) == 1:
        known = math.prod(n for n in wanted if n >= 0)
        wanted[open_axes[0]] = size // known if known else 0
    if len(open_axes) > 1 or math.prod(wanted) != size:
        raise ValueError(
            f"a sample of shape {data.shape} does not fill the shape {tuple(wanted)}. "
            "Keep the number of elements, with at most one extent of -1."
        )
    if layout is None:
        layout = data.layout if len(wanted) == len(data.shape) else ""
    return data.with_data(data.data.reshape(tuple(wanted)), layout)


def _relative(shape: Ints, factors: Floats | None, axes: Ints | None) -> Ints:
    if axes is not None:
        if not all(-1 <= axis < len(shape) for axis in axes):
            raise ValueError(f"src_dims={list(axes)} must be -1 or axes of the shape {shape}.")
        shape = tuple(1 if axis < 0 else shape[axis] for axis in axes)
    if factors is None:
        return shape
    fits = len(factors) == len(shape) or (
        axes is None and all(f < 0 for f in factors[len(shape) :])
    )
    if not fits:
        raise ValueError(f"rel_shape={list(factors)} has no match in the extents {shape}.")
    return tuple(
        -1 if factor < 0 else round_away(single(single(factor) * shape[axis]))
        for axis, factor in enumerate(factors)
    )
