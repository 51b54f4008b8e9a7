"""Which items of a dataset each iteration takes. A cursor's whole state is (epoch, offset)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arguments import Unrecorded
from .permutation import permute
from .random import derive_key


@dataclass(frozen=True, kw_only=True)
class Ordering:
    """The arguments that every reader takes."""

    random_shuffle: bool = False
    shuffle_after_epoch: bool = False
    shuffle_seed: Unrecorded[int | None] = None
    num_shards: Unrecorded[int] = 1
    shard_id: Unrecorded[int] = 0
    pad_last_batch: bool = False
    stick_to_shard: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.shard_id < self.num_shards:
            raise ValueError(
                f"shard_id={self.shard_id} is no shard of num_shards={self.num_shards}. "
                "Shards are counted from 0."
            )
        if self.shuffle_after_epoch and (self.random_shuffle or self.stick_to_shard):
            raise ValueError(
                "shuffle_after_epoch excludes random_shuffle and stick_to_shard. "
                "random_shuffle alone already gives a new global order in every epoch."
            )

    @property
    def shuffled(self) -> bool:
        return self.random_shuffle or self.shuffle_after_epoch


@dataclass(frozen=True)
class Draw:
    """One batch's items. `positions`, places in the epoch's global order, key the randomness."""

    indices: NDArray[np.int64]
    epochs: NDArray[np.int64]
    positions: NDArray[np.int64]
    padding: NDArray[np.bool_]
    epoch: int
    next_epoch: int


class Cursor(ABC):
    """A place in a repeating sequence of `size` items, as seen by one shard."""

    def __init__(self, size: int, ordering: Ordering, seed: int) -> None:
        self.size = size
        self.ordering = ordering
        self.seed = seed
        self.epoch = 0
        self.offset = 0

    @abstractmethod
    def advance(self, batch_size: int) -> Draw:
        """Take the next batch."""

    @abstractmethod
    def first_iteration(self, epoch: int, batch_size: int) -> int:
        """In a run from the start, the index of the first batch that begins in `epoch` or later."""

    @abstractmethod
    def jump(self, iteration: int, batch_size: int) -> None:
        """Go to where a run from the start stands before this batch."""

    def continues(self, state: dict[str, Any]) -> bool:
        """Whether this shard can go on from `state` with no item lost or repeated."""
        return True

    def is_own(self, state: dict[str, Any]) -> bool:
        """Whether `state` was taken by this same shard."""
        return bool(state["shard"] == [self.ordering.shard_id, self.ordering.num_shards])

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "offset": self.offset,
            "seed": self.seed if self.ordering.shuffled else 0,
            "shard": [self.ordering.shard_id, self.ordering.num_shards],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.offset, self.seed = state["epoch"], state["offset"], state["seed"]


class DealtCursor(Cursor):
    """One shuffled order per epoch, dealt out in turn: shard r of W takes every W-th position.

    `offset` counts the positions taken by all shards together, so it suits any number of them.
    """

    def advance(self, batch_size: int) -> Draw:
        size, shards, epoch = self.size, self.ordering.num_shards, self.epoch
        positions = self.offset + self.ordering.shard_id + shards * np.arange(batch_size)
        self.offset += batch_size * shards
        if self.ordering.pad_last_batch:
            epochs = np.full(batch_size, epoch)
            padding = positions >= size
            last_own = size - 1 - (size - 1 - positions[0]) % shards
            places = np.where(padding, last_own if last_own >= 0 else size - 1, positions)
            if self.offset >= size:
                self.epoch, self.offset = epoch + 1, 0
        else:
            epochs, places = epoch + positions // size, positions % size
            positions, padding = places, np.zeros(batch_size, bool)
            self.epoch, self.offset = epoch + self.offset // size, self.offset % size
        indices = np.empty(batch_size, np.int64)
        for each in dict.fromkeys(epochs.tolist()):
            within = epochs == each
            indices[within] = permute(places[within], size, derive_key(self.seed, each))
        return Draw(indices, epochs, positions, padding, epoch, self.epoch)

    def _span(self, batch_size: int) -> tuple[int, int]:
        """The positions that a step takes, and those that an epoch takes."""
        step = batch_size * self.ordering.num_shards
        return step, _round_up(self.size, step) if self.ordering.pad_last_batch else self.size

    def first_iteration(self, epoch: int, batch_size: int) -> int:
        step, span = self._span(batch_size)
        return _round_up(epoch * span, step) // step

    def jump(self, iteration: int, batch_size: int) -> None:
        step, span = self._span(batch_size)
        self.epoch, self.offset = divmod(iteration * step, span)


class ContiguousCursor(Cursor):
    """Shards as consecutive runs of the dataset. Each epoch moves to the next one unless it sticks.

    `offset` counts within the shard, so it means nothing to another number of shards.
    """

    def __init__(self, size: int, ordering: Ordering, seed: int) -> None:
        if size < ordering.num_shards:
            raise ValueError(
                f"{size} samples cannot fill {ordering.num_shards} contiguous shards. "
                "Use fewer shards, or random_shuffle=True without stick_to_shard."
            )
        super().__init__(size, ordering, seed)

    def _shard(self, epoch: int) -> tuple[int, int, int]:
        """The number, first item and length of the shard read in this epoch."""
        shards = self.ordering.num_shards
        shard = (self.ordering.shard_id + (0 if self.ordering.stick_to_shard else epoch)) % shards
        start = shard * self.size // shards
        return shard, start, (shard + 1) * self.size // shards - start

    def _span(self, epoch: int, batch_size: int) -> int:
        if not self.ordering.pad_last_batch:
            return self._shard(epoch)[2]
        shards = self.ordering.num_shards
        return _round_up(_round_up(self.size, shards) // shards, batch_size)

    def advance(self, batch_size: int) -> Draw:
        first_epoch, wanted, parts = self.epoch, batch_size, []
        while wanted:
            shard, start, length = self._shard(self.epoch)
            span = self._span(self.epoch, 1)
            count = wanted if self.ordering.pad_last_batch else min(wanted, span - self.offset)
            offsets = self.offset + np.arange(count)
            padding = offsets >= length
            places = np.minimum(offsets, length - 1)
            if self.ordering.shuffled:
                places = permute(places, length, derive_key(self.seed, self.epoch, shard))
            # Padding gets positions of its own, beyond the real ones and apart from other shards'.
            beyond = self.size + shard + (offsets - length) * self.ordering.num_shards
            positions = np.where(padding, beyond, start + offsets)
            parts.append((start + places, np.full(count, self.epoch), positions, padding))
            wanted -= count
            self.offset += count
            if self.offset >= span:
                self.epoch, self.offset = self.epoch + 1, 0
        indices, epochs, positions, padding = map(np.concatenate, zip(*parts, strict=True))
        return Draw(indices, epochs, positions, padding, first_epoch, self.epoch)

    def _rotation(self, batch_size: int) -> list[int]:
        return [self._span(epoch, batch_size) for epoch in range(self.ordering.num_shards)]

    def first_iteration(self, epoch: int, batch_size: int) -> int:
        spans = self._rotation(batch_size)
        rounds, rest = divmod(epoch, len(spans))
        return _round_up(rounds * sum(spans) + sum(spans[:rest]), batch_size) // batch_size

    def jump(self, iteration: int, batch_size: int) -> None:
        spans = self._rotation(batch_size)
        rounds, self.offset = divmod(iteration * batch_size, sum(spans))
        self.epoch = rounds * len(spans)
        while self.offset >= (span := spans[self.epoch % len(spans)]):
            self.epoch, self.offset = self.epoch + 1, self.offset - span

    def continues(self, state: dict[str, Any]) -> bool:
        if self.is_own(state) or state["epoch"] == state["offset"] == 0:
            return True
        shards = state["shard"][1]
        were_in_step = self.ordering.pad_last_batch or self.size % shards == 0
        return bool(were_in_step and (shards == self.ordering.num_shards or state["offset"] == 0))


class EndlessCursor(Cursor):
    """Numbers the samples of a pipeline that has no reader. Its one epoch never ends."""

    def __init__(self) -> None:
        super().__init__(0, Ordering(), 0)

    def advance(self, batch_size: int) -> Draw:
        positions = np.arange(self.offset, self.offset + batch_size)
        self.offset += batch_size
        epochs, padding = np.zeros(batch_size, np.int64), np.zeros(batch_size, bool)
        return Draw(positions, epochs, positions, padding, 0, 0)

    def first_iteration(self, epoch: int, batch_size: int) -> int:
        return 0 if epoch == 0 else 2**62

    def jump(self, iteration: int, batch_size: int) -> None:
        self.offset = iteration * batch_size


def make_cursor(size: int, ordering: Ordering, fallback_seed: int) -> Cursor:
    """The cursor for a reader, whose own or whose pipeline's seed is `fallback_seed`."""
    seed = ordering.shuffle_seed
    if seed is None:
        # Scripts often give each rank its own seed, but all shards must agree on one order.
        seed = fallback_seed if ordering.num_shards == 1 else 0
    # Checkpoints pin these two arguments, so a cursor never loads another kind's state.
    kind = DealtCursor if ordering.shuffled and not ordering.stick_to_shard else ContiguousCursor
    return kind(size, ordering, seed)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
