"""Keeps decoded samples within a byte budget, under the content that they were decoded from.

Each entry has one 64-bit word, so that choosing victims among millions is a few array operations:
bits 0 to 31 are a logical timestamp, 32 to 62 the count, and 63 says that the slot is used. Under
the score policy, the count's bits are a float32 without its sign.
"""

import struct
import threading
from collections.abc import Hashable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from batonpipe_executor.batch import Array

Policy: TypeAlias = Literal["score", "lru", "count"]

ENTRY_BYTES = 512
"""What an entry costs besides its pixels: its key, array header and bookkeeping."""

_USED, _COUNT_MASK, _TIME_MASK = 1 << 63, (1 << 31) - 1, (1 << 32) - 1
_FLOAT, _BITS = struct.Struct("<f"), struct.Struct("<I")
# A score halves in this many reads per entry. It must outlast an epoch, even of a dataset many
# times the budget, or entries would leave just before their turn comes again.
_HALF_LIFE = 32
# An eviction throws away a decode and pays for a whole one, so a near tie is not worth it.
_MARGIN = 2.0


class Cache:
    """Several threads may use it. Arrays that have left it stay valid for those who hold them."""

    def __init__(self, budget: int, policy: Policy) -> None:
        self.budget = budget
        self.bytes = 0
        self._policy = policy
        self._lock = threading.Lock()
        self._slots: dict[Hashable, int] = {}
        self._entries: list[tuple[Hashable, Array] | None] = []
        self._free: list[int] = []
        self._words: Array = np.zeros(64, np.uint64)
        self._costs: Array = np.zeros(64, np.float32)
        """Seconds of decoding per byte."""
        self._victims: list[tuple[int, int]] = []
        """Slots with the words that they had when they were chosen, the least valuable last."""
        self._clock = 0
        self._usual_cost: dict[Hashable, float] = {}

    def get(self, key: Hashable) -> Array | None:
        (array,) = self.get_kept([key], misses=1)
        return array

    def get_kept(self, keys: Sequence[Hashable], misses: int = 0) -> list[Array | None]:
        """Read those that are here. The others count only as `misses`, for they are asked again."""
        with self._lock:
            found = [self._slots.get(key, -1) for key in keys]
            slots = np.array([slot for slot in found if slot >= 0], np.intp)
            self._clock = (self._clock + max(len(slots), misses)) & _TIME_MASK
            if len(slots):
                words = self._words[slots]
                if self._policy == "score":
                    counts = (self._worth(words) + self._costs[slots]).astype("f4").view("u4")
                else:
                    counts = np.minimum((words >> 32 & _COUNT_MASK) + 1, _COUNT_MASK)
                self._words[slots] = counts.astype("u8") << 32 | np.uint64(_USED | self._clock)
            entries = [self._entries[slot] if slot >= 0 else None for slot in found]
            return [entry[1] if entry else None for entry in entries]

    def wants(self, nbytes: int, kind: Hashable) -> bool:
        """Whether a sample is worth decoding whole, if it costs what those of its kind do."""
        with self._lock:
            return self._admits(nbytes + ENTRY_BYTES, self._usual_cost.get(kind, np.inf))

    def put(self, key: Hashable, array: Array, seconds: float, kind: Hashable) -> int:
        """Offer a sample that took this long to decode, and return how many others had to go."""
        size = array.nbytes + ENTRY_BYTES
        cost, evictions = seconds / size, 0
        with self._lock:
            usual = self._usual_cost.get(kind, cost)
            self._usual_cost[kind] = usual + (cost - usual) / 16
            while key not in self._slots and self._admits(size, cost):
                if self.bytes + size <= self.budget:
                    self._insert(key, array, cost)
                else:
                    self._evict(self._victims.pop()[0])
                    evictions += 1
        return evictions

    def _admits(self, size: int, cost: float) -> bool:
        if self.bytes + size <= self.budget or size > self.budget:
            return size <= self.budget
        word = self._next_victim()
        return self._policy != "score" or cost > _MARGIN * self._score(word)

    def _stamp(self, slot: int, value: float) -> None:
        (count,) = _BITS.unpack(_FLOAT.pack(value)) if self._policy == "score" else (int(value),)
        self._words[slot] = _USED | (count & _COUNT_MASK) << 32 | self._clock

    def _score(self, word: int) -> float:
        (score,) = _FLOAT.unpack(_BITS.pack(word >> 32 & _COUNT_MASK))
        return float(score * 0.5 ** (((self._clock - word) & _TIME_MASK) / self._half_life))

    @property
    def _half_life(self) -> int:
        return _HALF_LIFE * len(self._slots)

    def _next_victim(self) -> int:
        """The word of the entry that leaves next. A read since it was chosen spares it."""
        victims = self._victims
        while victims and self._words.item(victims[-1][0]) != victims[-1][1]:
            victims.pop()
        if not victims:
            (slots,) = np.nonzero(self._words >> np.uint64(63))
            worth = self._worth(self._words[slots])
            least = np.argpartition(worth, len(slots) // 16)[: len(slots) // 16 + 1]
            slots = slots[least[np.argsort(worth[least])[::-1]]]
            victims += zip(slots.tolist(), self._words[slots].tolist(), strict=True)
        return victims[-1][1]

    def _worth(self, words: Any) -> Any:
        ages = np.uint32(self._clock) - words.astype(np.uint32)  # This wraps as the clock does.
        counts = (words >> 32).astype(np.uint32) & _COUNT_MASK
        if self._policy == "score":
            return counts.view(np.float32) * np.exp2(ages / -self._half_life)
        recency = -ages.astype(np.int64)
        return recency if self._policy == "lru" else (counts.astype(np.int64) << 32) + recency

    def _insert(self, key: Hashable, array: Array, cost: float) -> None:
        if not self._free:
            self._free.append(len(self._entries))
            self._entries.append(None)
        slot = self._free.pop()
        if slot == len(self._words):
            self._words, self._costs = (np.pad(a, (0, slot)) for a in (self._words, self._costs))
        self._slots[key], self._entries[slot], self._costs[slot] = slot, (key, array), cost
        self._stamp(slot, cost if self._policy == "score" else 1)
        self.bytes += array.nbytes + ENTRY_BYTES

    def _evict(self, slot: int) -> None:
        entry, self._entries[slot], self._words[slot] = self._entries[slot], None, 0
        assert entry is not None
        del self._slots[entry[0]]
        self._free.append(slot)
        self.bytes -= entry[1].nbytes + ENTRY_BYTES
