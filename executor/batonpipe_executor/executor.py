"""Keeps iterations in flight, delivers them in order, and moves the pipeline to a checkpoint."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .checkpoint import Checkpoint, freeze
from .cursors import Draw
from .device import Device
from .flight import Flight, Runtime
from .graph import Graph
from .iteration import IterationData
from .memory import Buffer, PackedBatch
from .operator import Dataset
from .plan import Plan
from .scheduler import InlineScheduler, Scheduler, ThreadScheduler
from .stages import fly
from .state import State
from .trace import Trace
from .workspace import Gpu, HostSpace

T = TypeVar("T")


class Place(NamedTuple):
    """Where the consumer stands: the next iteration, its epoch, and the checkpoint before it."""

    iteration: int
    epoch: int
    checkpoint: Checkpoint | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    batch_size: int
    threads: int
    depth: int
    seed: int
    seed_is_given: bool
    checkpointing: bool
    optimize: bool


@dataclass(frozen=True)
class Output:
    """A finished output. `device` is None on the host, and `name` gives a sample's name."""

    buffer: Buffer
    layout: str
    device: Device | None
    name: Callable[[int], str]


class Executor:
    """Runs one graph. `present` turns an iteration's outputs into what the user sees."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        device: Device | None,
        present: Callable[[list[Output]], tuple[Any, ...]],
    ) -> None:
        self._settings = settings
        self._present = present
        self.plan = Plan(graph, device is not None, settings.optimize)
        self.state = State(graph, settings.batch_size, settings.seed, settings.seed_is_given)
        gpu = Gpu(device) if device else None
        host = HostSpace()
        self._pools = [host.pool, gpu.memory, gpu.pinned] if gpu else [host.pool]
        self._runtime = Runtime(
            self.plan, self.state, settings.batch_size, settings.threads, host, gpu
        )
        self._flights: deque[Flight] = deque()
        self._busy = False
        self._process = os.getpid()
        self._closed = False
        threads = settings.threads
        self._scheduler: Scheduler = ThreadScheduler(threads) if threads else InlineScheduler()
        weakref.finalize(self, _abandon, self._scheduler, gpu, self._flights).atexit = False
        self._derailed = False
        """Whether the state and the flights may be out of step with `place`."""
        self._stand_at(0)

    def _stand_at(self, index: int) -> None:
        """Declare the state, with nothing in flight, to be that before this iteration."""
        checkpoint = self.state.capture(index) if self._settings.checkpointing else None
        self.place = Place(index, self.state.cursors[self.state.leader].epoch, checkpoint)
        self._derailed = False

    def next(self) -> IterationData:
        """The next iteration. After a failure, the same iteration is tried again."""
        return self._exclusively(self._next)

    def _next(self) -> IterationData:
        if self._derailed:
            self._rewind()
        self._scheduler.start()
        self._derailed = True
        self._top_up(self.place.iteration)
        self._derailed = False
        self._scheduler.wait()
        self._check_open()
        self._derailed = True
        self._scheduler.collect()
        self._check_open()
        iteration = self._deliver(self._flights[0])
        flight = self._flights.popleft()
        for pool in self._pools:
            pool.tick()
        self._top_up(flight.index + 1)
        place = Place(flight.index + 1, flight.draw.next_epoch, iteration.checkpoint)
        # Python takes interrupts at calls and loops. There are none from here to the user's code,
        # so a batch never counts as delivered without arriving.
        self.place, self._derailed = place, False
        return iteration

    def restore(self, checkpoint: Checkpoint) -> None:
        """Continue from the checkpoint. If it is refused, the pipeline goes on as it would have."""

        def move() -> None:
            self.state.check(checkpoint)
            self._load(checkpoint)

        self._exclusively(move)

    def seek(self, epoch: int, step: int) -> None:
        def move() -> None:
            index = self.state.locate(epoch, step)
            self._discard_flights()
            self.state.jump(index)
            self._stand_at(index)

        self._exclusively(move)

    def rest(self) -> None:
        """Join the threads, keeping their work. The next iteration starts them again."""
        self._scheduler.stop()
        self._scheduler.join()

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self._closed = True
        self.rest()
        self._discard_flights()
        for pool in self._pools:
            pool.clear()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("This pipeline is closed. Create another from its checkpoint().")

    def _exclusively(self, action: Callable[[], T]) -> T:
        self._check_open()
        if os.getpid() != self._process:
            raise RuntimeError(
                "This pipeline was built before the process forked, and its threads stayed in "
                "the parent. Create the pipeline in the process that uses it."
            )
        # A flag, not a lock: taking or releasing a lock is a call, where an interrupt could land.
        # For the same reason no other thread can run between this test and the assignment.
        if self._busy:
            raise RuntimeError("This pipeline is in use by another thread. Use one at a time.")
        self._busy = True
        try:
            return action()
        finally:
            self._busy = False

    def _top_up(self, first: int) -> None:
        """Fill the queue of iterations in flight, which begins with the one numbered `first`."""
        settings = self._settings
        while len(self._flights) < settings.depth:
            index = first + len(self._flights)
            checkpoint = self.state.blank_checkpoint(index + 1) if settings.checkpointing else None
            self._flights.append(Flight(self._runtime, index, checkpoint))
            self._scheduler.submit(fly(self._flights[-1]))

    def _deliver(self, flight: Flight) -> IterationData:
        graph, datasets = self.plan.graph, self.state.datasets
        if flight.ready is not None:
            flight.ready.synchronize()
        outputs = []
        for port, slot in zip(graph.outputs, self.plan.outputs, strict=True):
            batch = flight.values[slot]
            assert isinstance(batch, PackedBatch)
            device = None
            if flight.device and batch.buffer.lease and self.plan.is_on_device(slot):
                device = flight.device.device
                batch.buffer.lease.block.delivered = True
            readers = graph.readers_of(port.node)
            origin = (datasets[readers[0]], flight.draws[readers[0]]) if readers else None
            name = partial(_sample_name, origin)
            outputs.append(Output(batch.buffer, batch.layout, device, name))
        presented = self._present(outputs)
        flight.values.clear()
        return IterationData(
            index=flight.index,
            epoch=flight.draw.epoch,
            outputs=presented,
            trace=Trace(self.plan.headings, flight.records),
            checkpoint=None if flight.checkpoint is None else freeze(flight.checkpoint),
            _draw=flight.draw,
            _source=partial(_item_source, datasets.get(self.state.leader)),
        )

    def _discard_flights(self) -> None:
        self._derailed = True
        self._scheduler.cancel()
        if self._runtime.gpu:
            self._runtime.gpu.drain()
        self._flights.clear()

    def _rewind(self) -> None:
        if self.place.checkpoint is None:
            raise RuntimeError(
                "This pipeline failed or was interrupted, and with enable_checkpointing=False it "
                "cannot go back to the last batch. Call seek() or restore(), or create another."
            )
        self._load(self.place.checkpoint)

    def _load(self, checkpoint: Checkpoint) -> None:
        self._discard_flights()
        self.state.load(checkpoint)
        self._stand_at(checkpoint.iteration)


def _item_source(dataset: Dataset | None, index: int) -> str | None:
    return None if dataset is None else dataset.source(index)


def _sample_name(origin: tuple[Dataset, Draw] | None, sample: int) -> str:
    if origin is None:
        return ""
    dataset, draw = origin
    return dataset.name(int(draw.indices[sample]))


def _abandon(scheduler: Scheduler, gpu: Gpu | None, flights: deque[Flight]) -> None:
    """Clean up after a pipeline that was dropped without `close`, outside the garbage collector."""
    scheduler.stop()
    if gpu is not None and flights:
        # The flights' buffers must outlive the work that is still queued on them.
        def drain() -> None:
            scheduler.join()
            gpu.drain()
            flights.clear()

        threading.Thread(target=drain, name="batonpipe-drain", daemon=True).start()
