"""Chooses the type of a dataset's labels, and refuses those that it cannot hold."""

from collections.abc import Callable, Sequence

import numpy as np


def as_labels(numbers: Sequence[float], place: Callable[[int], str]) -> np.ndarray:
    """int32 if all are whole, else float32. `place` says where the label at an index came from."""
    values = np.asarray(numbers, np.float64)
    if np.array_equal(values, np.trunc(values)):
        dtype, fits = "int32", (values >= -(2**31)) & (values < 2**31)
    else:
        with np.errstate(over="ignore"):
            dtype, fits = "float32", np.isfinite(values.astype(np.float32))
    if not fits.all():
        index = int(fits.argmin())
        fault = "is no number" if np.isnan(values[index]) else f"does not fit {dtype}"
        raise ValueError(f"{place(index)}: the label {values[index]:.15g} {fault}. Change it.")
    return values.astype(np.dtype(dtype).newbyteorder("<"))


def by_position(count: int) -> np.ndarray:
    return np.arange(count, dtype="<i4")
