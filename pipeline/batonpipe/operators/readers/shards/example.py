"""Takes features out of a `tf.train.Example` in protobuf's wire format, without copying bytes.

An Example's field 1 holds entries in its own field 1, each with a name (1) and a Feature (2). That
holds a list of bytes (1), floats (2) or integers (3), whose values are in field 1, packed or not.
"""

from collections.abc import Container
from typing import TypeAlias

import numpy as np

from batonpipe_executor.api.data import Array

from .sharded import FormatError

BYTES, FLOATS, INTEGERS = 0x0A, 0x12, 0x1A
"""These are the tags of a Feature's three lists."""

Field: TypeAlias = tuple[int, int, int]
"""A field is a tag, and the offsets at which its value starts and ends."""

_FIRST, _SECOND, _VARINT, _FIXED32 = 0x0A, 0x12, 0x08, 0x0D
_VALUES = {BYTES: (_FIRST,), FLOATS: (_FIRST, _FIXED32), INTEGERS: (_FIRST, _VARINT)}
_FEW_BYTES = 48


def features(data: memoryview, wanted: Container[bytes]) -> dict[bytes, tuple[int, list[Field]]]:
    """Return each wanted feature's list by name, as its tag (0 if it has none) and its values."""
    found = {}
    for outer, first, last in _fields(data, 0, len(data)):
        for tag, start, end in _fields(data, first, last) if outer == _FIRST else ():
            if tag != _FIRST:
                continue
            # Most entries are not wanted, and start with a short name.
            is_usual = end - start > 2 and data[start] == _FIRST and data[start + 1] < 128
            if is_usual and data[start + 2 : start + 2 + data[start + 1]].tobytes() not in wanted:
                continue
            name, lists = b"", []
            for part, begin, stop in _fields(data, start, end):
                if part == _FIRST:
                    name = data[begin:stop].tobytes()
                elif part == _SECOND:
                    lists += _fields(data, begin, stop)
            if name in wanted:
                found[name] = _values(data, lists)
    return found


def _values(data: memoryview, lists: list[Field]) -> tuple[int, list[Field]]:
    """Merge lists as protobuf does: those of one kind add up, and another kind replaces them."""
    kind, values = 0, list[Field]()
    for tag, start, end in lists:
        if tag in _VALUES:
            own = [field for field in _fields(data, start, end) if field[0] in _VALUES[tag]]
            kind, values = tag, values + own if tag == kind else own
    return kind, values


def _fields(data: memoryview, at: int, end: int) -> list[Field]:
    found = []
    while at < end:
        tag, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at, end)
        form, start = tag & 7, at
        if form == 2:
            is_short = at < end and data[at] < 128
            length, start = (data[at], at + 1) if is_short else _varint(data, at, end)
            at = start + length
        elif form == 0:
            at = _varint(data, at, end)[1]
        else:
            at += 8 if form == 1 else 4
        if at > end or tag < 8 or form not in (0, 1, 2, 5):
            raise _malformed()
        found.append((tag, start, at))
    return found


def _varint(data: memoryview, start: int, end: int) -> tuple[int, int]:
    value = 0
    for at in range(start, min(end, start + 10)):
        value |= (data[at] & 127) << 7 * (at - start)
        if data[at] < 128:
            return value & 2**64 - 1, at + 1
    raise _malformed()


def floats(data: memoryview, values: list[Field]) -> Array:
    if any((end - start) % 4 for _, start, end in values):
        raise _malformed()
    return np.frombuffer(_joined(data, values), "<f4")


def integers(data: memoryview, values: list[Field]) -> Array:
    if any(end > start and data[end - 1] > 127 for _, start, end in values):
        raise _malformed()
    packed = _joined(data, values)
    if len(packed) <= _FEW_BYTES:
        view, numbers, at = memoryview(packed), [], 0
        while at < len(packed):
            number, at = _varint(view, at, len(packed))
            numbers.append(number)
        return np.array(numbers, np.uint64).view(np.int64)
    digits = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(digits < 128) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > 10:
        raise _malformed()
    positions = np.arange(len(digits)) - np.repeat(ends - lengths, lengths)
    return np.bitwise_or.reduceat((digits & 127).astype(np.int64) << 7 * positions, ends - lengths)


def _joined(data: memoryview, values: list[Field]) -> bytes:
    return b"".join([data[start:end] for _, start, end in values])


def _malformed() -> FormatError:
    return FormatError("the record is no tf.train.Example")
