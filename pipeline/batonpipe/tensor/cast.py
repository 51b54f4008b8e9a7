"""The operator that changes the number type."""

from typing import Any

from batonpipe_executor.arguments import LazySample
from batonpipe_executor.batch import Batch, DType, Sample

from ..kernels.gather import Arrangement
from ..kernels.view import arrange
from ..operators import per_sample


def _converted(data: Any, dtype: DType) -> Any:
    return arrange(data, Arrangement.identity(data.shape), dtype)


def _cast_batch(batch: Batch, *, dtype: DType) -> Batch:
    if batch.dense is not None:
        return batch.with_data(_converted(batch.dense, dtype))
    return batch.with_data([_converted(array, dtype) for array in batch.arrays])


@per_sample(batch_form=_cast_batch)
def cast(data: LazySample, *, dtype: DType) -> Sample:
    """Convert to another type, rounding to the nearest value and clamping to the type's range."""
    return data.with_data(_converted(data.data, dtype))
