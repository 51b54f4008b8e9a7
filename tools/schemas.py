"""Describes each built-in operator in text that depends on no version of Python or NumPy."""

import collections.abc
import enum
import inspect
import typing
from dataclasses import dataclass, fields
from typing import Any, Literal, NewType

import numpy as np

import batonpipe
from batonpipe.frontend import dali_compat, registry
from batonpipe.frontend.operator import _signature
from batonpipe_executor.graph.arguments import Location, OutputType, Weights, unwrap
from batonpipe_executor.graph.dataset import Ordering
from batonpipe_executor.graph.operator import Kind

COMMON = {"seed": "int", "name": "str", "device": "str", "preserve": "bool"}
ORDERING = [field.name for field in fields(Ordering)]
_SCALARS = {bool: "bool | int", int: "int", float: "float", str: "str", Location: "_Path"}
"""A flag may be an int, since DALI's scripts pass 0 and 1."""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Any
    default: str | None
    annotation: str
    may_vary: bool


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: list[Parameter]
    devices: tuple[str, ...]
    returns: str
    doc: str
    extras: tuple[str, ...] | None
    """The hints and other spellings that it takes, or None if its signature is open."""


def all_schemas() -> list[Schema]:
    return [_schema(function) for _, function in sorted(registry.OPERATORS.items())]


def _schema(function: Any) -> Schema:
    operator = function.operator
    given, whole = inspect.signature(function).parameters, _signature(operator).parameters
    named = {name: p for name, p in given.items() if p.kind is not p.VAR_KEYWORD}
    hints, is_open = _hints(operator.implementation, operator.kind), named != dict(given)
    if all(p.kind is p.VAR_POSITIONAL for p in named.values()):  # It passes everything on.
        named, is_open = dict(whole), False
    if is_open:
        hints |= typing.get_type_hints(function)
        passed_on = [*ORDERING, *COMMON] if operator.kind is Kind.READER else COMMON
        named |= {name: whole[name] for name in passed_on if name in whole and name not in named}
    parameters = []
    for name, p in named.items():
        may_vary = name in operator.arguments and operator.arguments[name].may_vary
        if p.kind is p.POSITIONAL_ONLY or (p.kind is p.VAR_POSITIONAL and not is_open):
            annotation = "_Input"
        else:
            annotation = COMMON.get(name) or _annotation(hints.get(name, Any))
            annotation += " | DataNode" if may_vary and annotation != "Any" else ""
        default = None if p.default is p.empty else _literal(p.default)
        parameters.append(Parameter(name, p.kind, default, annotation, may_vary))
    spellings = [old for old, new in dali_compat.SPELLINGS.items() if new in named]
    extras = sorted({*dali_compat.hints_of(operator.name), *spellings} - named.keys())
    returns = "Any"
    if not is_open and "outputs" not in operator.options:
        returns = "DataNode" if operator.count_outputs({}) == 1 else "list[DataNode]"
    doc = inspect.cleandoc(function.__doc__ or operator.implementation.__doc__ or "")
    extra_names = None if is_open else tuple(extras)
    return Schema(operator.name, parameters, operator.devices, returns, doc, extra_names)


def _hints(implementation: Any, kind: Kind) -> dict[str, Any]:
    owners = [implementation]
    if isinstance(implementation, type):
        owners = [implementation.__init__, implementation.__call__]
    hints = {}
    for owner in owners + ([Ordering] if kind is Kind.READER else []):
        hints |= typing.get_type_hints(owner, include_extras=True)
    return hints


def _annotation(hint: Any) -> str:
    """What a caller may pass, apart from None. The converters take more than they give."""
    plain = unwrap(hint)[0]
    origin, parts = typing.get_origin(plain), typing.get_args(plain)
    if origin is tuple and parts[-1:] == (...,):
        return "Any" if (item := _annotation(parts[0])) == "Any" else f"_Many[{item}]"
    if origin is Literal:  # A variable that holds one of them has the wider type.
        return "str" if all(isinstance(part, str) for part in parts) else "Any"
    if origin is collections.abc.Callable:
        return "Callable[..., Any]"
    if plain is OutputType:
        return "_DType"
    if plain is Weights:
        return "_Many[float]"
    if (origin or plain) is np.dtype:
        return "_DType"
    if isinstance(plain, enum.EnumType) and plain.__name__ in batonpipe.types.__all__:
        return f"types.{plain.__name__}"
    return _SCALARS.get(plain, "Any") if isinstance(plain, type | NewType) else "Any"


def _literal(value: Any) -> str:
    if isinstance(value, np.dtype):
        value = batonpipe.types.to_dali_type(value)
    if isinstance(value, enum.Enum):
        return f"types.{value.name}" if value.name in batonpipe.types.__all__ else "..."
    if isinstance(value, np.generic):
        return _literal(value.item())
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        return f'"{value}"'
    is_plain = value is None or (isinstance(value, int | float) and abs(value) < float("inf"))
    return repr(value) if is_plain else "..."


def listed(parameters: list[Parameter], show: Any) -> list[str]:
    """The parameters as `show` writes them, with the `/` and `*` between their kinds."""
    kinds = inspect.Parameter
    only = [show(p) for p in parameters if p.kind is kinds.POSITIONAL_ONLY]
    either = [show(p) for p in parameters if p.kind is kinds.POSITIONAL_OR_KEYWORD]
    star = [f"*{show(p)}" for p in parameters if p.kind is kinds.VAR_POSITIONAL]
    keywords = [show(p) for p in parameters if p.kind is kinds.KEYWORD_ONLY]
    return only + ["/"] * bool(only) + either + (star or ["*"] * bool(keywords)) + keywords
