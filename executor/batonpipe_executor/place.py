"""Keeps the consumer's place through failures, restores and seeks, until the pipeline closes."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from . import restoring
from .airspace import Airspace, OverdueError
from .checkpoint import Checkpoint, contents, freeze, writable
from .cursors import Mode
from .errors import CheckpointError
from .flight import Runtime
from .intake import Intake, Mark
from .skipping import SkippedSample

T = TypeVar("T")


class Place(NamedTuple):
    """Where the consumer stands: before this iteration, with each cursor at (epoch, offset)."""

    iteration: int
    cursors: Mapping[str, tuple[int, int]]
    checkpoint: Checkpoint | None
    mark: Mark | None
    skipped: int
    """The bad samples of the run so far."""
    unreported: tuple[SkippedSample, ...] = ()
    """Those of them whose whole batch was dropped. The next iteration lists them."""


class PlaceKeeper:
    """The part of `Executor` that runs nothing."""

    place: Place

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self._settings = runtime, runtime.settings
        self.plan, self.state = runtime.plan, runtime.state
        self._intake = Intake(self.state.nodes, self.state.sources, self._settings)
        self._air = Airspace(runtime)
        self._busy = False
        self._process = os.getpid()
        self._closed = self._has_closed = False
        self._derailed = False
        """Whether the state and the flights may be out of step with `place`."""
        self._stand_at(0, self._intake.first_mark if self.state.sources else None, 0)

    @property
    def epoch(self) -> int:
        return self.place.cursors[self.state.leader][0]

    @property
    def loop_epoch(self) -> int:
        """The number of the `for` loop that takes the next batch, which all ranks agree on."""
        leader = self.state.leader
        return self.state.cursors[leader].loop_epoch(*self.place.cursors[leader])

    # Moving

    def restore(self, checkpoint: Checkpoint, strict: bool = True) -> list[str]:
        """Continue from the checkpoint, and return what could not be carried over.

        If it is refused, the pipeline goes on as it would have.
        """

        def move() -> list[str]:
            mark = self.place.mark
            if mark is not None:
                self._intake.begin_at(self.place.iteration, mark)
            self.state.find_process()
            body, notes = restoring.adapt(self.state, contents(checkpoint), strict)
            # Where the sources need not move, what they have already given stays good.
            if mark and (mark != body["sources"] or self.state.streams != body["seeds"]):
                mark, more = self._intake.seek(body["sources"], strict)
                notes += more
            self._discard_flights()
            self.state.load(body)
            self.state.cursors[self.state.leader].lead = 0
            self._stand_at(checkpoint.iteration, mark, body.get("skipped", 0))
            return notes

        return self._exclusively(move)

    def seek(self, epoch: int, step: int) -> None:
        """Go to where a run from the start stands before this step of this epoch."""
        if self.state.sources:  # The lengths of their epochs are unknown, so the index runs on.
            return self.jump(self.place.iteration, epoch, step)
        cursor, size = self.state.cursors[self.state.leader], self.state.batch_size
        first = cursor.first_iteration(epoch, size)
        if step >= (steps := cursor.first_iteration(epoch + 1, size) - first):
            raise ValueError(f"Epoch {epoch} has no step {step}: it has {steps}, counted from 0.")
        return self.jump(first + step, epoch, step)

    def jump(self, iteration: int, epoch: int | None = None, step: int = 0) -> None:
        """Go to where a run from the start stands before this iteration, in this epoch if given."""

        def move() -> None:
            if node := self.state.obstacle_to_seeking():
                raise CheckpointError(
                    f"{node} is stateful, so its state at another step is unknown. "
                    "Restore a checkpoint instead of seeking."
                )
            mark = self.place.mark
            self._discard_flights()
            for cursor in self.state.cursors.values():
                cursor.jump(iteration, self.state.batch_size)
            if epoch is not None:
                self.state.cursors[self.state.leader].align_loops(epoch, self.state.batch_size)
                mark = mark and mark | {"epoch": epoch, "step": step}
            self._stand_at(iteration, mark, self.place.skipped)

        self._exclusively(move)

    def skip(self, steps: int) -> None:
        """Pass over batches without computing them. Only cursors follow."""

        def move() -> None:
            place = self.place
            self._discard_flights()
            for key, cursor in self.state.cursors.items():
                cursor.epoch, cursor.offset = place.cursors[key]
                cursor.skip(steps, self.state.batch_size)
            self._stand_at(place.iteration + steps, None, place.skipped, place.unreported)

        self._exclusively(move)

    def reset(self) -> bool:
        """Begin the next epoch if a source has ended this one, and say whether it had."""

        def move() -> bool:
            self._recover()
            place = self.place
            pull = self._intake.get(place.iteration, self.state.streams, is_due=False)
            if pull is None or pull.size is not None:
                return False
            self._derailed = True
            self._stand_at(place.iteration, pull.after, place.skipped, place.unreported)
            return True

        return bool(self.state.sources) and self._exclusively(move)

    def require_modes(self, keys: Collection[str], modes: frozenset[Mode]) -> None:
        """Switch these modes on in these readers' cursors, for good."""

        def change() -> None:
            for key in keys:
                self.state.cursors[key].require(modes)

        if any(modes - self.state.cursors[key].required_modes for key in keys):
            self._change_cursors(change, self.place.mark)

    def begin_epoch(self, keys: Collection[str], epoch: int) -> None:
        """Put these cursors at the start of this epoch, and leave all other state as it is."""

        def change() -> None:
            for cursor in map(self.state.cursors.__getitem__, keys):
                cursor.epoch, cursor.offset, cursor.lead = epoch, 0, 0

        mark = self.place.mark
        if mark is not None and not mark["step"]:
            mark = mark | {"epoch": epoch}
        self._change_cursors(change, mark)

    def _change_cursors(self, change: Callable[[], None], mark: Mark | None) -> None:
        def move() -> None:
            place = self.place
            if place.checkpoint is None and not self.state.keepers and not self._derailed:
                self._discard_flights()  # The cursors are all that has run ahead.
                for key, cursor in self.state.cursors.items():
                    cursor.epoch, cursor.offset = place.cursors[key]
            else:
                self._derailed |= bool(self._air.flights)
                self._recover()
            change()
            self._stand_at(place.iteration, mark, place.skipped, place.unreported)

        self._exclusively(move)

    def lend_state(self, borrower: Callable[[], T]) -> T:
        """Let another executor move the state about. The next iteration goes back to `place`."""

        def lend() -> T:
            self._discard_flights()
            return borrower()

        return self._exclusively(lend)

    def _stand_at(
        self, index: int, mark: Mark | None, skipped: int, unreported: tuple[Any, ...] = ()
    ) -> None:
        """Declare the state, with nothing in flight, to be that before this iteration."""
        checkpoint = None
        if mark is not None:
            self.state.follow_sources(mark["epoch"], mark["step"])
        if self._settings.keeps_checkpoints:
            checkpoint = self.state.capture(index, mark)
            writable(checkpoint).update({"skipped": skipped} if skipped else {})
            freeze(checkpoint)
        cursors = {key: (cursor.epoch, cursor.offset) for key, cursor in self.state.cursors.items()}
        place = Place(index, cursors, checkpoint, mark, skipped, unreported)
        if mark is not None:
            self._intake.begin_at(index, mark)
        self.place, self._derailed = place, False

    def _discard_flights(self) -> None:
        self._derailed = True
        self._air.discard()

    def _recover(self) -> None:
        """Go back to `place` if the state may have left it."""
        if self.place.mark is not None:
            self._intake.begin_at(self.place.iteration, self.place.mark)
        if not self._derailed:
            return
        if self.place.checkpoint is None:
            raise RuntimeError(
                "This pipeline failed or was interrupted, and with enable_checkpointing=False it "
                "cannot go back to the last batch. Call seek() or restore(), or create another."
            )
        self._discard_flights()
        self.state.load(contents(self.place.checkpoint))
        self._derailed = False

    # Lifetime

    def rest(self) -> None:
        """Join the threads, keeping their work. The next iteration starts them again."""
        if os.getpid() == self._process:
            self._air.rest()

    def give_state_back(self) -> None:
        """Close all but the state, which another executor has lent."""
        self._air.close()

    def halt(self) -> None:
        """Begin to close, without waiting for the threads."""
        if os.getpid() == self._process:
            self._closed = True
            self._air.halt()
            self.state.close()
            if self.runtime.crew:
                self.runtime.crew.close()

    def close(self) -> None:
        if os.getpid() == self._process and not self._has_closed:
            self.halt()
            self._has_closed = True
            self._air.close()

    def check_usable(self) -> None:
        self._check_open()
        if os.getpid() != self._process:
            raise RuntimeError(
                "This pipeline was built before the process forked, and its threads stayed in "
                "the parent. Create the pipeline in the process that uses it."
            )

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("This pipeline is closed. Create another from its checkpoint().")

    def _exclusively(self, action: Callable[[], T]) -> T:
        self.check_usable()
        # A flag, not a lock: taking or releasing a lock is a call, where an interrupt could land.
        # For the same reason no other thread can run between this test and the assignment.
        if self._busy:
            raise RuntimeError("This pipeline is in use by another thread. Use one at a time.")
        self._busy = True
        try:
            return action()
        except OverdueError as overdue:
            raise overdue.error from overdue.error.__cause__
        finally:
            self._busy = False
