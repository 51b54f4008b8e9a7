"""A user's code, as the pipelines in `tests/golden/0.1.0` name it. Keep its module and its names.

Nothing here is decorated. A decorator would take over the function's name, and the function would
then be stored as bytecode, which only one version of Python can read.
"""

from pathlib import Path
from typing import Any

import numpy as np

from batonpipe import Batch, Context, PerSample, Random, Sample, Unrecorded, Varying, types


def shake(
    x: Sample,
    *,
    by: Varying[float] = 1.0,
    log: Unrecorded[Path | None] = None,
    rng: Random,
    context: Context,
) -> Sample:
    context.note("log", log)
    return x.with_data(x.data + by * rng.uniform())


def offset(x: Sample, *, up: int = 0, down: int = 0) -> Sample:
    return x.with_data(x.data + up - down)


def offset_all(batch: Batch, *, up: int = 0, down: int = 0) -> Batch:
    return batch.with_data([array + up - down for array in batch.arrays])


def multiples(batch: Batch, *, count: int, factor: PerSample[int] = ()) -> Any:
    scaled = np.array(batch.arrays) * np.array(factor)
    return tuple(Batch(scaled * (n + 1)) for n in range(count))


def count_multiples(arguments):
    return arguments["count"]


class Total:
    def __init__(self, *, start: int = 0, dtype: types.DALIDataType = types.INT32):
        self.total, self.dtype = start, dtype

    def __call__(self, batch: Batch) -> Batch:
        sums = self.total + np.cumsum(batch.arrays)
        self.total = int(sums[-1])
        return Batch(sums.astype(self.dtype.dtype))

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def same(x: Sample) -> Sample:
    return x


def refuse(x: Sample) -> Sample:
    raise ValueError("it refuses every sample")


def refuse_two(x: Sample) -> Sample:
    if x.data == 2:
        raise ValueError("it is two")
    return x


def position(info: types.SampleInfo):
    return np.int64(info.idx_in_epoch)


def placeholder(*, context: Context) -> Batch:
    """An input for graphs that are built but never run."""
    return Batch(np.zeros(context.batch_size))


RECEIVED = {}
"""The values that `receive` was last given."""


def receive(x: Sample, *, values: Unrecorded[Any]) -> Sample:
    RECEIVED.clear()
    RECEIVED.update(values)
    return x
