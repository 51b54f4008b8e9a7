"""Keeps iterations in flight, and delivers them in order."""

import time
from collections.abc import Callable, Sequence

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

    def explain(self) -> str:
        return self.plan.explain(self.runtime.gpu)

    def next(self) -> IterationData:
        """The next iteration, or `StopIteration` where a source ends the epoch.

        After a failure, the same iteration is tried again.
        """
        try:
            return self._exclusively(self._next)
        except OperatorError as error:
            self.recorder.note_failure(self.place.iteration, self.place.checkpoint, error)
            dump_after(error, self.runtime, self.recorder, self.file_name)
            raise

    def _next(self) -> IterationData:
        asked = time.perf_counter()
        try:
            flight, bad = self._finish_next()
            count = self._count(bad)
        except OperatorError:
            self._intake.forget_fed()
            self._derailed |= bool(self._air.flights) and self._intake.is_fed
            raise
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

    def _finish_next(self) -> tuple[Flight, list[tuple[SkippedSample, OperatorError]]]:
        """The next flight that has a good sample, and the bad samples that it has to list."""
        bad: list[tuple[SkippedSample, OperatorError]] = []
        stand_in = None
        for attempt in range(skipping.PATIENCE + 1):
            self._recover()
            self._top_up(self.place.iteration, stand_in, is_due=True)
            self._check_open()
            if not self._air.flights:
                raise StopIteration
            flight = self._air.flights[0]
            # A stand-in is of use only to this call, which knows whom it stands in for.
            self._derailed = stand_in is not None
            self._air.wait()
            self._check_open()
            self._derailed = True
            try:
                self._air.collect()
            except NothingLeftError:
                if self.surveyor:
                    self.surveyor(flight)
                bad, last = bad + flight.skipped(), next(iter(flight.failures.values()))
                count = self._count(bad)
                if flight.pull is None or (self.state.datasets and flight.pull.good_rows):
                    stand_in = attempt
                else:
                    self.pass_over(flight.pull, count, [sample for sample, _ in bad])
                    bad = []
                continue
            finally:
                self._check_open()
            if self.surveyor:
                self.surveyor(flight)
            return flight, bad + flight.skipped()
        why = f"A whole batch was bad, and so were the {skipping.PATIENCE} tried in its place."
        raise skipping.give_up(
            f"{why} Check the graph and the dataset.", bad[-1][1] if bad else last
        )

    def _count(self, bad: list[tuple[SkippedSample, OperatorError]]) -> int:
        count = self.place.skipped + len(bad)
        if bad:
            skipping.check_limit(count, self._settings.max_skipped, bad[-1][1])
        return count

    def pass_over(self, pull: Pull, count: int, samples: list[SkippedSample]) -> None:
        """Drop a wholly bad iteration: a source has no other samples to offer in its place."""
        self._recover()
        index, unreported = self.place.iteration, (*self.place.unreported, *samples)
        self._derailed = True
        Flight(self.runtime, index, None, pull).advance_cursors()
        self._stand_at(index + 1, pull.after, count, unreported)
        for sample in samples:
            skipping.log(sample)

    def _top_up(self, first: int, stand_in: int | None = None, is_due: bool = False) -> None:
        """Fill the queue of iterations in flight, which begins with the one numbered `first`."""
        settings, flights = self._settings, self._air.flights
        depth = settings.depth + (self.runtime.crew.size if self.runtime.crew else 0)
        while len(flights) < (depth if settings.threads and stand_in is None else 1):
            index, pull = first + len(flights), None
            if self.state.sources:
                pull = self._intake.get(index, self.state.streams, is_due and not flights)
                if pull is None or pull.size is None:
                    return
            was_derailed, self._derailed = self._derailed, True
            checkpoint = None
            if settings.keeps_checkpoints:
                checkpoint = self.state.blank_checkpoint(index + 1, pull.after if pull else None)
            flight = Flight(self.runtime, index, checkpoint, pull, stand_in)
            flight.watch = self.watch
            self._air.launch(flight)
            self._derailed = was_derailed or stand_in is not None
