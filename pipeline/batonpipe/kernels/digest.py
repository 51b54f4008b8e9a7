"""Tells files apart by their content, at the speed of memory. It is no defence against forgery."""

from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array

from .jit import brief_jit, inner_jit, jit
from .simd import pointer_to

_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


@inner_jit
def _absorb(lane: Any, word: Any) -> Any:
    """One to one in each argument, so a change to a single word always shows."""
    lane += word * _ODD
    return ((lane << np.uint64(29)) | (lane >> np.uint64(35))) * _OTHER_ODD


def digests(places: Array) -> list[bytes]:
    """For the files at these addresses and lengths, the length and 256 bits of each."""
    found = np.empty((len(places), 5), np.uint64)
    (_digest_many if len(places) > 1 else _digest_one)(places, found)
    keys: list[bytes] = found.view("V40").ravel().tolist()
    return keys


@brief_jit
def _digest_one(places: Any, found: Any) -> None:
    for number in range(len(places)):
        address, length = places[number, 0], places[number, 1]
        words, tail = pointer_to(address, np.uint64(0)), pointer_to(address, np.uint8(0))
        a = b = c = d = _ODD  # Four lanes keep the multiplier busy.
        for at in range(0, length // 32 * 4, 4):
            a, b = _absorb(a, words[at]), _absorb(b, words[at + 1])
            c, d = _absorb(c, words[at + 2]), _absorb(d, words[at + 3])
        for at in range(length // 32 * 32, length):
            a = _absorb(a, np.uint64(tail[at]))
        row = found[number]
        row[0], row[1], row[2], row[3], row[4] = length, a, b, c, d


@jit
def _digest_many(places: Any, found: Any) -> None:
    _digest_one(places, found)
