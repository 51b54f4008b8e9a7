"""A keyed permutation of range(size), evaluated at any positions in time independent of size."""

import math

import numpy as np
from numpy.typing import NDArray

from ..data.rng import derive_key, scramble

# A Feistel network is measurably non-uniform on tiny domains, where sorting hashes is cheap anyway.
_SORTED_UP_TO = 1024
_ROUNDS = 8
_BLOCK = 4096


def permute(positions: NDArray[np.int64], size: int, key: int) -> NDArray[np.int64]:
    """Return the items that stand at `positions` in the order that `key` selects."""
    round_keys = scramble(np.arange(_ROUNDS, dtype=np.uint64) + derive_key(key, size))
    if size <= _SORTED_UP_TO:
        return np.argsort(scramble(scramble(np.arange(size, dtype=np.uint64)) ^ round_keys[0]))[
            positions
        ]

    # The network permutes a square just large enough; the few results beyond `size` go round again.
    side = math.isqrt(size - 1) + 1
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        high, low = np.divmod(values[pending], side)
        for round_key in round_keys:
            high, low = low, (high + scramble(low ^ round_key) % side) % side
        values[pending] = high * side + low
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


class CachedPermutation:
    """Permutes a block of positions at a time, since a call costs as much as thousands of them."""

    _key: tuple[int, ...] = ()
    _start = 0
    _items: NDArray[np.int64] = np.empty(0, np.int64)

    def at(self, positions: NDArray[np.int64], size: int, *parts: int) -> NDArray[np.int64]:
        """Call `permute` with the key of these parts. The positions must never descend."""
        if not len(positions):
            return positions
        first, last = positions.item(0), positions.item(-1)
        if last - first >= _BLOCK // 2:
            return permute(positions, size, derive_key(*parts))
        if (size, *parts) != self._key or not self._start <= first <= last < self._end:
            block = np.arange(first, min(first + _BLOCK, size))
            self._key, self._items = (), permute(block, size, derive_key(*parts))
            self._key, self._start = (size, *parts), first
        return self._items[positions - self._start]

    @property
    def _end(self) -> int:
        return self._start + len(self._items)


class BlockShuffle:
    """An order that reads `streams` places of the dataset in turn, each of them in sequence.

    The items are rotated and cut into blocks, the blocks are shuffled, and each stream takes a run
    of them. A number of shards that divides `streams` thus deals out whole streams.
    """

    def __init__(self, length: int, streams: int) -> None:
        self._length, self._streams = length, streams

    def at(self, positions: NDArray[np.int64], size: int, *parts: int) -> NDArray[np.int64]:
        steps, streams = np.divmod(positions, self._streams)
        shortest, longer = divmod(size, self._streams)
        places = streams * shortest + np.minimum(streams, longer) + steps
        blocks, within = np.divmod(places, self._length)
        whole = size // self._length
        if (is_whole := blocks < whole).any():
            blocks[is_whole] = permute(blocks[is_whole], whole, derive_key(*parts))
        rotation = derive_key(*parts, "rotation") % size
        return np.asarray((blocks * self._length + within + rotation) % size)
