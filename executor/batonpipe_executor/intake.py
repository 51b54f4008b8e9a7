"""Takes each iteration's data from the graph's Python sources, in the consumer's thread.

A source is always told the state to continue from, and goes back to it if it stands elsewhere. So
no failure or interrupt here can lose a batch or repeat one. What was pulled is kept until it has
been delivered, which lets a failed iteration run again without asking the source twice.
"""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from .errors import CheckpointMismatchError, OperatorError, explain
from .graph import Node
from .locks import Future, start_thread
from .settings import Settings
from .source import Inbox, Pulled, Request, Source

_MOST_DONORS = 32

Mark: TypeAlias = dict[str, Any]
"""Where the sources stand, as checkpoints store it: `epoch`, `step`, and `states` by key."""


@dataclass(frozen=True)
class Pull:
    """What all sources gave for one iteration. `size` is None if the epoch has ended instead."""

    epoch: int
    step: int
    size: int | None
    results: Mapping[str, Pulled]
    after: Mark
    spans: Mapping[str, tuple[float, float]]
    """When each source was called, and when it returned."""

    @property
    def good_rows(self) -> list[int]:
        failed = {row for result in self.results.values() for row in result.failures}
        return [row for row in range(self.size or 0) if row not in failed]

    def with_sample_of(self, donor: "Pull", row: int) -> "Pull":
        """This iteration's place in the run, with one sample of the donor as its only data."""
        results = {
            key: Pulled([each.with_data(each.arrays[row][None]) for each in batches or ()], state)
            for key, (batches, state, _) in donor.results.items()
        }
        return replace(self, results=results)


class _Start(NamedTuple):
    iteration: int
    mark: Mark


class Intake:
    def __init__(
        self, nodes: Mapping[str, Node], sources: Mapping[str, Source], settings: Settings
    ) -> None:
        self.sources = sources
        self._nodes = nodes
        self._settings = settings
        self._first = {key: source.first_state for key, source in sources.items()}
        self.first_mark: Mark = {"epoch": 0, "step": 0, "states": self._first}
        self._start = _Start(0, self.first_mark)
        self._pulls: dict[int, Pull] = {}
        self._failures: dict[int, OperatorError] = {}
        self._calls: dict[str, Future[Any]] = {}
        self._inboxes = {k: source for k, source in sources.items() if isinstance(source, Inbox)}
        self.is_fed = bool(self._inboxes)
        self.spare: Pull | None = None
        """The last batch that had a good sample, kept where bad samples are survived."""

    def begin_at(self, iteration: int, mark: Mark) -> None:
        """Make this the place of the next iteration, and let go of all that does not follow it."""
        start, before = self._start, self._pulls.get(iteration - 1)
        follows = before is not None and before.after is mark
        if follows or (start.iteration == iteration and start.mark is mark):
            kept = {index: pull for index, pull in self._pulls.items() if index >= iteration}
            self._start, self._pulls = _Start(iteration, mark), kept
            for key, inbox in self._inboxes.items():
                inbox.release(mark["states"][key])
        else:
            for key, inbox in self._inboxes.items():
                inbox.rebase(mark["states"][key])
            self._start, self._pulls, self._failures = _Start(iteration, mark), {}, {}

    def get(self, iteration: int, streams: Mapping[str, int], is_due: bool) -> Pull | None:
        """This iteration's data, after all before it. Until it is due, None for any obstacle."""
        if iteration not in self._pulls and iteration not in self._failures:
            try:
                if pull := self._pull(iteration, streams, is_due):
                    self._pulls[iteration] = pull
            except OperatorError as error:
                self._failures[iteration] = error
        if is_due and iteration in self._failures:
            raise self._failures.pop(iteration)
        return self._pulls.get(iteration)

    def stand_ins(self, iteration: int, streams: Mapping[str, int]) -> Iterator[Pull]:
        """Candidates to take the place of this wholly bad batch, each of one other sample."""
        own, donors = self._pulls[iteration], []
        for donor in itertools.islice(self._neighbours(iteration, streams), _MOST_DONORS):
            donors.append(donor)
            yield from (own.with_sample_of(donor, row) for row in donor.good_rows[:1])
        for donor in donors:
            yield from (own.with_sample_of(donor, row) for row in donor.good_rows[1:])

    def _neighbours(self, iteration: int, streams: Mapping[str, int]) -> Iterator[Pull]:
        """Other batches of the epoch, those first that a restored run would find as well."""
        own = self._pulls[iteration]
        if all(source.is_indexed for source in self.sources.values()):
            for distance, sign in itertools.product(range(1, _MOST_DONORS), (-1, 1)):
                if (step := own.step + sign * distance) >= 0:
                    with contextlib.suppress(OperatorError):
                        yield self._ask_sources(iteration, own.after | {"step": step}, streams)
            return
        for later in range(iteration + 1, iteration + _MOST_DONORS):
            pull = self.get(later, streams, is_due=False)
            if pull is None or pull.size is None:
                break
            yield pull
        if self.spare is not None:
            yield self.spare

    def _pull(self, iteration: int, streams: Mapping[str, int], is_due: bool) -> Pull | None:
        start = self._start
        before = start.mark if iteration == start.iteration else self._pulls[iteration - 1].after
        for key, inbox in self._inboxes.items():
            if not inbox.has(before["states"][key], is_due, self._settings.timeout):
                if not is_due:
                    return None
                if inbox.is_closed:
                    raise RuntimeError("This pipeline is closed, so nothing more can be fed.")
                raise RuntimeError(
                    f"{self._nodes[key]} has no data for iteration {iteration}. "
                    "Call feed_input() before each run(), or give it a source."
                )
        return self._ask_sources(iteration, before, streams)

    def _ask_sources(self, iteration: int, before: Mark, streams: Mapping[str, int]) -> Pull:
        epoch, step, states = before["epoch"], before["step"], before["states"]
        results, spans = {}, {}
        for key, source in self.sources.items():
            call = partial(source.pull, Request(epoch, step, streams[key]), states[key])
            try:
                began = time.perf_counter()
                results[key] = self._bounded(key, call)
                spans[key] = began, time.perf_counter()
            except Exception as error:
                sample = source.sample
                where = "in" if sample is None else f"on sample {sample} of"
                message = f"{self._nodes[key]} failed {where} iteration {iteration}: "
                raise OperatorError(message + explain(error), key, iteration, sample) from error
        after: Mark = {"epoch": epoch, "step": step + 1}
        sizes = {key: result.size for key, result in results.items()}
        if None in sizes.values():
            after = {"epoch": epoch + 1, "step": 0}
        elif len(set(sizes.values())) > 1:
            counts = ", ".join(f"{self._nodes[key]} {size}" for key, size in sizes.items())
            message = f"The sources disagree on the size of batch {iteration}: {counts}."
            raise OperatorError(f"{message} Give each as many samples.", [*sizes][-1], iteration)
        size = None if None in sizes.values() else next(iter(sizes.values()))
        # What was fed for a batch that the end of the epoch cancelled stays for the next one.
        kept = {key: states[key] for key in self._inboxes if size is None}
        after["states"] = {key: result.state for key, result in results.items()} | kept
        return Pull(epoch, step, size, results, after, spans)

    def _bounded(self, key: str, call: Callable[[], Any]) -> Any:
        """With a timeout, the call needs a thread of its own, which can be left behind."""
        timeout = self._settings.timeout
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
        thread = threading.Thread(
            target=future.run, args=[call], name="batonpipe-source", daemon=True
        )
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
        if self._inboxes:
            self._pulls, self._failures = {}, {}
            for inbox in self._inboxes.values():
                inbox.drop()

    def seek(self, wanted: Mark, strict: bool) -> tuple[Mark, list[str]]:
        """Take the sources to a checkpoint's mark. Return the mark reached, and how it differs."""
        states, notes = {}, []
        for key, source in self.sources.items():
            state = wanted["states"].get(key, self._first[key])
            try:
                if state["form"] != self._first[key]["form"]:
                    now = self._first[key]["form"]
                    raise ValueError(f"its source was {state['form']}, and is {now} now.")
                self._bounded(key, lambda: None)  # A call that timed out may still be running.
                states[key] = source.seek(state, strict)
                if states[key] != state:
                    notes.append(f'"{key}" gave other items than before; it continues after them')
            except Exception as error:
                problem = f"{self._nodes[key]} cannot continue from this checkpoint"
                if strict:
                    raise CheckpointMismatchError(f"{problem}: {explain(error)}") from error
                states[key] = self._first[key]
                notes.append(f"{problem}, and starts over")
        self.spare = self._batch_before(wanted)
        return wanted | {"states": states}, notes

    def _batch_before(self, mark: Mark) -> Pull | None:
        """The batch that led to this mark, if all sources came across it on their way there."""
        results = {
            key: Pulled(getattr(source, "last_batches", None), {})
            for key, source in self.sources.items()
        }
        sizes = {result.size for result in results.values()}
        if len(sizes) > 1 or None in sizes:
            return None
        return Pull(mark["epoch"], mark["step"], sizes.pop(), results, mark, {})
