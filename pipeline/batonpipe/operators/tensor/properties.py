"""The operators that tell what is known about samples, besides their values."""

import os
from typing import Literal

import numpy as np

from batonpipe_executor.api.data import Batch, DType
from batonpipe_executor.api.operators import Context, sample_names

from ... import hooks
from ...kernels.common.convert import saturate
from .forms import inspector


@hooks.shapes.implement
@inspector(exclusive=["dtype | type"])
def shapes(data: Batch, *, dtype: DType | None = None, type: DType | None = None) -> Batch:
    """Each sample's extents, as int64 or `dtype`, whose older name is `type`."""
    extents, dtype = np.array(data.shapes, np.int64), type if dtype is None else dtype
    return Batch(extents if dtype is None else saturate(extents, dtype))


@hooks.get_property.implement
@inspector()
def get_property(data: Batch, *, key: Literal["source_info", "layout"], context: Context) -> Batch:
    """A text about each sample, as bytes: by `key`, the file that it came from, or its layout."""
    if key == "layout":
        return Batch(np.tile(np.frombuffer(data.layout.encode(), np.uint8), (len(data), 1)))
    return Batch([np.frombuffer(os.fsencode(name), np.uint8) for name in sample_names(context)])
