"""Takes each iteration's data from the graph's Python sources, in the consumer's thread.

A source is always told the state to continue from, and goes back to it if it stands elsewhere. So
no failure or interrupt here can lose a batch or repeat one. What a source gave is kept until it has
been delivered, which lets a failed iteration run again without asking the source twice.
"""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from ..errors import CheckpointMismatchError, OperatorError, explain
from ..graph.graph import Node
from ..graph.source import FeedQueue, Source, SourceOutput, SourceRequest
from ..locks import Future, start_thread
from ..settings import Settings

_MOST_DONORS = 32
"""This says how many other batches may lend a sample to one whose own samples are all bad."""

SourcePosition: TypeAlias = dict[str, Any]
"""This is where the sources stand in a checkpoint: `epoch`, `step`, and each one's `states`."""


@dataclass(frozen=True)
class SourceBatch:
    """What all sources gave for one iteration. `size` is 0 if the epoch has ended instead."""

    epoch: int
    step: int
    size: int
    outputs: Mapping[str, SourceOutput]
    after: SourcePosition
    spans: Mapping[str, tuple[float, float]]
    """When each source was called, and when it returned."""

    @property
    def ends_epoch(self) -> bool:
        return not self.size

    @property
    def good_rows(self) -> list[int]:
        failed = {row for output in self.outputs.values() for row in output.failures}
        return [row for row in range(self.size) if row not in failed]

    def with_sample_of(self, donor: "SourceBatch", row: int) -> "SourceBatch":
        """Keep this batch's place in the run, and make one sample of the donor its only data."""
        outputs = {
            key: SourceOutput([b.with_data(b.arrays[row][None]) for b in batches or ()], state)
            for key, (batches, state, _) in donor.outputs.items()
        }
        return replace(self, outputs=outputs)


class SourcePoller:
    """Asks the sources for the iterations from the consumer's position on, in their order."""

    def __init__(
        self, nodes: Mapping[str, Node], sources: Mapping[str, Source], settings: Settings
    ) -> None:
        self._nodes = nodes
        self._sources = sources
        self._timeout = settings.timeout
        self._first_states = {key: source.first_state for key, source in sources.items()}
        self.first_position: SourcePosition = {"epoch": 0, "step": 0, "states": self._first_states}
        self._start = 0, self.first_position
        """This is the consumer's next iteration, and where the sources stand before it."""
        self._batches: dict[int, SourceBatch] = {}
        self._failures: dict[int, OperatorError] = {}
        self._calls: dict[str, Future[Any]] = {}
        """This has each source's call that has timed out and may still be running."""
        self._feed_queues = {k: each for k, each in sources.items() if isinstance(each, FeedQueue)}
        self.is_fed = bool(self._feed_queues)
        self.spare: SourceBatch | None = None
        """This is the last batch with a good sample. It is kept only if bad ones are survived."""

    def begin_at(self, iteration: int, position: SourcePosition) -> None:
        """Make this the next iteration's position, and let go of all that does not follow it."""
        before = self._batches.get(iteration - 1)
        follows = before is not None and before.after is position
        if follows or (self._start[0] == iteration and self._start[1] is position):
            kept = {index: batch for index, batch in self._batches.items() if index >= iteration}
            self._start, self._batches = (iteration, position), kept
            for key, queue in self._feed_queues.items():
                queue.release(position["states"][key])
        else:
            for key, queue in self._feed_queues.items():
                queue.rebase(position["states"][key])
            self._start, self._batches, self._failures = (iteration, position), {}, {}

    def get(self, iteration: int, seeds: Mapping[str, int], is_due: bool) -> SourceBatch | None:
        """Return this iteration's data. All iterations before it must have been asked for.

        Until the iteration is due, missing data and errors give None. An error is raised later.
        """
        if iteration not in self._batches and iteration not in self._failures:
            first, position = self._start
            before = position if iteration == first else self._batches[iteration - 1].after
            try:
                if self._has_been_fed(iteration, before, is_due):
                    self._batches[iteration] = self._ask_sources(iteration, before, seeds)
            except OperatorError as error:
                self._failures[iteration] = error
        if is_due and iteration in self._failures:
            raise self._failures.pop(iteration)
        return self._batches.get(iteration)

    def _has_been_fed(self, iteration: int, before: SourcePosition, is_due: bool) -> bool:
        for key, queue in self._feed_queues.items():
            if not queue.has(before["states"][key], is_due, self._timeout):
                if not is_due:
                    return False
                if queue.is_closed:
                    raise RuntimeError("This pipeline is closed, so nothing more can be fed.")
                raise RuntimeError(
                    f"{self._nodes[key]} has no data for iteration {iteration}. "
                    "Call feed_input() before each run(), or give it a source."
                )
        return True

    def _ask_sources(
        self, iteration: int, before: SourcePosition, seeds: Mapping[str, int]
    ) -> SourceBatch:
        epoch, step, states = before["epoch"], before["step"], before["states"]
        outputs, spans = {}, {}
        for key, source in self._sources.items():
            call = partial(source.pull, SourceRequest(epoch, step, seeds[key]), states[key])
            try:
                start = time.perf_counter()
                outputs[key] = self._within_timeout(key, call)
                spans[key] = start, time.perf_counter()
            except Exception as error:
                sample = source.sample
                where = "in" if sample is None else f"on sample {sample} of"
                message = f"{self._nodes[key]} failed {where} iteration {iteration}: "
                raise OperatorError(message + explain(error), key, iteration, sample) from error
        sizes = {key: output.size for key, output in outputs.items()}
        size, new_states = min(sizes.values()), {key: each.state for key, each in outputs.items()}
        if not size:
            # What was fed for a batch that the end of the epoch has cancelled stays for the next.
            new_states |= {key: states[key] for key in self._feed_queues}
            after = {"epoch": epoch + 1, "step": 0, "states": new_states}
        elif size == max(sizes.values()):
            after = {"epoch": epoch, "step": step + 1, "states": new_states}
        else:
            counts = ", ".join(f"{self._nodes[key]} {count}" for key, count in sizes.items())
            message = f"The sources disagree on the size of batch {iteration}: {counts}."
            raise OperatorError(f"{message} Give each as many samples.", [*sizes][-1], iteration)
        return SourceBatch(epoch, step, size, outputs, after, spans)

    def _within_timeout(self, key: str, call: Callable[[], Any]) -> Any:
        """Make the call. With a timeout it gets a thread of its own, which can be left behind."""
        timeout = self._timeout
        if timeout is None:
            return call()

        def finish() -> None:
            if key in self._calls and not self._calls[key].wait(timeout):
                raise TimeoutError(
                    f"it has not returned within timeout={timeout:g} seconds. "
                    "Run again to keep waiting, or raise the timeout."
                )

        finish()
        future: Future[Any] = Future()
        name = "batonpipe-source"
        thread = threading.Thread(target=future.run, args=[call], name=name, daemon=True)
        try:
            self._calls[key] = future
            start_thread(thread)
        except BaseException:
            future.cancel()  # The next call waits for this one only if it has begun.
            raise
        finish()
        thread.join()
        return self._calls.pop(key).result()

    def forget_fed(self) -> None:
        """Drop what was fed for a failed iteration, so that one bad request blocks no others."""
        self._batches, self._failures = {}, {}
        for queue in self._feed_queues.values():
            queue.drop()

    def substitutes(self, iteration: int, seeds: Mapping[str, int]) -> Iterator[SourceBatch]:
        """Yield candidates to take the place of this wholly bad batch, each of one other sample."""
        own, donors = self._batches[iteration], []
        for donor in itertools.islice(self._neighbours(iteration, seeds), _MOST_DONORS):
            donors.append(donor)
            yield from (own.with_sample_of(donor, row) for row in donor.good_rows[:1])
        for donor in donors:
            yield from (own.with_sample_of(donor, row) for row in donor.good_rows[1:])

    def _neighbours(self, iteration: int, seeds: Mapping[str, int]) -> Iterator[SourceBatch]:
        """Yield other batches of the epoch, those first that a restored run would find as well."""
        own = self._batches[iteration]
        if all(source.is_indexed for source in self._sources.values()):
            for distance, sign in itertools.product(range(1, _MOST_DONORS), (-1, 1)):
                if (step := own.step + sign * distance) >= 0:
                    with contextlib.suppress(OperatorError):
                        yield self._ask_sources(iteration, own.after | {"step": step}, seeds)
            return
        for later in range(iteration + 1, iteration + _MOST_DONORS):
            batch = self.get(later, seeds, is_due=False)
            if batch is None or batch.ends_epoch:
                break
            yield batch
        if self.spare is not None:
            yield self.spare

    def seek(self, wanted: SourcePosition, strict: bool) -> tuple[SourcePosition, list[str]]:
        """Take the sources to a checkpoint's position. Return where they got and how it differs."""
        states, notes = {}, []
        for key, source in self._sources.items():
            first = self._first_states[key]
            state = wanted["states"].get(key, first)
            try:
                if state["form"] != first["form"]:
                    raise ValueError(f"its source was {state['form']}, and is {first['form']} now.")
                self._within_timeout(key, lambda: None)  # This waits for a call that timed out.
                states[key] = source.seek(state, strict)
                if states[key] != state:
                    notes.append(f'"{key}" gave other items than before; it continues after them')
            except Exception as error:
                problem = f"{self._nodes[key]} cannot continue from this checkpoint"
                if strict:
                    raise CheckpointMismatchError(f"{problem}: {explain(error)}") from error
                states[key] = first
                notes.append(f"{problem}, and starts over")
        self.spare = self._batch_before(wanted)
        return wanted | {"states": states}, notes

    def _batch_before(self, position: SourcePosition) -> SourceBatch | None:
        """Return the batch that led to this position, if all sources came across it on the way."""
        outputs = {key: SourceOutput(each.last_batches, {}) for key, each in self._sources.items()}
        sizes = {output.size for output in outputs.values()}
        if len(sizes) > 1 or 0 in sizes:
            return None
        return SourceBatch(position["epoch"], position["step"], sizes.pop(), outputs, position, {})
