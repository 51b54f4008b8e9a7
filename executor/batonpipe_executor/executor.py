"""Keeps iterations in flight, and delivers them in order."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence

from . import skipping
from .checkpoint import freeze, writable
from .delivery import Presenter, deliver
from .device import Device
from .errors import OperatorError
from .flight import Flight, Runtime
from .gpu import Gpu
from .handover import Crew
from .intake import Pull
from .iteration import IterationData
from .place import Place, PlaceKeeper
from .plan import Plan
from .recorder import Recorder
from .settings import Settings
from .skipping import NothingLeftError, SkippedSample
from .state import State
from .transcript import dump_after, file_name
from .workspace import HostSpace


class Executor(PlaceKeeper):
    """Runs one plan. `present` turns an iteration's outputs into what the user sees."""

    def __init__(
        self,
        plan: Plan,
        state: State,
        settings: Settings,
        device: Device | None,
        present: Presenter,
        crew: Crew | None = None,
    ) -> None:
        gpu = Gpu(device, settings) if device else None
        super().__init__(Runtime(plan, state, settings, HostSpace(settings.threads), gpu, crew))
        self.present = present
        self.recorder, self.file_name = Recorder(settings.record_iterations), file_name()
        self.watch: Callable[[Flight, Sequence[int]], None] | None = None
        """Each flight's `watch`."""
        self.surveyor: Callable[[Flight], None] | None = None
        """It sees each finished flight with its bad samples, before any stand-in is looked for."""
        self.keeps_steps = False
        """Whether the consumer counts on a batch for every step, even if it runs alone."""
        self._drops_in_a_row = 0

    def explain(self) -> str:
        return self.plan.explain(self.runtime.gpu)

    def next(self) -> IterationData | None:
        """Take one step. The result is None if its batch was wholly bad, and has been dropped.

        Where a source ends the epoch, it raises `StopIteration`. After a failure, the same
        iteration is tried again.
        """
        try:
            return self._exclusively(self._next)
        except OperatorError as error:
            self.recorder.note_failure(self.place.iteration, self.place.checkpoint, error)
            dump_after(error, self.runtime, self.recorder, self.file_name)
            raise

    def _next(self) -> IterationData | None:
        asked = time.perf_counter()
        if not self.recorder.entries:
            self.state.find_process()
        try:
            self._recover()
            self._top_up(self.place.iteration, is_due=True)
            flight = self._finish_oldest()
            bad = flight.skipped()
            count = self._count(bad)
            if not flight.rows:
                if (stand_in := self._find_stand_in(flight)) is None:
                    self.pass_over(flight.pull, count, [sample for sample, _ in bad])
                    return None
                flight = stand_in
            elif self._settings.on_error != "raise":
                self._intake.spare = flight.pull
        except OperatorError:
            self._intake.forget_fed()
            self._derailed |= bool(self._air.flights) and self._intake.is_fed
            raise
        self._drops_in_a_row = 0
        if flight.checkpoint is not None:
            writable(flight.checkpoint).update({"skipped": count} if count else {})
            freeze(flight.checkpoint)
        shown = flight.checkpoint if self._settings.checkpointing else None
        skipped = (*self.place.unreported, *(sample for sample, _ in bad))
        iteration = deliver(flight, self.present, shown, skipped)
        self._air.land()
        if not self.state.sources:  # As in DALI, those are asked only when a run begins.
            self._top_up(flight.index + 1)
        for sample in skipped[len(self.place.unreported) :]:
            skipping.log(sample)
        mark = flight.pull.after if flight.pull else None
        cursors = {key: draw.then for key, draw in flight.drawn.items()}
        self.recorder.note(flight, iteration.trace, skipped, self.place.checkpoint, asked)
        place = Place(flight.index + 1, cursors, flight.checkpoint, mark, count)
        # Python takes interrupts at calls and loops. There are none from here to the user's code,
        # so a batch never counts as delivered without arriving.
        self.place, self._derailed = place, False
        return iteration

    def _finish_oldest(self) -> Flight:
        """Wait for the oldest iteration in flight. It has no rows if all its samples are bad."""
        self._check_open()
        if not self._air.flights:
            raise StopIteration
        flight = self._air.flights[0]
        self._air.wait()
        self._check_open()
        self._derailed = True
        try:
            self._air.collect()
        except NothingLeftError:
            pass
        finally:
            self._check_open()
        if self.surveyor:
            self.surveyor(flight)
        return flight

    def _find_stand_in(self, bad: Flight) -> Flight | None:
        """A finished iteration to deliver in place of a wholly bad one, or None to drop that.

        Ranks must take equal steps, so only a pipeline that runs alone can drop a batch. Even that
        looks for a good sample in its dataset, since a graph that fails on all of them must raise.
        """
        last, pull = next(iter(bad.failures.values())), bad.pull
        may_drop = self.state.topology.is_alone and not self.keeps_steps
        drops = may_drop and self._settings.on_error == "skip"
        candidates: Iterable[Pull | None] = ()
        if pull is None:
            candidates = itertools.repeat(None)
        elif self.state.datasets and pull.good_rows:
            candidates = (pull.with_sample_of(pull, row) for row in itertools.cycle(pull.good_rows))
        elif not drops:
            candidates = self._intake.stand_ins(bad.index, self.state.streams)

        tried = 0
        for candidate in itertools.islice(candidates, skipping.PATIENCE):
            self._recover()
            self._launch(bad.index, candidate, stand_in=tried)
            if (flight := self._finish_oldest()).rows:
                return None if drops else flight
            tried += 1

        if may_drop and tried < skipping.PATIENCE and self._drops_in_a_row < skipping.PATIENCE:
            self._drops_in_a_row += 1
            return None
        tried, self._drops_in_a_row = tried or self._drops_in_a_row, 0
        if not tried:
            why = "A whole batch was bad, and the source has no other sample to take its place."
            raise skipping.give_up(f"{why} Repair the data, or make the source indexed.", last)
        why = f"A whole batch was bad, and so were the {tried} tried in its place."
        raise skipping.give_up(f"{why} Check the graph and the dataset.", last)

    def _count(self, bad: list[tuple[SkippedSample, OperatorError]]) -> int:
        count = self.place.skipped + len(bad)
        if bad:
            skipping.check_limit(count, self._settings.max_skipped, bad[-1][1])
        return count

    def pass_over(self, pull: Pull | None, count: int, samples: list[SkippedSample]) -> None:
        """Drop a wholly bad iteration. The next one that is delivered lists its samples."""
        self._recover()
        index, unreported = self.place.iteration, (*self.place.unreported, *samples)
        self._derailed = True
        Flight(self.runtime, index, None, pull).advance_cursors()
        self._stand_at(index + 1, pull.after if pull else None, count, unreported)
        for sample in samples:
            skipping.log(sample)

    def _top_up(self, first: int, is_due: bool = False) -> None:
        """Fill the queue of iterations in flight, which begins with the one numbered `first`."""
        settings, flights = self._settings, self._air.flights
        depth = settings.depth + (self.runtime.crew.size if self.runtime.crew else 0)
        while len(flights) < (depth if settings.threads else 1):
            index, pull = first + len(flights), None
            if self.state.sources:
                pull = self._intake.get(index, self.state.streams, is_due and not flights)
                if pull is None or pull.size is None:
                    return
            self._launch(index, pull)

    def _launch(self, index: int, pull: Pull | None, stand_in: int | None = None) -> None:
        was_derailed, self._derailed = self._derailed, True
        checkpoint = None
        if self._settings.keeps_checkpoints:
            checkpoint = self.state.blank_checkpoint(index + 1, pull.after if pull else None)
        flight = Flight(self.runtime, index, checkpoint, pull, stand_in)
        flight.watch = self.watch
        self._air.launch(flight)
        # A stand-in is of use only to the call that knows whom it stands in for.
        self._derailed = was_derailed or stand_in is not None
