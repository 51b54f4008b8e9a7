"""Merges the values that two branches give one variable, or records why that cannot be done."""

import copy
import numbers
from typing import Any, NoReturn

import numpy as np

from .. import branches
from ..data_node import DataNode
from ..types import ScalarConstant

MISSING: Any = object()
"""The value of a variable that is not bound."""

TENSORS = (DataNode, numbers.Real, np.ndarray, np.generic, ScalarConstant)


class MismatchError(RuntimeError):
    pass


class Undefined:
    """Stands in for a value that could not be merged, which is a mistake only if it is used."""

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
    """One value of the same structure, with nodes wherever the two differ."""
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
    return (
        "not set" if value is MISSING else "a node" if type(value) is DataNode else f"{value!r:.40}"
    )
