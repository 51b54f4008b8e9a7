"""The operators that change the number type, or nothing."""

from typing import Any

from batonpipe_executor.api.data import Batch, DType, Sample
from batonpipe_executor.api.operators import LazySample, OutputType

from ...frontend.operator import per_sample
from ...kernels.copy.gather import Arrangement
from ...kernels.copy.view import arrange
from .forms import stackable


def _converted(data: Any, dtype: DType) -> Any:
    return arrange(data, Arrangement.identity(data.shape), dtype)


def _cast_batch(batch: Batch, *, dtype: DType) -> Batch:
    if batch.dense is not None:
        return batch.with_data(_converted(batch.dense, dtype))
    return batch.with_data([_converted(array, dtype) for array in batch.arrays])


@per_sample(batch_form=_cast_batch)
def cast(data: LazySample, *, dtype: OutputType) -> Sample:
    """Convert to another type, rounding to the nearest value and clamping to the type's range."""
    return data.with_data(_converted(data.data, dtype))


@per_sample(batch_form=lambda data, like: _cast_batch(data, dtype=like.dtype))
def cast_like(data: Sample, like: Sample) -> Sample:
    """Convert to the type of the second input, as `cast` does."""
    return data.with_data(_converted(data.data, like.dtype))


@stackable()
def copy(data: Sample) -> Sample:
    """The same samples. As an output of the pipeline, they have memory of their own."""
    return data
