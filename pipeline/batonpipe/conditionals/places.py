"""What an assignment can change: variables, attributes and items, behind one interface."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from .values import MISSING


@dataclass(eq=False)
class Place:
    """An item of a list or a dict."""

    owner: Any
    key: Any

    @property
    def identity(self) -> Hashable:
        return type(self).__name__, id(self.owner), self.key

    def get(self) -> Any:
        if isinstance(self.owner, list):
            return self.owner[self.key] if self.key < len(self.owner) else MISSING
        return self.owner.get(self.key, MISSING)

    def set(self, value: Any) -> None:
        with contextlib.suppress(LookupError):  # It is gone already, or the list has shrunk.
            if value is MISSING:
                del self.owner[self.key]
            else:
                self.owner[self.key] = value

    def __str__(self) -> str:
        return f"The item [{self.key!r}]"


class Attribute(Place):
    def get(self) -> Any:
        return getattr(self.owner, self.key, MISSING)

    def set(self, value: Any) -> None:
        if value is not MISSING:
            setattr(self.owner, self.key, value)
        elif hasattr(self.owner, self.key):
            delattr(self.owner, self.key)

    def __str__(self) -> str:
        return f'The attribute "{self.key}"'


class Variable(Place):
    """A global, whose owner is its module's dict."""

    def __str__(self) -> str:
        return f'The variable "{self.key}"'


class Local(Variable):
    """A variable of a function, whose owner is its cell."""

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        if value is MISSING:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


def variables(mention: FunctionType) -> list[Place]:
    """The variables that a `lambda: (a, b)` names. Its closure gives access to the live ones."""
    code = mention.__code__
    cells = zip(mention.__closure__ or (), code.co_freevars, strict=True)
    found: list[Place] = [Local(cell, name) for cell, name in cells]
    return found + [Variable(mention.__globals__, name) for name in code.co_names]
