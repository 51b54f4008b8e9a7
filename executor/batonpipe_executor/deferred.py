"""Arrays that are described but not yet computed. This is how operators fuse.

An operator may return a `Deferred` in place of an array. The next operator can fold its own work
into that description, and the result is rendered once, many samples to a call, straight into the
batch. The same description drives a CPU kernel or one launch on the device.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .batch import Array, DType, Shape
from .gpu import DeviceSpace
from .graph import Node
from .trace import Record
from .workspace import HostSpace


class Origin(NamedTuple):
    """Whom to charge for rendering, and to blame if it fails. `sample` is a row of the flight."""

    node: Node
    record: Record
    sample: int


@dataclass(slots=True, eq=False)
class Deferred:
    """The engine sets `origin` when an operator first returns it.

    This is no ABC, because those make `isinstance` slow, and it is asked many times per sample.
    """

    shape: Shape
    dtype: DType
    origin: Origin | None = field(default=None, kw_only=True)

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: "Renderer") -> None:
        """Compute each item into a contiguous array. Raise `RenderError` for a bad item."""
        raise NotImplementedError


class RenderError(Exception):
    """One item, or a whole call, could not be rendered. The reason is the `__cause__`."""

    def __init__(self, item: Deferred, whole_call: bool = False) -> None:
        self.origin = item.origin
        self.whole_call = whole_call
        self.others: Sequence[RenderError] = ()
        """Further bad items of the same call."""


class Renderer:
    """Renders for one task, and charges the time to the operators that asked for the work."""

    def __init__(self, space: HostSpace | DeviceSpace) -> None:
        self.space = space
        self.gpu = space if isinstance(space, DeviceSpace) else None
        self._charged = 0.0

    def compute(self, items: Sequence[Array | Deferred]) -> list[Array]:
        """The items as arrays. Those that are arrays already are not copied."""
        arrays = list(items)
        by_dtype: dict[DType, list[int]] = {}
        for index, item in enumerate(items):
            if isinstance(item, Deferred):
                by_dtype.setdefault(item.dtype, []).append(index)
        for dtype, indices in by_dtype.items():
            into = self.space.empty([items[i].shape for i in indices], dtype).arrays()
            self.fill([items[i] for i in indices], into)
            for index, array in zip(indices, into, strict=True):
                arrays[index] = array
        return arrays

    def fill(self, items: Sequence[Array | Deferred], into: Sequence[Array]) -> None:
        """Render or copy each item into its place."""
        pairs = zip(items, into, strict=True)
        # The host keeps the order, so that the first bad sample is the one reported.
        ordered = sorted(pairs, key=lambda pair: type(pair[0]).__name__) if self.gpu else pairs
        for kind, group in itertools.groupby(ordered, lambda pair: type(pair[0])):
            sources, targets = zip(*group, strict=True)
            if issubclass(kind, Deferred):
                self._render(kind, sources, targets)
                continue
            for source, target in zip(sources, targets, strict=True):
                target[...] = self.space.adopt(source)

    def _render(self, kind: type[Deferred], items: Sequence[Any], into: Sequence[Array]) -> None:
        start, charged_before = time.perf_counter(), self._charged
        try:
            with self.charging(items[0].origin.record if items[0].origin else None):
                kind.render(items, into, self)
        except RenderError:
            raise
        except Exception as error:
            raise RenderError(items[0], whole_call=True) from error
        end = time.perf_counter()
        if items[0].origin is not None:
            self.charge(items[0].origin.record, start, end, self._charged - charged_before)

    @contextmanager
    def charging(self, record: Record | None) -> Iterator[None]:
        """Count this block's time on the device for that operator."""
        outer = self.gpu.record if self.gpu else None
        try:
            if self.gpu:
                self.gpu.record = record or outer
            yield
        finally:
            if self.gpu:
                self.gpu.record = outer

    def charge(self, record: Record, start: float, end: float, less: float = 0.0) -> None:
        self._charged += end - start - less
        record.spans.append((start, end, end - start - less))
