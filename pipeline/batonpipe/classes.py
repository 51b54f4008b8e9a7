"""Operators in the class style: an object keeps arguments, and each call of it writes a node."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from . import compatibility, scope
from .data_node import DataNode
from .operators import unknown_argument

POSITIONAL = {
    "external_source": ("source", "num_outputs"),
    "python_function": ("function", "num_outputs", "device", "batch_processing"),
    "readers.dataset": ("dataset", "num_outputs"),
    "readers.tfrecord": ("path", "index_path", "features"),
}
"""The arguments that a constructor also takes by position."""


class OperatorObject:
    """An operator with some of its arguments. Calls add the inputs, and any other arguments."""

    _function: ClassVar[Any]

    def __init__(self, *positional: Any, **arguments: Any) -> None:
        operator = self._function.operator
        names = POSITIONAL.get(operator.name, ())
        with scope.blaming(operator.name):
            if len(positional) > len(names):
                raise TypeError(
                    "the constructor takes arguments by name. Inputs go to the call that follows."
                )
            self._arguments = _joined(dict(zip(names, positional, strict=False)), arguments)
            known = inspect.signature(self._function).parameters
            if not any(each.kind is each.VAR_KEYWORD for each in known.values()):
                for name in compatibility.translate(operator.name, known, arguments):
                    if name not in known:
                        raise unknown_argument(name, known)

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        with scope.blaming(self._function.operator.name):
            arguments = _joined(self._arguments, arguments)
        return self._function(*inputs, **arguments)

    @property
    def device(self) -> str:
        return str(self._arguments.get("device") or self._function.operator.devices[0])

    @property
    def preserve(self) -> bool:
        return bool(self._arguments.get("preserve"))


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    for name, value in second.items():
        if value is not None and first.get(name) is not None:
            raise ValueError(f'"{name}" was already given to the constructor. Keep one of the two.')
    return second | first | {name: value for name, value in second.items() if value is not None}


def class_of(function: Any) -> type[OperatorObject]:
    module, _, name = f"ops.{compatibility.class_name(function.operator.name)}".rpartition(".")
    members = {"_function": staticmethod(function), "__doc__": function.__doc__}
    return type(name, (OperatorObject,), members | {"__module__": f"batonpipe.{module}"})


class Compose:
    """A chain of operators that is called like one. Keyword arguments go to the first of them."""

    def __init__(self, op_list: Iterable[Callable[..., Any]]) -> None:
        self._chain = list(op_list)
        for each in self._chain:
            if not callable(each) or isinstance(each, type):
                raise TypeError(f"Compose takes operators, such as ops.Flip(), not {each!r:.60}.")

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        result: Any = inputs[0] if len(inputs) == 1 else list(inputs)
        for each in self._chain:
            result = each(*inputs, **arguments)
            inputs, arguments = (result,) if isinstance(result, DataNode) else result, {}
        return result
