"""The parts of a plan: steps, the stages that they form, and shortcuts through stages."""

import enum
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from .batch import Array, Batch, DType
from .graph import Node
from .scheduler import Wave


class Work(enum.Enum):
    SAMPLES = "per sample"
    BATCH = "per batch"
    UPLOAD = "upload"
    DOWNLOAD = "download"


@dataclass(frozen=True, eq=False)
class Step:
    """A node's work on one device. A "mixed" node is two steps: its own, and an upload."""

    node: Node
    key: str
    work: Work
    on_device: bool
    inputs: tuple[int, ...]
    varying: Mapping[str, int]
    outputs: tuple[int, ...]
    is_constant: bool = False
    """Whether it gives the same in every iteration."""
    guard: tuple[int, bool] | None = None
    """It runs on the samples that have this value in this slot, and leaves None for the others."""

    @cached_property
    def reads(self) -> tuple[int, ...]:
        return (*self.inputs, *self.varying.values(), *(self.guard[:1] if self.guard else ()))

    @cached_property
    def in_order(self) -> bool:
        return self.work in (Work.SAMPLES, Work.BATCH) and self.node.in_order


class Done(NamedTuple):
    """The samples that a shortcut has left, and by slot the shapes, type and final batch.

    Shapes and `Tabular` batches take the values of those samples by assignment. Any other batch
    has them already.
    """

    rest: Sequence[int]
    shapes: Mapping[int, Any]
    dtypes: Mapping[int, Any]
    batches: Mapping[int, Batch]


class Shortcut(Protocol):
    """Does a chain of per-sample steps for a whole batch at once, to the same bytes.

    It takes the samples that it can, and never raises for one: the steps as written get the rest.
    """

    name: str
    steps: Sequence[Step]

    def warm_up(self) -> None:
        """Begin what can be done beside the first iteration, on another core."""

    def __call__(self, flight: Any) -> Generator[Wave, None, Done | None]: ...


class Chain(NamedTuple):
    """Batch steps that each keep the shape of the one before, as one function on a dense batch.

    `apply` returns the last array and each step's type. If it raises, the steps run as written.
    """

    steps: Sequence[Step]
    apply: Callable[[Array], tuple[Array, Sequence[DType]]]


class Leg(NamedTuple):
    """Consecutive stages that another process runs, from the values in `inputs`."""

    stages: range
    inputs: tuple[int, ...]
    keys: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Stage:
    """Steps that run together: a region of per-sample steps in chunks, or batch steps in turn."""

    steps: tuple[Step, ...]
    is_region: bool
    on_device: bool
    shortcut: Shortcut | None = None
    work: tuple[Step | Chain, ...] = ()
    """Of a batch stage, the steps with some of them joined."""
    exports: tuple[int, ...] = ()
    """The slots that later stages or the user read."""
    deferred: frozenset[int] = frozenset()
    """The slots that need not be computed when their step ends."""
    loose: frozenset[int] = frozenset()
    """The exports that need not be packed into one buffer."""
    expired: tuple[int, ...] = ()
    """The slots that nothing reads after this stage."""

    @cached_property
    def is_ordered(self) -> bool:
        return any(step.in_order for step in self.steps)
