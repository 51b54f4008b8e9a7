"""Keeps the last iterations' traces, samples and checkpoints, and none of their buffers.

An entry only refers to what the iteration made anyway. The work comes when someone asks.
"""

import hashlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .checkpoint import Checkpoint, contents
from .cursors import Draw
from .errors import OperatorError
from .flight import Flight
from .packing import host_arrays
from .scheduler import Turn
from .skipping import SkippedSample
from .trace import Trace

_STATE_BYTES = 64 << 20


class Entry(NamedTuple):
    iteration: int
    trace: Trace
    draws: Mapping[str, Draw]
    skipped: Sequence[SkippedSample]
    before: Checkpoint | None
    after: Checkpoint | None
    asked: float
    delivered: float
    turns: Sequence[Turn]
    digests: list[list[str]] | None


class Failure(NamedTuple):
    iteration: int
    before: Checkpoint | None
    message: str
    operator: str | None
    source: str | None


class Recorder:
    def __init__(self, length: int) -> None:
        self.entries: deque[Entry] = deque(maxlen=length)
        self.failure: Failure | None = None
        """Of the last attempt, unless that gave a batch."""

    def note(
        self,
        flight: Flight,
        trace: Trace,
        skipped: Sequence[SkippedSample],
        before: Checkpoint | None,
        asked: float,
    ) -> None:
        after, entries, weight = flight.checkpoint, self.entries, 0
        if after is not None and ((body := contents(after))["states"] or "sources" in body):
            weight = _weigh([body["states"], body.get("sources")])
        what = flight.index, trace, flight.draws, skipped, before, after
        entries.append(Entry(*what, asked, time.perf_counter(), flight.turns, flight.digests))
        self.failure = None
        while weight and len(entries) > 2 and weight * len(entries) > _STATE_BYTES:
            entries.popleft()

    def note_failure(self, iteration: int, before: Checkpoint | None, error: OperatorError) -> None:
        self.failure = Failure(iteration, before, str(error), error.operator, error.source)


def _weigh(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_weigh, value.values()))
    if isinstance(value, list):
        # A long list is judged by its start.
        return sum(map(_weigh, value[:64])) * -(-len(value) // 64)
    return 32 + (len(value) if isinstance(value, str) else 0)


def take_digests(flight: Flight) -> None:
    """Of each sample of each packed output. Those on a device are copied to the host for it."""
    flight.digests = []
    for slot in flight.runtime.plan.outputs:
        arrays = host_arrays(flight, slot, flight.values[slot])
        samples = (array.reshape(-1).view(np.uint8) for array in arrays)
        flight.digests.append([hashlib.sha256(each).hexdigest()[:16] for each in samples])
