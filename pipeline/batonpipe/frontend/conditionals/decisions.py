"""Carries out the `if`, `return`, `and`, `or`, `not` and comparisons of a converted function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Self, TypeAlias

import numpy as np

from ...data_node import DataNode
from .. import scope
from ..operator import as_node
from . import branches
from .merging import Fork, variables

Lazy: TypeAlias = Callable[[], Any]


@dataclass
class _If:
    fork: Fork
    depth: int
    returned: dict[bool, Any] = field(default_factory=dict)
    is_over: bool = False
    """One side has returned, so the code after the statement continues the other side."""


class Frame:
    """The open `if` statements of one call, each known by its `depth` of nesting.

    A `return` under a node's condition cannot leave the function, whose other side is yet to be
    written. It ends `is_live` instead, and the statements up to the end of its side are skipped.
    """

    def __init__(self) -> None:
        self._taken: dict[int, bool | None] = {}
        self._ifs: list[_If] = []
        self.result: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._ifs:
            self._ifs.pop().fork.abandon()

    @property
    def is_live(self) -> bool:
        return not self._ifs or self._ifs[-1].fork.side not in self._ifs[-1].returned

    def begin(self, depth: int, test: Any, assigned: FunctionType, obstacle: str) -> bool:
        """Begin an `if`, and return whether to run its body."""
        if not isinstance(test, DataNode):
            taken = self._taken[depth] = bool(test)
            return taken
        if obstacle:
            raise TypeError(
                f"The if at {scope.user_line()} is decided per sample, so it cannot hold "
                f"{obstacle}. Put what is to be skipped under the else."
            )
        self._taken[depth] = None
        fork = Fork(test, variables(assigned))
        fork.enter(True)
        self._ifs.append(_If(fork, depth))
        return True

    def otherwise(self, depth: int) -> bool:
        """Return whether to run the `else`."""
        if self._taken[depth] is not None:
            return not self._taken[depth]
        self._leave_side().fork.enter(False)
        return True

    def end(self, depth: int) -> bool:
        """End an `if`, and return whether the function must now return `result`."""
        if self._taken[depth] is not None:
            return False
        statement = self._leave_side()
        if len(statement.returned) == 1:
            statement.is_over = True
            statement.fork.enter(True not in statement.returned)
            return False
        value = self._join()
        return bool(statement.returned) and self.give(value)

    def give(self, value: Any) -> bool:
        """Take the value of a `return`, and say whether to return `result`."""
        while self._ifs:
            statement = self._ifs[-1]
            statement.returned[statement.fork.side] = value
            if not statement.is_over:
                return False
            statement.fork.leave()
            value = self._join()
        self.result = value
        return True

    def recover(self, depth: int) -> None:
        """Close the branches that a caught exception has jumped out of."""
        while any(each.depth >= depth and not each.is_over for each in self._ifs):
            self._ifs.pop().fork.abandon()

    def own(self, value: Any) -> Any:
        """Return the target of `+=` or the like, copied if the other side must not see changes."""
        is_mutable = isinstance(value, list | dict | set | np.ndarray)
        return value.copy() if is_mutable and any(not i.is_over for i in self._ifs) else value

    def _leave_side(self) -> _If:
        statement = self._ifs[-1]
        if statement.is_over:
            raise RuntimeError(
                f"The if at {statement.fork.location} returns for some samples, inside another "
                "per-sample if whose side goes on for the others. Return on every path of that "
                "side, or join the two conditions with `and`."
            )
        statement.fork.leave()
        return statement

    def _join(self) -> Any:
        statement = self._ifs.pop()
        statement.fork.join()
        sides = statement.returned.get(True), statement.returned.get(False)
        return statement.fork.merge_results("What is returned after the if", *sides)


def decided(value: Any) -> Any:
    """Return a node as it is and any other operand as a bool, so its truth is asked only once."""
    return value if isinstance(value, DataNode) else bool(value)


def negation(value: Any) -> Any:
    return branches.truth(value, negate=True) if isinstance(value, DataNode) else not value


def choice(test: Any, if_true: Lazy, if_false: Lazy) -> Any:
    if not isinstance(test, DataNode):
        return if_true() if test else if_false()
    fork, results = Fork(test), []
    for side, operand in ((True, if_true), (False, if_false)):
        fork.enter(side)
        try:
            results.append(operand())
        finally:
            fork.leave()
    fork.join()
    return fork.merge_results("The conditional expression", *results)


def conjunction(left: Any, right: Lazy) -> Any:
    if not isinstance(left, DataNode):
        return left and right()
    return choice(_boolean("and", left), lambda: _boolean("and", right()), lambda: False)


def disjunction(left: Any, right: Lazy) -> Any:
    if not isinstance(left, DataNode):
        return left or right()
    return choice(_boolean("or", left), lambda: True, lambda: _boolean("or", right()))


def _boolean(keyword: str, value: Any) -> DataNode:
    with scope.blaming(f"`{keyword}`"):
        return branches.truth(as_node(value), only_bool=True)


def comparisons(left: Any, *links: tuple[Callable[[Any, Any], Any], Lazy]) -> Any:
    (compare, operand), *rest = links
    right = operand()
    result = compare(left, right)
    return conjunction(result, lambda: comparisons(right, *rest)) if rest else result
