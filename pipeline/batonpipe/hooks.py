"""Lets the lowest layers call a few functions of the higher ones without importing them.

`node + 1` has to write an operator, yet operators are written in terms of nodes. So the layer above
fills in each hook when it is imported, which `import batonpipe` always does.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Hook:
    _function: Callable[..., Any]

    def implement(self, function: F) -> F:
        self._function = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


combine, subscript, constant_node, shapes, get_property, batch_as_html = (Hook() for _ in range(6))
