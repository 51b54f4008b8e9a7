"""The shortcut that reads the sizes of a batch's ordinary JPEGs in one call."""

import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Batch, read_only
from batonpipe_executor.lazy import LazyList, TableBatch
from batonpipe_executor.planner.stages import Shortcut, ShortcutContext, ShortcutResult, Step

from ..codecs.plain import Sources
from ..kernels.convert import saturate
from ..types import ANY_DATA, GRAY


def peek_together(chain: Sequence[Step]) -> "PeekTogether | None":
    return None if chain[0].node.constants.get("image_type") is ANY_DATA else PeekTogether(chain[0])


class PeekTogether(Shortcut):
    name = "peek-together"

    def __init__(self, step: Step) -> None:
        self.steps: Sequence[Step] = [step]
        known, given = step.node.operator.arguments, step.node.constants
        self._arguments = {name: given.get(name, each.default) for name, each in known.items()}
        self._arguments |= {"cache_size": 0, "cache_policy": "score", "min_size": None}

    def __call__(self, context: ShortcutContext) -> Generator[Any, None, ShortcutResult | None]:
        yield from ()
        (step,), start, size = self.steps, time.perf_counter(), context.size
        record, dtype = context.record(step), self._arguments["dtype"]
        sources = Sources.open(context.value(step.inputs[0]), self._arguments, record)
        if sources is None:
            return None
        found = np.full((size, 3), 1 if self._arguments["image_type"] is GRAY else 3)
        found[:, :2] = sources.sizes
        table, rest = read_only(saturate(found, dtype)), np.flatnonzero(found[:, 0] == 0).tolist()
        shapes, (slot,) = [(3,)] * size, step.outputs
        batch = (
            TableBatch(LazyList(size, table.__getitem__), shapes, dtype) if rest else Batch(table)
        )
        record.add_span(start)
        return ShortcutResult(rest, {slot: list(shapes)}, {slot: dtype}, {slot: batch})
