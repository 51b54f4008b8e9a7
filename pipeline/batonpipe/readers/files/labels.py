"""Chooses the type of a dataset's labels, and refuses those that it cannot hold."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from batonpipe_executor.io.urls import shown

MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}").fullmatch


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


def given_labels(names: Sequence[str], labels: Sequence[float] | None) -> np.ndarray:
    """Those that came beside a list of names, or else the positions."""
    if labels is None:
        return by_position(len(names))
    if len(labels) != len(names):
        raise ValueError(f"it got {len(names)} files and {len(labels)} labels. Give one per file.")
    return as_labels(labels, lambda index: f"labels[{index}], for {shown(names[index])}")
