"""What each operator did in one iteration. A trace holds no buffers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from .batch import DType, Shape
from .device import Device, Event
from .escaping import printable

T = TypeVar("T")


class DeviceSpan(NamedTuple):
    device: Device
    start: Event
    end: Event


@dataclass(frozen=True)
class OperatorTrace:
    """One operator's part in one iteration.

    `start` and `end` are on the clock of `time.perf_counter`; `seconds` adds up the time of all
    threads, and for a GPU operator is the host's time to launch it. `shapes` (one per sample) and
    `dtypes` have an entry per output. Operators that share a pass over the data list each other
    in `fused_with`, and the pass counts for the one that does the heavy part. In a conditional,
    the shape of a sample that took another branch is None, as is the type if all did.
    """

    operator: str
    location: str
    device: str
    start: float
    end: float
    seconds: float
    shapes: tuple[tuple[Shape | None, ...], ...]
    dtypes: tuple[DType | None, ...]
    values: Mapping[str, Any]
    fused_with: tuple[str, ...]
    _device_spans: Sequence[DeviceSpan] = field(default=(), repr=False, compare=False)

    @property
    def device_seconds(self) -> float:
        """Its time on the GPU, between events. Asking waits for them; the pipeline never does."""
        total = 0.0
        for device, start, end in self._device_spans:
            end.synchronize()
            total += device.seconds_between(start, end)
        return total


@dataclass(frozen=True)
class Heading:
    """The part of an operator's trace that is the same in every iteration."""

    operator: str
    location: str
    device: str
    fused_with: tuple[str, ...]


class Record:
    """An operator's trace while it is written. Threads only append, or write their own samples."""

    by_sample = False
    """Whether each of `values` is a list with an entry per sample."""
    shapes: Sequence[Sequence[Shape | None]] = ()
    dtypes: Sequence[DType | None] = ()

    def __init__(self, memos: list[Any], key: str = "") -> None:
        self.key = key
        self.spans: list[tuple[float, float, float]] = []  # start, end, own time
        self.values: dict[str, Any] = {}
        self.by_row: dict[str, dict[int, Any]] = {}
        self.device_spans: list[DeviceSpan] = []
        self.counts: list[Mapping[str, int]] = []
        """Amounts that add up to further values."""
        self.memos = memos
        """The same list in all iterations, for what the operator keeps between them."""

    def note_rows(self, name: str, pairs: Iterable[tuple[int, Any]]) -> None:
        """Note values by row, for those who do not know the samples' present places."""
        self.by_row.setdefault(name, {}).update(pairs)

    def note_all(self, name: str, values: Sequence[Any]) -> None:
        self.values[name], self.by_sample = values, True

    def select(self, indices: Sequence[int]) -> None:
        self.shapes = [[shapes[index] for index in indices] for shapes in self.shapes]
        if self.by_sample:
            self.values = {k: [v[index] for index in indices] for k, v in self.values.items()}


class Context:
    """What an operator can ask for besides its inputs, with a parameter of this type."""

    __slots__ = ("_names", "_record", "_sample", "batch_size", "xp")
    _names: Callable[[], list[str]]

    def __init__(self, record: Record, batch_size: int, xp: Any, sample: int | None = None) -> None:
        self._record = record
        self._sample = sample
        self.batch_size = batch_size
        self.xp = xp

    def note(self, name: str, value: Any) -> None:
        """Put a small value in the trace. Those of a per-sample operator form a list by sample."""
        values = self._record.values
        if getattr(value, "base", None) is not None and hasattr(value, "copy"):
            value = value.copy()  # A view would keep its whole batch alive.
        if self._sample is None:
            values[name] = value
        else:
            notes = values.get(name) or values.setdefault(name, [None] * self.batch_size)
            notes[self._sample], self._record.by_sample = value, True


# Built-in operators do more through functions, which keeps that off the public class.


def count(context: Context, **amounts: int) -> None:
    """Add to values in the trace."""
    context._record.counts.append(amounts)


def sources(context: Context) -> list[str]:
    """For a batch operator, what the dataset calls each of its samples."""
    return context._names()


def memo(context: Context, make: Callable[[], T]) -> T:
    """What this operator keeps as long as its pipeline is open. It must never change a result."""
    memos = context._record.memos
    if not memos:
        memos.append(make())  # Two threads may get here, and then both use the first.
    kept: T = memos[0]
    return kept


class Trace(Mapping[str, OperatorTrace]):
    """The operators of one iteration by key, in the order written."""

    def __init__(
        self, headings: Mapping[str, Heading], records: Mapping[str, Record], rows: Sequence[int]
    ) -> None:
        self._rows = rows
        self._headings = headings
        self._records = records

    def __getitem__(self, key: str) -> OperatorTrace:
        if key not in self._headings:
            raise KeyError(f"{key!r} is no operator of this trace, which has {', '.join(self)}")
        heading, record = self._headings[key], self._records[key]
        starts, ends, seconds = zip(*record.spans, strict=True)
        totals: Counter[str] = Counter()
        for amounts in record.counts:
            totals.update({name: int(amount) for name, amount in amounts.items()})
        return OperatorTrace(
            **vars(heading),
            start=min(starts),
            end=max(ends),
            seconds=sum(seconds),
            shapes=tuple(map(tuple, record.shapes)),
            dtypes=tuple(record.dtypes),
            values={k: list(v) if record.by_sample else v for k, v in record.values.items()}
            | {k: list(map(v.get, self._rows)) for k, v in record.by_row.items()}
            | totals,
            _device_spans=record.device_spans,
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._headings)

    def __len__(self) -> int:
        return len(self._headings)

    def __repr__(self) -> str:
        parts = (f"{printable(key)}: {entry.seconds * 1e3:.2f} ms" for key, entry in self.items())
        return f"Trace({', '.join(parts)})"


def spans_of(trace: Trace, key: str) -> Sequence[tuple[float, float, float]]:
    """Each piece of the operator's work: its start, its end, and its own seconds between them."""
    return trace._records[key].spans
