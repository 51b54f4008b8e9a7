"""`and`, `or`, `not`, `a if c else b` and `a < b < c`, with operands that wait in lambdas."""

from collections.abc import Callable
from typing import Any, TypeAlias

from .. import branches, scope
from ..data_node import DataNode
from ..operators import as_node
from .forks import Fork

Lazy: TypeAlias = Callable[[], Any]


def decided(value: Any) -> Any:
    """The truth of an operand within a condition, which Python asks for only once."""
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
