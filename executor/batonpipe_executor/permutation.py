"""A keyed permutation of range(size), evaluated at any positions in time independent of size."""

import math

import numpy as np
from numpy.typing import NDArray

from .random import derive_key, mix

# A Feistel network is measurably non-uniform on tiny domains, where sorting hashes is cheap anyway.
_SORTED_UP_TO = 1024
_ROUNDS = 8


def permute(positions: NDArray[np.int64], size: int, key: int) -> NDArray[np.int64]:
    """The items that stand at `positions` in the order that `key` selects."""
    round_keys = mix(np.arange(_ROUNDS, dtype=np.uint64) + derive_key(key, size))
    if size <= _SORTED_UP_TO:
        return np.argsort(mix(mix(np.arange(size, dtype=np.uint64)) ^ round_keys[0]))[positions]

    # The network permutes a square just large enough; the few results beyond `size` go round again.
    side = math.isqrt(size - 1) + 1
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        high, low = np.divmod(values[pending], side)
        for round_key in round_keys:
            high, low = low, (high + mix(low ^ round_key) % side) % side
        values[pending] = high * side + low
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
