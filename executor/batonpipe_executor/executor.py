"""Keeps iterations in flight, delivers them in order, and moves the pipeline to a checkpoint."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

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
    """A finished output. `device` is None on the host, and `source` gives a sample's file."""

    buffer: Buffer
    layout: str
    device: Device | None
    source: Callable[[int], str | None]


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
        self._busy = threading.Lock()
        self._process = os.getpid()
        self._closed = False
        threads = settings.threads
        self._scheduler: Scheduler = ThreadScheduler(threads) if threads else InlineScheduler()
        weakref.finalize(self, _abandon, self._scheduler, gpu, self._flights).atexit = False
        self._stand_at(0)

    def _stand_at(self, index: int) -> None:
        """Declare the state, with nothing in flight, to be that before this iteration."""
        self.checkpoint = self.state.capture(index) if self._settings.checkpointing else None
        self.index = index
        self.epoch = self.state.cursors[self.state.leader].epoch
        self._derailed = False

    def next(self) -> IterationData:
        """The next iteration. After a failure, the same iteration is tried again."""
        with self._exclusive():
            if self._derailed:
                self._rewind()
            self._scheduler.start()
            self._top_up()
            self._scheduler.wait()
            self._derailed = True  # Until delivery is complete, whatever interrupts it.
            self._scheduler.collect()
            iteration = self._deliver(self._flights[0])
            flight = self._flights.popleft()
            for pool in self._pools:
                pool.tick()
            self.index += 1
            self.epoch, self.checkpoint = flight.draw.next_epoch, iteration.checkpoint
            self._top_up()
            return iteration

    def restore(self, checkpoint: Checkpoint) -> None:
        """Continue from the checkpoint. If it is refused, the pipeline goes on as it would have."""
        with self._exclusive():
            self.state.check(checkpoint)
            self._discard_flights()
            self.state.load(checkpoint)
            self._stand_at(checkpoint.iteration)

    def seek(self, epoch: int, step: int) -> None:
        with self._exclusive():
            index = self.state.locate(epoch, step)
            self._discard_flights()
            self.state.jump(index)
            self._stand_at(index)

    def rest(self) -> None:
        """Join the threads, keeping their work. The next iteration starts them again."""
        self._scheduler.stop()
        self._scheduler.join()

    def close(self) -> None:
        if self._closed or os.getpid() != self._process:
            return
        self._closed = True
        self.rest()
        self._discard_flights()
        for pool in self._pools:
            pool.clear()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if self._closed:
            raise RuntimeError("This pipeline is closed. Create another from its checkpoint().")
        if os.getpid() != self._process:
            raise RuntimeError(
                "This pipeline was built before the process forked, and its threads stayed in "
                "the parent. Create the pipeline in the process that uses it."
            )
        if not self._busy.acquire(blocking=False):
            raise RuntimeError("This pipeline is in use by another thread. Use one at a time.")
        try:
            yield
        finally:
            self._busy.release()

    def _top_up(self) -> None:
        settings = self._settings
        self._derailed = True  # An interrupt in here could part the flights from their jobs.
        while len(self._flights) < settings.depth:
            index = self.index + len(self._flights)
            checkpoint = self.state.blank_checkpoint(index + 1) if settings.checkpointing else None
            self._flights.append(Flight(self._runtime, index, checkpoint))
            self._scheduler.submit(fly(self._flights[-1]))
        self._derailed = False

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
            reader = graph.reader_of(port.node)
            key = self.state.leader if reader is None else graph.keys[reader]
            source = partial(_sample_source, datasets.get(key), flight.draws[key])
            outputs.append(Output(batch.buffer, batch.layout, device, source))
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
        if self.checkpoint is None:
            raise RuntimeError(
                "This pipeline failed or was interrupted, and with enable_checkpointing=False it "
                "cannot go back to the last batch. Call seek() or restore(), or create another."
            )
        self._discard_flights()
        self.state.load(self.checkpoint)
        self._stand_at(self.checkpoint.iteration)


def _item_source(dataset: Dataset | None, index: int) -> str | None:
    return None if dataset is None else dataset.source(index)


def _sample_source(dataset: Dataset | None, draw: Draw, sample: int) -> str | None:
    return _item_source(dataset, int(draw.indices[sample]))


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
