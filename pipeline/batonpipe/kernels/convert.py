"""Conversion between number types as in DALI: rounded away from zero at ties, and saturated."""

import struct

import numpy as np

from batonpipe_executor.batch import Array, DType

_FLOAT32 = struct.Struct("f")


def saturate(values: Array, dtype: DType) -> Array:
    """A host array in another type. NaN becomes 0 in an integer type."""
    source = values.dtype
    if source.kind == "f" and dtype.kind == "b":
        return np.asarray(~(np.abs(values) < 0.5))
    if source == dtype or dtype.kind == "b" or source.kind == "b":
        return values.astype(dtype, copy=False)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            # Through float32, as the device kernel goes.
            return (values.astype(np.float32) if dtype.itemsize == 2 else values).astype(dtype)
    limits = np.iinfo(dtype)
    if source.kind != "f":
        own = np.iinfo(source)
        clipped = np.clip(values, max(limits.min, own.min), min(limits.max, own.max))
        return np.asarray(clipped).astype(dtype)
    wide = values.astype(np.float64 if source.itemsize == 8 else np.float32, copy=False)
    below_half = np.nextafter(wide.dtype.type(0.5), wide.dtype.type(0))
    whole = np.trunc(wide + np.copysign(below_half, wide))
    # The largest value of a wide integer type is no float, but the one after it is.
    too_large = whole >= float(limits.max + 1)
    safe = np.where(too_large | np.isnan(whole), 0, np.maximum(whole, limits.min)).astype(dtype)
    return np.where(too_large, dtype.type(limits.max), safe)


def single(value: float) -> float:
    """The nearest float32. DALI's arguments have that type, which decides how ties round."""
    return _FLOAT32.unpack(_FLOAT32.pack(value))[0]  # type: ignore[no-any-return]


def round_away(value: float) -> int:
    return int(value + 0.5) if value >= 0 else -int(0.5 - value)
