"""Describes the features that `fn.readers.tfrecord` takes from each `tf.train.Example`."""

import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

__all__ = ["Feature", "FixedLenFeature", "VarLenFeature", "float32", "int64", "string"]

int64, string, float32 = 0, 1, 2

_DEFAULTS: dict[int, Any] = {int64: numbers.Integral, string: str | bytes, float32: numbers.Real}


@dataclass(frozen=True)
class Feature:
    """What `FixedLenFeature` and `VarLenFeature` return."""

    dtype: int
    shape: tuple[int, ...]
    """It starts with -1 where the first extent varies."""
    default_value: Any


def FixedLenFeature(shape: Sequence[int], dtype: int, default_value: object) -> Feature:
    """An array of this shape, in which `default_value` stands for values that a record lacks.

    A `string` is one array of bytes, and its shape is [] or [1].
    """
    extents = _extents(shape, 0)
    if dtype == string and set(extents) - {1}:
        raise ValueError(f"A string feature is one string, so its shape is [], not {list(shape)}.")
    return Feature(dtype, extents, _default(dtype, default_value))


@overload
def VarLenFeature(dtype: int, default_value: object, /) -> Feature: ...
@overload
def VarLenFeature(
    partial_shape: Sequence[int], dtype: int, default_value: object, /
) -> Feature: ...
def VarLenFeature(*arguments: Any) -> Feature:
    """As many rows of `partial_shape`, or as many numbers, as a record has, which may be none."""
    if len(arguments) not in (2, 3):
        raise TypeError("VarLenFeature takes a dtype and a default, perhaps after a partial shape.")
    partial_shape, (dtype, default_value) = arguments[0] if arguments[2:] else (), arguments[-2:]
    if dtype == string:
        raise ValueError('No array holds several strings. Use FixedLenFeature([], string, "").')
    return Feature(dtype, (-1, *_extents(partial_shape, 1)), _default(dtype, default_value))


def _extents(shape: Sequence[int], least: int) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"A feature's shape is a list of integers, not {shape!r}.") from None
    if min(extents, default=least) < least:
        raise ValueError(
            f"The shape {list(extents)} has an extent below {least}. "
            "VarLenFeature adds a first axis whose extent varies."
        )
    return extents


def _default(dtype: int, value: Any) -> Any:
    # The members of `types` are integers too, with other meanings.
    if type(dtype) is not int or dtype not in _DEFAULTS:
        raise TypeError(f"A feature's dtype is tfrecord.int64, float32 or string, not {dtype!r}.")
    if not isinstance(value, _DEFAULTS[dtype]):
        wanted = {int64: "an integer", string: "a string", float32: "a number"}[dtype]
        raise TypeError(f"This feature's default value must be {wanted}, not {value!r}.")
    if dtype == string:
        return value.encode() if isinstance(value, str) else value
    if dtype == int64 and not -(2**63) <= value < 2**63:
        raise ValueError(f"The default value {value} does not fit int64.")
    return int(value) if dtype == int64 else float(value)
