"""What passes between an iteration and the process that runs a leg of it.

An order holds all that the leg depends on, so it can be run anywhere, and again.
"""

import contextlib
import pickle
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .batch import Array, Batch, Shape, read_only
from .cursors import Draw
from .errors import OperatorError
from .flight import Flight, Runtime
from .memory import Buffer, PackedBatch
from .scheduler import Wave
from .steps import Leg

_RECORDED = ("spans", "shapes", "dtypes", "values", "by_row", "by_sample", "counts")


class Parcel(NamedTuple):
    """A batch as one flat array with the samples' shapes, or else as it is."""

    data: Array | list[Array]
    shapes: Sequence[Shape] | None
    layout: str

    @classmethod
    def of(cls, batch: Batch) -> "Parcel":
        if isinstance(batch, PackedBatch):
            return cls(batch.buffer.flat, batch.shapes, batch.layout)
        return cls(list(batch.arrays) if batch.dense is None else batch.dense, None, batch.layout)

    def open(self) -> Batch:
        """A plain batch, which is thus copied before it reaches the user."""
        if self.shapes is not None:
            buffer = Buffer(read_only(self.data), self.shapes)
            return Batch(buffer.dense() if buffer.is_dense else buffer.arrays(), self.layout)
        is_list = isinstance(self.data, list)
        return Batch([*map(read_only, self.data)] if is_list else read_only(self.data), self.layout)


class Fault(NamedTuple):
    """An `OperatorError`. Pickling alone would lose its cause, or fail on it."""

    fields: tuple[Any, ...]
    cause: bytes | None
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: OperatorError, dumps: Callable[[Any], bytes]) -> "Fault":
        cause, pickled = error.__cause__ or error, None
        with contextlib.suppress(Exception):
            pickled = dumps(cause)
        fields = str(error), error.operator, error.iteration, error.sample, error.source
        return cls(fields, pickled, repr(cause), "".join(traceback.format_exception(cause)))

    def open(self, worker: str) -> OperatorError:
        error, cause = OperatorError(*self.fields), RuntimeError(self.summary)
        with contextlib.suppress(Exception):
            cause = pickle.loads(self.cause or b"")
        cause.add_note(f"On {worker}:\n{self.traceback.rstrip()}")
        error.__cause__ = cause
        return error


class Order(NamedTuple):
    leg: int
    iteration: int
    stand_in: int | None
    full_size: int
    rows: list[int]
    failed: list[int]
    drawn: dict[str, Draw]
    draws: dict[str, Draw]
    streams: Mapping[str, int]
    values: Mapping[int, Parcel]


class Answer(NamedTuple):
    """Times are counted from the worker's start on it, since clocks differ between machines."""

    rows: list[int]
    draws: dict[str, Draw]
    values: Mapping[int, Parcel]
    records: Mapping[str, dict[str, Any]]
    failures: Mapping[int, Fault]
    error: Fault | None
    began: float
    """On the worker's wall clock."""
    seconds: float


class Crew(Protocol):
    """The workers of one pipeline. Any thread may call it."""

    @property
    def size(self) -> int: ...

    def submit(self, order: Order) -> Callable[[Callable[[], bool]], tuple[str, Answer]]:
        """The result waits for a worker's name and answer, until its argument says to give up.

        Only the result raises.
        """

    def close(self, waits: bool = True) -> None: ...


def hand_over(flight: Flight, leg: Leg) -> Iterator[Wave]:
    """Have a worker run the leg, and go on from where it has left the iteration."""
    plan, crew, done = flight.runtime.plan, flight.runtime.crew, []
    assert crew is not None
    stages = [plan.stages[number] for number in leg.stages]
    node = next(stage for stage in stages if stage.is_region).steps[0].node
    place = leg.stages.start, flight.index, flight.stand_in, flight.full_size
    samples = flight.rows, list(flight.failures), flight.drawn, flight.draws
    values = {slot: Parcel.of(flight.values[slot]) for slot in leg.inputs}

    def wait() -> None:
        try:
            flight.leg = leg
            done.append(result(lambda: flight.cancelled))
            flight.leg = None
        except Exception as error:
            raise flight.error(node, None, error) from error

    sent = time.perf_counter()
    result = crew.submit(Order(*place, *samples, flight.streams, values))
    yield Wave([wait], waits=True)
    ((worker, answer),) = done
    if answer.error is not None:
        raise answer.error.open(worker)
    for slot in (slot for stage in stages for slot in stage.expired):
        flight.values.pop(slot, None)
    flight.failures |= {row: fault.open(worker) for row, fault in answer.failures.items()}
    if answer.rows != flight.rows:
        flight.select([flight.rows.index(row) for row in answer.rows])
    flight.draws = answer.draws
    flight.values |= {slot: parcel.open() for slot, parcel in answer.values.items()}
    now = time.perf_counter()
    start = max(sent, min(now - (time.time() - answer.began), now - answer.seconds))
    flight.turns.append((worker, start, start + answer.seconds))
    for key, fields in answer.records.items():
        spans = [(start + a, start + b, own) for a, b, own in fields["spans"]]
        vars(flight.records[key]).update(fields, spans=spans)


def take_over(runtime: Runtime, order: Order) -> Flight:
    """On the worker, the iteration as it stands before the leg."""
    flight = Flight(runtime, order.iteration, None, None, order.stand_in)
    flight.full_size, flight.rows, flight.streams = order.full_size, order.rows, order.streams
    flight.drawn, flight.draws = order.drawn, order.draws
    flight.failures = dict.fromkeys(order.failed, OperatorError("It failed before this leg."))
    flight.values = {slot: parcel.open() for slot, parcel in order.values.items()}
    return flight


def hand_back(
    flight: Flight,
    order: Order,
    start: float,
    error: OperatorError | None,
    dumps: Callable[[Any], bytes],
) -> Answer:
    """On the worker, what the leg has made since `start`."""
    records, values, seconds = {}, {}, time.perf_counter() - start
    if error is None and flight.rows:
        values = {
            s: Parcel.of(batch) for s, batch in flight.values.items() if s not in order.values
        }
        for key in flight.runtime.plan.legs[order.leg].keys:
            record = flight.records[key]
            spans = [(a - start, b - start, own) for a, b, own in record.spans]
            records[key] = {name: getattr(record, name) for name in _RECORDED} | {"spans": spans}
    new = {row: Fault.of(e, dumps) for row, e in flight.failures.items() if row not in order.failed}
    fault = None if error is None else Fault.of(error, dumps)
    flight.failures.clear()  # Their tracebacks hold the flight and its buffers.
    rows, began = flight.rows, time.time() - seconds
    return Answer(rows, flight.draws, values, records, new, fault, began, seconds)
