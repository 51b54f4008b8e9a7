"""The operator that decodes the bytes of an .npy file."""

import numpy as np

from batonpipe_executor.data.batch import DType, Sample

from ...kernels.convert import saturate
from ...operators import per_sample
from .npy import ordinary, view


@per_sample(name="decoders.numpy", devices=["cpu"])
def decode(data: Sample, *, dtype: DType | None = None) -> Sample:
    """Give the array that the bytes of an .npy file hold, converted to `dtype` if that is given."""
    if data.dtype != np.uint8 or len(data.shape) != 1:
        raise TypeError(
            f"a file is uint8 with one axis, not {data.dtype} of shape {data.shape}. "
            "Pass it as a reader gives it."
        )
    array = ordinary(view(np.ascontiguousarray(data.data)))
    return Sample(array if dtype is None else saturate(array, dtype))
