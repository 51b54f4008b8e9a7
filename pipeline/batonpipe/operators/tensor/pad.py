"""The operator that pads the samples of a batch to a common or a given shape."""

import math
from collections.abc import Sequence

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Shape
from batonpipe_executor.api.operators import Ints, PerSample
from batonpipe_executor.errors import SampleError

from ...frontend.operator import per_batch
from ...kernels.warp.collage import Fill, fill_values, framed
from .forms import named_axes

_FEW_VALUES = 1 << 17


@per_batch(exclusive=["axes | axis_names"])
def pad(
    data: Batch,
    *,
    axes: PerSample[Ints] | None = None,
    axis_names: str = "",
    shape: PerSample[Ints] | None = None,
    align: PerSample[Ints] | None = None,
    fill_value: PerSample[float] = 0.0,  # type: ignore[assignment]
) -> Batch:
    """Append `fill_value` along `axes` or `axis_names`, by default all, up to the batch's largest.

    `shape` gives least extents for those axes in place of the largest, which -1 keeps; nothing is
    cut. Extents then grow to multiples of `align`. Both have one value, or one per padded axis.
    """
    shapes, size = data.shapes, len(data)
    largest = tuple(map(max, zip(*shapes, strict=True)))
    rules = list(zip(*(each or [()] * size for each in (axes, shape, align)), strict=True))
    known: dict[tuple[Ints, ...], list[tuple[int, int, int]]] = {}
    padded = []
    for index, (extents, rule) in enumerate(zip(shapes, rules, strict=True)):
        if rule not in known:
            try:
                chosen = named_axes(data.layout, len(largest), rule[0], axis_names)
                known[rule] = _goals(chosen or range(len(largest)), largest, *rule[1:])
            except ValueError as error:
                raise SampleError(index) from error
        own = list(extents)
        for axis, least, step in known[rule]:
            own[axis] = -(-max(own[axis], least) // step) * step
        padded.append(tuple(own))
    if padded == shapes:
        return data.with_data(data.arrays if data.dense is None else data.dense)

    is_uniform = padded.count(padded[0]) == fill_value.count(fill_value[0]) == size
    if is_uniform and data.xp is np and size * math.prod(padded[0]) < _FEW_VALUES:
        # For so little, writing twice costs less than describing each sample's margins.
        dense: Array = np.full((size, *padded[0]), fill_values((fill_value[0],), data.dtype))
        for index, array in enumerate(data.arrays):
            dense[(index, *map(slice, array.shape))] = array
        return data.with_data(dense)
    corner, samples = (0,) * len(largest), zip(data.arrays, padded, fill_value, strict=True)
    return data.with_data([framed(a, own, corner, Fill((fill,))) for a, own, fill in samples])


def _goals(
    axes: Sequence[int], largest: Shape, shape: Ints, align: Ints
) -> list[tuple[int, int, int]]:
    """Return each padded axis with its least extent and its alignment."""
    for name, values in (("shape", shape), ("align", align)):
        if len(values) not in (0, 1, len(axes)):
            raise ValueError(
                f"{name} has {len(values)} values for the {len(axes)} axes {list(axes)}. "
                "Give one, or one per axis, or choose the axes with axes or axis_names."
            )
    if min(align, default=1) < 1:
        raise ValueError(f"align must be positive, not {list(align)}.")
    rows = zip(axes, (shape or (-1,)) * len(axes), (align or (1,)) * len(axes), strict=False)
    return [(axis, least if least > 0 else largest[axis], step) for axis, least, step in rows]
