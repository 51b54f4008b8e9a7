"""One call of an operator on lists of inputs, which writes a node for each position in them."""

from collections.abc import Callable, Sequence
from typing import Any

from batonpipe_executor.data.rng import derive_key
from batonpipe_executor.graph.operator import Operator

from . import scope
from .data_node import DataNode


def is_one(value: Any) -> bool:
    """Whether an input is a list of inputs. A list of numbers is a constant."""
    return isinstance(value, list) and bool(value) and all(isinstance(v, DataNode) for v in value)


def call(
    function: Callable[..., Any],
    operator: Operator,
    inputs: Sequence[Any],
    name: str | None,
    arguments: dict[str, Any],
) -> Any:
    """For each output, a list with a node per set. Inputs that are no lists go to every set."""
    with scope.blaming(operator.name):
        count, *others = lengths = sorted({len(value) for value in inputs if is_one(value)})
        if others:
            raise ValueError(f"its lists of inputs have the lengths {lengths}. Make them equal.")
        if count > 1 and operator.is_random and arguments.get("seed") in (None, -1):
            arguments = arguments | {"seed": _common_seed(operator, name)}
    results = [
        function(
            *[value[index] if is_one(value) else value for value in inputs],
            name=None if index else name,
            **arguments,
        )
        for index in range(count)
    ]
    if count == 1:
        return results[0]
    if isinstance(results[0], DataNode):
        return results
    return [list(output) for output in zip(*results, strict=True)]


def _common_seed(operator: Operator, name: str | None) -> int:
    """All sets draw the same values, so that an image and its mask get the same crop."""
    if not scope.scopes.stack:
        raise ValueError(
            "its sets of inputs share random values, which takes a pipeline's seed. "
            "Call it inside `with pipe:`, or pass seed=."
        )
    pipeline, written = scope.scopes.stack[-1]
    key = name or f"{operator.name}#{sum(n.operator.name == operator.name for n in written)}"
    return derive_key(pipeline._settings.seed, "input sets", str(key)) >> 1
