"""Decides which callables are the user's own, and gives converted copies of those."""

import functools
import itertools
import os
import sys
import sysconfig
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeVar

from . import decisions, merging
from .rewriting import FRAME, RUNTIME
from .source import recompiled

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "_batonpipe_do_not_convert"
_LIBRARIES = frozenset(
    {"batonpipe", "batonpipe_executor", "cupy", "jax", "numba", "numpy", "pandas", "PIL", "scipy"}
    | {"_pytest", "datasets", "lightning", "tensorflow", "torch", "torchvision"}
)
_APPLY_A_FUNCTION = (map, functools.reduce, itertools.starmap)
_recompiled: dict[tuple[CodeType, str], CodeType | None] = {}


def do_not_convert(func: F) -> F:
    """Keep a function, and all that it calls, as plain Python under `enable_conditionals`."""
    if not callable(func):
        raise TypeError(f"do_not_convert takes a function, not {func!r:.40}.")
    try:
        setattr(func, _MARK, True)
    except AttributeError:  # Bound methods and built-ins take no attributes.
        wrapper: Any = functools.wraps(func)(lambda *args, **kwargs: func(*args, **kwargs))
        return do_not_convert(wrapper)  # type: ignore[no-any-return]
    return func


def converted(callee: Any) -> Any:
    """Return what to call in place of `callee`, so that nodes can make its decisions."""
    kind = type(callee)
    if kind is FunctionType:
        return callee if _MARK in vars(callee) else _converted_function(callee)
    if kind is MethodType:
        return MethodType(converted(callee.__func__), callee.__self__)
    if kind is functools.partial and _MARK not in vars(callee):
        return functools.partial(converted(callee.func), *callee.args, **callee.keywords)
    if callee is locals:
        return _own_locals
    if any(callee is each for each in _APPLY_A_FUNCTION):
        return lambda function, *rest, **more: callee(converted(function), *rest, **more)
    method = next((vars(c)["__call__"] for c in kind.__mro__ if "__call__" in vars(c)), None)
    if type(method) is FunctionType and not isinstance(callee, type):
        rewritten = converted(method)
        if rewritten is not method and not getattr(callee, _MARK, False):
            return MethodType(rewritten, callee)
    return callee


def _converted_function(function: FunctionType) -> FunctionType:
    code, module = function.__code__, function.__globals__
    key = code, code.co_filename  # Equal code can come from two files.
    if key not in _recompiled:
        is_users = not _is_library(str(module.get("__name__")), code.co_filename)
        _recompiled[key] = recompiled(code, module) if is_users else None
    if (rewritten := _recompiled[key]) is None:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells.get(name, _RUNTIME) for name in rewritten.co_freevars)
    result = FunctionType(rewritten, module, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _is_library(module: str, filename: str) -> bool:
    package = module.partition(".")[0]
    is_standard = filename.startswith(sysconfig.get_path("stdlib") + os.sep)
    return package in _LIBRARIES or (is_standard and package in sys.stdlib_module_names)


def _own_locals() -> dict[str, Any]:
    found = sys._getframe(1).f_locals
    return {name: value for name, value in found.items() if name not in (FRAME, RUNTIME)}


_RUNTIME = CellType(
    SimpleNamespace(
        Frame=decisions.Frame,
        choice=decisions.choice,
        comparisons=decisions.comparisons,
        conjunction=decisions.conjunction,
        converted=converted,
        decided=decisions.decided,
        defined=merging.defined,
        disjunction=decisions.disjunction,
        negation=decisions.negation,
        watched=merging.watched,
        will_assign=merging.will_assign,
    )
)
"""Rewritten code calls these through a free variable, which leaves its globals alone."""
