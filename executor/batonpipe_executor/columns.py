"""Batches and lists that are tables, and make a Python object only for a sample that is asked for.

Even a few microseconds per sample under the GIL limit how many cores a process can use.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .batch import Array, Batch, DType, Shape

if TYPE_CHECKING:
    from .deferred import Renderer
    from .memory import Buffer
    from .scheduler import Task

T = TypeVar("T")


class Column(Sequence[T]):
    """`make(index)` for each index, apart from those that are assigned."""

    def __init__(self, size: int, make: Callable[[int], T]) -> None:
        self._size = size
        self._make = make
        self.assigned: dict[int, T] = {}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(self._size)[index]]
        return self.assigned[index] if index in self.assigned else self._make(index)

    def __setitem__(self, index: int, value: T) -> None:
        self.assigned[index] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(self._size))


def rows_of(table: Array, kind: Callable[[list[Any]], T]) -> Column[T]:
    return Column(len(table), lambda index: kind(table[index].tolist()))


class Tabular(Batch):
    """A shortcut's result. The samples that it left are assigned to `column` and `shapes` later."""

    __slots__ = ("_dtype", "_shapes", "column")

    def __init__(
        self,
        column: Column[Any],
        shapes: Sequence[Shape],
        dtype: DType,
        layout: str = "",
        xp: Any = np,
    ) -> None:
        super().__init__((), layout, xp)
        self._arrays = self.column = column  # type: ignore[assignment]
        self._shapes, self._dtype = shapes, dtype

    @property
    def shapes(self) -> list[Shape]:
        return list(self._shapes)

    @property
    def dtype(self) -> DType:
        return self._dtype

    def prepare(
        self, buffer: "Buffer", renderer: "Renderer", redo: Callable[[Sequence[int]], None]
    ) -> "list[Task] | None":
        """Tasks that fill the buffer apart from the assigned samples, or None to go by sample.

        They call `redo` with those that need the ordinary way after all.
        """
        return None
