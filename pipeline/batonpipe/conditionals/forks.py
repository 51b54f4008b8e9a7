"""One decision by a node: both sides start from the same variables, and their results merge."""

import threading
from collections.abc import Hashable, Iterable, MutableMapping
from contextlib import ExitStack
from types import FunctionType
from typing import Any

from .. import branches, scope
from ..data_node import DataNode
from .places import Attribute, Place, Variable, variables
from .values import MISSING, TENSORS, MismatchError, Undefined, merged


class _Open(threading.local):
    def __init__(self) -> None:
        self.forks: list[Fork] = []


_open = _Open()


class Fork:
    """`enter` and `leave` each side, in any order and as often as needed, and then `join`."""

    def __init__(self, condition: DataNode, assigned: Iterable[Place] = ()) -> None:
        self.condition = condition
        self.location = scope.user_line()
        self.side = True
        self._exit = ExitStack()
        self._before: dict[Hashable, tuple[Place, Any]] = {}
        self._after: dict[bool, dict[Hashable, Any]] = {True: {}, False: {}}
        for place in assigned:
            for self.side in (False, True):
                self.note(place)

    def note(self, place: Place) -> None:
        """Remember a place that the current side is about to change."""
        _, value = self._before.setdefault(place.identity, (place, place.get()))
        self._after[self.side].setdefault(place.identity, value)

    def enter(self, side: bool) -> None:
        self._exit.enter_context(branches.branch(self.condition, side))
        self.side = side
        _open.forks.append(self)
        self._exit.callback(_open.forks.remove, self)
        for identity, value in self._after[side].items():
            _put(self._before[identity][0], value)

    def leave(self) -> None:
        self._exit.close()
        after = self._after[self.side]
        for identity in after:
            place, before = self._before[identity]
            after[identity] = place.get()
            # A new attribute or key stays: its object may have been made on this side.
            if before is not MISSING or isinstance(place, Variable):
                _put(place, before)

    def abandon(self) -> None:
        """Close the branch after an exception, and leave the variables as they are."""
        self._exit.close()

    def join(self) -> None:
        # Items go first, since a variable may hold their container.
        order = sorted(self._before.items(), key=lambda item: isinstance(item[1][0], Variable))
        for identity, (place, before) in order:
            written = [after[identity] for after in self._after.values() if identity in after]
            if len(written) == 1 and _is_initialised(place, before, *written):
                _put(place, *written)
                continue
            try:
                sides = [self._after[side].get(identity, before) for side in (True, False)]
                _put(place, merged(self.condition, *sides))
            except MismatchError as error:
                reason = f"{place} has no value after the if at {self.location}: {error}."
                _put(place, Undefined(reason))

    def merge_results(self, what: str, if_true: Any, if_false: Any) -> Any:
        try:
            return merged(self.condition, if_true, if_false)
        except MismatchError as error:
            raise RuntimeError(f"{what} at {self.location} has no value: {error}.") from None


def _put(place: Place, value: Any) -> None:
    if place.get() is not value:
        place.set(value)


def _is_initialised(place: Place, before: Any, value: Any) -> bool:
    """Whether one side merely filled in an object. The graph refuses its nodes elsewhere."""
    is_constant = isinstance(value, TENSORS) and not isinstance(value, DataNode)
    is_first = before is MISSING or (before is None and not is_constant)
    return is_first and not isinstance(place, Variable)


def _note(place: Place) -> None:
    for fork in _open.forks:
        fork.note(place)


def will_assign(mention: FunctionType) -> None:
    """Tell the callers' forks of a function's `global` and `nonlocal` variables."""
    for place in variables(mention) if _open.forks else ():
        _note(place)


def watched(owner: Any) -> Any:
    """What stands for `owner` in an assignment to one of its attributes or items."""
    if not _open.forks:
        return owner

    def note_item(key: Any) -> None:
        if isinstance(owner, MutableMapping):
            _note(Place(owner, key))
        elif isinstance(owner, list) and hasattr(key, "__index__") and owner:
            _note(Place(owner, int(key) % len(owner)))

    class Watcher:
        def __getattribute__(self, name: str) -> Any:
            return getattr(owner, name)

        def __setattr__(self, name: str, value: Any) -> None:
            _note(Attribute(owner, name))
            setattr(owner, name, value)

        def __getitem__(self, key: Any) -> Any:
            return owner[key]

        def __setitem__(self, key: Any, value: Any) -> None:
            note_item(key)
            owner[key] = value

    return Watcher()
