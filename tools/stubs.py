"""The text of fn.pyi and ops.pyi. A class stands in for each nested module."""

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import replace

from schemas import Parameter, Schema, listed

from batonpipe.frontend import dali_compat, registry
from batonpipe.frontend.registry import POSITIONAL

_HEAD = '''\
"""Written by tools/generate.py. Change the operators, and run `make generate`."""

# ruff: noqa: E501

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import types
from .frontend import registry
from .data_node import DataNode

_T = TypeVar("_T")
_Many: TypeAlias = _T | Sequence[_T] | NDArray[Any]
_Numbers: TypeAlias = float | np.generic | NDArray[Any] | Sequence[_Numbers]
_Input: TypeAlias = DataNode | types.ScalarConstant | _Numbers
_DType: TypeAlias = types.DALIDataType | DTypeLike
_Path: TypeAlias = str | os.PathLike[str]
'''

_OBJECT = """\
Compose = registry.Compose

class _Object:
    @property
    def device(self) -> str: ...
    @property
    def preserve(self) -> bool: ...
"""


def fn_stub(schemas: list[Schema]) -> str:
    return _stub(schemas, "", str, _function)


def ops_stub(schemas: list[Schema]) -> str:
    return _stub(schemas, _OBJECT, dali_compat.class_name, _class)


def _stub(
    schemas: list[Schema],
    preamble: str,
    spell: Callable[[str], str],
    write: Callable[[Schema, str], str],
) -> str:
    dicts: dict[tuple[str, ...], str] = {}
    members = {}
    for schema in schemas:
        rest = "**more: Any"
        if schema.extras is not None:
            name = dali_compat.class_name(schema.name.replace(".", "_"))
            rest = f"**hints: Unpack[{dicts.setdefault(schema.extras, f'_{name}Hints')}]"
        members[spell(schema.name)] = write(schema, rest)
    aliases = {spell(old): spell(new) for old, new in registry.old_names().items()}
    parts = [_HEAD, preamble]
    for names, name in dicts.items():
        parts.append(f"class {name}(TypedDict, total=False):")
        parts += [f"    {each}: Any" for each in names]
    # Inside its class, an old name could hide its target. So it goes by way of a private one.
    private = {old: f"_{old.replace('.', '_')}" for old in aliases if "." in old}
    members |= {old: f"{old.rpartition('.')[2]} = {own}" for old, own in private.items()}
    groups = tuple(f"{old.partition('.')[0]}." for old in private)
    parts.append(_nested({n: text for n, text in members.items() if not n.startswith(groups)}))
    parts += [f"{private.get(old, old)} = {new}" for old, new in aliases.items()]
    parts.append(_nested({n: text for n, text in members.items() if n.startswith(groups)}))
    return "\n".join(parts) + "\n"


def _nested(members: dict[str, str], is_inner: bool = False) -> str:
    groups: dict[str, dict[str, str]] = {}
    parts = []
    for name, text in members.items():
        group, _, rest = name.partition(".")
        if rest:
            groups.setdefault(group, {})[rest] = text
        else:
            parts.append(re.sub("(?m)^def ", "@staticmethod\ndef ", text) if is_inner else text)
    for group, inner in groups.items():
        parts.append(f"class {group}:\n{textwrap.indent(_nested(inner, True), '    ')}")
    return "\n".join(parts)


def _show(parameter: Parameter) -> str:
    text = f"{parameter.name}: {parameter.annotation}"
    if parameter.default is None:
        return text
    # None asks any argument for its default.
    return f"{text}{'' if parameter.annotation == 'Any' else ' | None'} = {parameter.default}"


def _doc(schema: Schema) -> str:
    text = schema.doc.replace("\\", "\\\\") + ("\n" if "\n" in schema.doc else " ")
    return textwrap.indent(f'"""{text}"""', "    ")


def _definitions(name: str, own: list[str], schema: Schema, parameters: list[str], doc: str) -> str:
    """With inputs, a second form takes lists of them."""
    body = f"\n{doc}" if doc else " ..."
    plain = f"def {name}({', '.join(own + parameters)}) -> {schema.returns}:{body}"
    if all(p.annotation != "_Input" for p in schema.parameters):
        return plain
    sets = [*own, "inputs: list[DataNode]", "/", "*more: Any", "**arguments: Any"]
    return f"@overload\n{plain}\n@overload\ndef {name}({', '.join(sets)}) -> Any: ..."


def _function(schema: Schema, rest: str) -> str:
    parameters = [*listed(schema.parameters, _show), rest]
    return _definitions(schema.name.rpartition(".")[2], [], schema, parameters, _doc(schema))


def _class(schema: Schema, rest: str) -> str:
    kinds = inspect.Parameter
    inputs = [
        p for p in schema.parameters if p.kind in (kinds.POSITIONAL_ONLY, kinds.VAR_POSITIONAL)
    ]
    # Any argument may come with either of the two calls.
    arguments = {
        p.name: replace(p, kind=kinds.KEYWORD_ONLY, default=p.default or "...")
        for p in schema.parameters
        if p not in inputs
    }
    late = [p for p in arguments.values() if p.may_vary or p.name == "name"]
    first = [
        replace(arguments.pop(name), kind=kinds.POSITIONAL_OR_KEYWORD)
        for name in POSITIONAL.get(schema.name, ())
    ]
    constructor = ["self", *listed([*first, *arguments.values()], _show), rest]
    call = [*listed(inputs + late, _show), "**arguments: Any"]
    methods = f"def __init__({', '.join(constructor)}) -> None: ...\n"
    methods += _definitions("__call__", ["self"], schema, call, "")
    name = dali_compat.class_name(schema.name).rpartition(".")[2]
    return f"class {name}(_Object):\n{_doc(schema)}\n{textwrap.indent(methods, '    ')}"
