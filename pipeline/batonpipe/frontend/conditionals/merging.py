"""Runs both branches of a conditional from the same variables, and merges what they assign."""

import contextlib
import copy
import numbers
import threading
from collections.abc import Hashable, Iterable, MutableMapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from ...data_node import DataNode
from ...types import ScalarConstant
from .. import scope
from . import branches

MISSING: Any = object()
"""This marks a variable that is not bound."""

TENSORS = (DataNode, numbers.Real, np.ndarray, np.generic, ScalarConstant)


class MismatchError(RuntimeError):
    pass


class Undefined:
    """Replaces a value that could not be merged, which is a mistake only if it is used."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(self.reason)

    # Converted code checks its variables. These catch the uses that it cannot see.
    __getattr__ = __call__ = __bool__ = __iter__ = __getitem__ = __len__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __str__ = refuse
    __truediv__ = __rtruediv__ = __array__ = refuse

    def __repr__(self) -> str:
        return f"<undefined: {self.reason}>"


def defined(value: Any) -> Any:
    if type(value) is Undefined:
        value.refuse()
    return value


def merged(condition: DataNode, if_true: Any, if_false: Any) -> Any:
    """Return one value of the same structure, with nodes wherever the two differ."""
    if if_true is if_false:
        return if_true
    pair = if_true, if_false
    for value in pair:
        if type(value) is Undefined:
            return value
    kind = type(if_true)
    if all(isinstance(value, list | tuple) for value in pair) and len(if_true) == len(if_false):
        items = [merged(condition, *both) for both in zip(*pair, strict=True)]
        return getattr(kind, "_make", list if isinstance(if_true, list) else tuple)(items)
    if all(isinstance(value, dict) for value in pair) and if_true.keys() == if_false.keys():
        result = copy.copy(if_true)
        for key, value in if_true.items():
            result[key] = merged(condition, value, if_false[key])
        return result
    is_plain = kind is type(if_false) and isinstance(if_true, str | bytes | numbers.Real)
    if is_plain and if_true == if_false:
        return if_true
    if any(isinstance(value, TENSORS) for value in pair) and all(map(_is_tensor, pair)):
        try:
            return branches.merge(condition, *pair)
        except (TypeError, ValueError, RuntimeError) as error:
            raise MismatchError(str(error).rstrip(".")) from None
    raise MismatchError(
        f"it is {_described(if_true)} where the condition holds, and {_described(if_false)} "
        "elsewhere. Give it nodes or numbers on both sides, in tuples, lists or dicts of one form"
    )


def _is_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(not isinstance(item, DataNode) and _is_tensor(item) for item in value)
    return isinstance(value, TENSORS)


def _described(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, dict):
        return f"a dict of {list(value)}"
    if value is MISSING:
        return "not set"
    return "a node" if type(value) is DataNode else f"{value!r:.40}"


@dataclass(eq=False)
class Assignable:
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


class Attribute(Assignable):
    def get(self) -> Any:
        return getattr(self.owner, self.key, MISSING)

    def set(self, value: Any) -> None:
        if value is not MISSING:
            setattr(self.owner, self.key, value)
        elif hasattr(self.owner, self.key):
            delattr(self.owner, self.key)

    def __str__(self) -> str:
        return f'The attribute "{self.key}"'


class Variable(Assignable):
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


def variables(mention: FunctionType) -> list[Assignable]:
    """Return the variables that a `lambda: (a, b)` names, which its closure gives access to."""
    code = mention.__code__
    cells = zip(mention.__closure__ or (), code.co_freevars, strict=True)
    found: list[Assignable] = [Local(cell, name) for cell, name in cells]
    return found + [Variable(mention.__globals__, name) for name in code.co_names]


class _Open(threading.local):
    def __init__(self) -> None:
        self.forks: list[Fork] = []


_open = _Open()


class Fork:
    """`enter` and `leave` each side, in any order and as often as needed, and then `join`."""

    def __init__(self, condition: DataNode, assigned: Iterable[Assignable] = ()) -> None:
        self.condition = condition
        self.location = scope.user_line()
        self.side = True
        self._exit = ExitStack()
        self._before: dict[Hashable, tuple[Assignable, Any]] = {}
        self._after: dict[bool, dict[Hashable, Any]] = {True: {}, False: {}}
        for target in assigned:
            for self.side in (False, True):
                self.note(target)

    def note(self, target: Assignable) -> None:
        """Remember the value of a target that the current side is about to change."""
        _, value = self._before.setdefault(target.identity, (target, target.get()))
        self._after[self.side].setdefault(target.identity, value)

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
            target, before = self._before[identity]
            after[identity] = target.get()
            # A new attribute or key stays: its object may have been made on this side.
            if before is not MISSING or isinstance(target, Variable):
                _put(target, before)

    def abandon(self) -> None:
        """Close the branch after an exception, and leave the variables as they are."""
        self._exit.close()

    def join(self) -> None:
        # Items go first, since a variable may hold their container.
        order = sorted(self._before.items(), key=lambda item: isinstance(item[1][0], Variable))
        for identity, (target, before) in order:
            written = [after[identity] for after in self._after.values() if identity in after]
            if len(written) == 1 and _is_initialised(target, before, *written):
                _put(target, *written)
                continue
            try:
                sides = [self._after[side].get(identity, before) for side in (True, False)]
                _put(target, merged(self.condition, *sides))
            except MismatchError as error:
                reason = f"{target} has no value after the if at {self.location}: {error}."
                _put(target, Undefined(reason))

    def merge_results(self, what: str, if_true: Any, if_false: Any) -> Any:
        try:
            return merged(self.condition, if_true, if_false)
        except MismatchError as error:
            raise RuntimeError(f"{what} at {self.location} has no value: {error}.") from None


def _put(target: Assignable, value: Any) -> None:
    if target.get() is not value:
        target.set(value)


def _is_initialised(target: Assignable, before: Any, value: Any) -> bool:
    """Return whether one side merely filled in an object. The graph refuses its nodes elsewhere."""
    is_constant = isinstance(value, TENSORS) and not isinstance(value, DataNode)
    is_first = before is MISSING or (before is None and not is_constant)
    return is_first and not isinstance(target, Variable)


def _note(target: Assignable) -> None:
    for fork in _open.forks:
        fork.note(target)


def will_assign(mention: FunctionType) -> None:
    """Tell the callers' forks of a function's `global` and `nonlocal` variables."""
    for target in variables(mention) if _open.forks else ():
        _note(target)


def watched(owner: Any) -> Any:
    """Return a proxy for `owner` that tells the open forks of assignments to its contents."""
    if not _open.forks:
        return owner

    def note_item(key: Any) -> None:
        if isinstance(owner, MutableMapping):
            _note(Assignable(owner, key))
        elif isinstance(owner, list) and hasattr(key, "__index__") and owner:
            _note(Assignable(owner, int(key) % len(owner)))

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
