"""A source that is told which sample or batch to give, and so can continue anywhere at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.batch import Batch
from batonpipe_executor.random import Random, mix, sample_words
from batonpipe_executor.source import Pulled, Request, SourceState
from batonpipe_executor.topology import Shard

from ..types import BatchInfo, SampleInfo
from .callables import RngKind, rng_argument
from .shaper import Shaper


@dataclass
class Indexed:
    function: Callable[..., Any]
    shaper: Shaper
    takes_index: bool
    batch_info: bool
    rng_kind: RngKind
    skips: bool
    """Whether the other samples are still wanted after one has failed."""
    sample: int | None = None
    is_indexed = True
    has_epochs = loads_state = is_closed = False
    shard = Shard()

    def __post_init__(self) -> None:
        self.first_state: SourceState = {"form": "an indexed function"}

    def pull(self, request: Request, state: SourceState) -> Pulled:
        return self.assemble(self.items(request, self.rows), state)

    @property
    def rows(self) -> range:
        """One for each call that an iteration takes."""
        return range(self.shaper.batch_size if self.shaper.per_sample else 1)

    def items(self, request: Request, rows: Iterable[int]) -> list[Any]:
        """What each call gave or raised, up to the first that settles the iteration's fate."""
        epoch, step, stream = request
        size, per_sample = self.shaper.batch_size, self.shaper.per_sample
        keys = np.zeros(size, np.uint64)
        if self.rng_kind:
            positions = (step * size + np.arange(size)) * self.shard.of + self.shard.id
            words = sample_words(np.full(size, epoch), positions)
            keys = mix(words ^ np.uint64(stream))
        items: list[Any] = []
        for row in rows:
            if self.is_closed:
                raise RuntimeError("its pipeline is closed.")
            info: Any = BatchInfo(step, epoch) if self.batch_info else step
            if per_sample:
                self.sample, info = row, SampleInfo(step * size + row, row, step, epoch)
            rng = Random(int(keys[row]) if per_sample else keys)
            extra = rng_argument(self.rng_kind, rng, is_batch=not per_sample)
            try:
                items.append(
                    self.shaper.convert(self.function(*[info][: self.takes_index], **extra))
                )
            except Exception as error:
                items.append(error)
                if isinstance(error, StopIteration) or not self.skips:
                    break
        return items

    def assemble(self, items: Sequence[Any], state: SourceState) -> Pulled:
        self.sample = None
        failures = {}
        for row, item in enumerate(items):
            if isinstance(item, StopIteration):
                return Pulled(None, state)
            if isinstance(item, Exception):
                if not (self.skips and self.shaper.per_sample):
                    self.sample = row if self.shaper.per_sample else None
                    raise item
                failures[row] = _without_frames(item)
        if len(failures) == len(items):
            return Pulled(
                [Batch(np.zeros(len(items)))] * len(self.shaper.promises), state, failures
            )
        good = next(item for row, item in enumerate(items) if row not in failures)
        filled = [good if row in failures else item for row, item in enumerate(items)]
        return Pulled(self.shaper.collate(filled), state, failures)

    def seek(self, state: SourceState, strict: bool) -> SourceState:
        return state

    def close(self) -> None:
        self.is_closed = True


def _without_frames(error: Exception) -> Exception:
    """They lead to the pipeline, which the threads that get this error must not keep alive."""
    link: BaseException | None = error
    while link is not None and link.__traceback__ is not None:
        link.__traceback__, link = None, link.__cause__ or link.__context__
    return error
