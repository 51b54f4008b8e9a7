"""Epochs that are not each item once: weighted items, and mixtures of datasets.

An epoch has `size` slots, which cursors shuffle and shard like items. A sampling says which item
fills each slot. That depends on the seed and the epoch alone, so checkpoints hold no samples.
"""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..data.rng import derive_key, scramble
from ..graph.dataset import Dataset, Mixed
from .permutation import permute


class Sampling(Protocol):
    size: int

    def items(self, slots: NDArray[np.int64], epoch: int, seed: int) -> NDArray[np.int64]: ...


class Weighted:
    """Systematic sampling: in every epoch, an item's count is its share rounded up or down.

    The items are laid end to end, each as long as its weight, and evenly spaced points pick among
    them. They are laid out in a new order each epoch. In the listed order, the points could fall
    in step with a pattern in the list, and pick the same few classes every time.
    """

    def __init__(self, weights: NDArray[np.float64], size: int) -> None:
        self.size = size
        self.shuffles_from = 0
        """Epochs before this one keep the listed order, as checkpoints of format 1 did."""
        self._items = np.flatnonzero(weights)
        self._weights = weights[self._items]
        self._is_short = size < len(weights)
        self._tables: dict[tuple[int, int, bool], tuple[NDArray[np.int64], ...]] = {}

    def items(self, slots: NDArray[np.int64], epoch: int, seed: int) -> NDArray[np.int64]:
        key = seed, epoch, epoch >= self.shuffles_from
        if key not in self._tables:
            # Reading ahead asks for the next epoch while this one is still in use.
            self._tables = dict([*self._tables.items()][-1:]) | {key: self._pick(*key)}
        items, ends = self._tables[key]
        return items[np.searchsorted(ends, slots, side="right")]

    def _pick(self, seed: int, epoch: int, shuffles: bool) -> tuple[NDArray[np.int64], ...]:
        """Return the epoch's items in their listed order, and the slots where their copies end."""
        order = np.arange(len(self._items))
        if shuffles:
            key = np.uint64(derive_key(seed, epoch, "order"))
            order = np.argsort(scramble(scramble(order.astype(np.uint64)) ^ key))
        edges = np.cumsum(self._weights[order])
        phase = derive_key(seed, epoch, "phase") / 2**64
        points_before = np.ceil(edges * (self.size / edges[-1]) - phase).clip(0, self.size)
        points_before[-1] = self.size
        counts = np.empty_like(order)
        counts[order] = np.diff(points_before, prepend=0)
        return self._items[counts > 0], np.cumsum(counts[counts > 0])

    def continue_format_1(self, epoch: int) -> None:
        """Give a run from such a checkpoint its samples. A short epoch is only finished so."""
        self.shuffles_from = epoch + 1 if self._is_short else 2**62


class Mixture:
    """Each part has a fixed quota of every epoch, and repeats no item before it has given all."""

    def __init__(
        self, lengths: Sequence[int], weights: Sequence[float], size: int, shuffled: bool
    ) -> None:
        self.size = size
        self._shuffled = shuffled
        self._lengths = lengths
        self._quotas = _quotas(weights, size)
        for part, (weight, quota) in enumerate(zip(weights, self._quotas, strict=True)):
            if weight and not quota:
                raise ValueError(
                    f"source {part} gets none of an epoch's {size:,} samples. "
                    "Raise its weight, or samples_per_epoch."
                )

    def items(self, slots: NDArray[np.int64], epoch: int, seed: int) -> NDArray[np.int64]:
        items = np.empty_like(slots)
        first_slot = first_item = 0
        for part, (length, quota) in enumerate(zip(self._lengths, self._quotas, strict=True)):
            (rows,) = np.nonzero((first_slot <= slots) & (slots < first_slot + quota))
            passes, places = np.divmod(epoch * quota + slots[rows] - first_slot, length)
            for each in set(passes.tolist()):
                within, key = passes == each, derive_key(seed, "part", part, each)
                chosen = permute(places[within], length, key) if self._shuffled else places[within]
                items[rows[within]] = first_item + chosen
            first_slot, first_item = first_slot + quota, first_item + length
        return items


def _quotas(weights: Sequence[float], size: int) -> list[int]:
    """Whole shares of `size`. Fractions keep them the same on every machine."""
    sums = list(itertools.accumulate(map(Fraction, weights), initial=Fraction(0)))
    edges = [round(size * each / sums[-1]) for each in sums]
    return [end - start for start, end in itertools.pairwise(edges)]


def sampling_for(
    dataset: Dataset, weights: NDArray[np.float64] | None, size: int | None, shuffled: bool
) -> Sampling | None:
    """Return the sampling for a reader's arguments, or None if each epoch has each item once."""
    length = len(dataset)
    if isinstance(dataset, Mixed):
        if weights is not None:
            raise ValueError("a mix takes weights, one per source, and no sample_weights.")
        return Mixture(*dataset.mixture, size or length, shuffled)
    if weights is None:
        return None if size is None else Mixture([length], [1.0], size, shuffled)
    if len(weights) != length:
        raise ValueError(f"it has {length:,} samples and {len(weights):,} sample_weights.")
    return Weighted(weights, size or length)
