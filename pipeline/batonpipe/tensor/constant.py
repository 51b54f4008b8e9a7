"""The node behind `types.Constant`, and behind any value that stands where a node is expected."""

import math
from typing import Any

import numpy as np

from batonpipe_executor.batch import Batch
from batonpipe_executor.trace import Context

from ..data_node import DataNode
from ..kernels.convert import saturate
from ..operators import per_batch
from ..types import NO_TYPE, ScalarConstant


@per_batch(name="constant", independent=True)
def _constant(*, value: Any, layout: str = "", context: Context) -> Batch:
    """Repeat one array for every sample."""
    return Batch(np.broadcast_to(value, (context.batch_size, *value.shape)), layout)


def constant_node(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    layout: str | None = None,
    device: str | None = None,
    **options: Any,
) -> DataNode:
    dtype = None if dtype is NO_TYPE else dtype
    if isinstance(value, ScalarConstant):
        value, dtype = value.value, value.dtype if dtype is None else dtype
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it got {value!r:.60}, which is neither a node nor made of numbers.")
    array = _narrowed(array) if dtype is None else saturate(array, np.dtype(dtype))
    if shape is not None:
        shape = tuple(np.atleast_1d(shape).tolist())
        if array.size not in (1, math.prod(shape)):
            raise ValueError(f"A constant of {array.size} values cannot have the shape {shape}.")
        array = np.full(shape, array.ravel()[0]) if array.size == 1 else array.reshape(shape)
    node: DataNode = _constant(value=np.asarray(array), layout=layout, device=device, **options)
    return node


def _narrowed(array: Any) -> Any:
    if array.dtype.itemsize < 8:
        return array
    narrow = saturate(array, np.dtype(f"{array.dtype.kind}4"))
    if array.dtype.kind != "f" and not np.array_equal(narrow, array):
        raise ValueError("A constant's integers do not fit 32 bits. Pass dtype=types.INT64.")
    return narrow
