"""A canonical description of the graph as written, and what differs between two of them.

It leaves out what cannot change a result: devices, copies, source lines, and arguments at their
defaults. The last also lets a release add arguments without refusing older checkpoints.
"""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import json
import os
from typing import Any

import numpy as np

from .arguments import Mark
from .graph import Graph, Node, Port
from .operator import REQUIRED, Kind

_LONGEST_TEXT = 64


def describe_graph(graph: Graph) -> dict[str, Any]:
    """Return the JSON form of the graph that a checkpoint stores."""

    def name(port: Port) -> str:
        while port.node.operator.kind is Kind.COPY:
            port = port.node.inputs[0]
        return f"{graph.keys[port.node]}[{port.output}]"

    operators = {
        graph.keys[node]: {
            "type": node.operator.name,
            "inputs": [name(port) for port in node.inputs],
            "arguments": describe_constants(node)
            | {k: f"<{name(p)}>" for k, p in node.varying.items()}
            | ({"if": f"<{name(g.condition)}> is {g.taken}"} if (g := node.guard) else {}),
        }
        for node in graph.nodes
        if node.operator.kind is not Kind.COPY
    }
    return {"operators": operators, "outputs": [name(port) for port in graph.outputs]}


def differences(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Return one phrase for each way in which the graph has changed."""
    old, new = then["operators"], now["operators"]
    found = [f'"{key}" is no longer in the graph' for key in old if key not in new]
    found += [f'"{key}" is new' for key in new if key not in old]
    for key in (key for key in new if key in old):
        for part in ("type", "inputs"):
            if old[key][part] != new[key][part]:
                found.append(f'"{key}" had {part} {old[key][part]}, and has {new[key][part]} now')
        before, after = old[key]["arguments"], new[key]["arguments"]
        for argument in sorted(before.keys() | after.keys()):
            was, is_now = (side.get(argument, "its default") for side in (before, after))
            if was != is_now:
                found.append(f'{argument} of "{key}" was {was}, and is {is_now} now')
    if then["outputs"] != now["outputs"]:
        found.append(f"the outputs were {then['outputs']}, and are {now['outputs']} now")
    return found


def describe_constants(node: Node) -> dict[str, str]:
    texts = {}
    for name, value in node.constants.items():
        parameter = node.operator.arguments[name]
        if Mark.UNRECORDED not in parameter.marks:
            text = canonical_text(value)
            if parameter.default is REQUIRED or text != canonical_text(parameter.default):
                texts[name] = text
    return texts


def canonical_text(value: Any) -> str:
    """Return the value as text. A short one stays readable, and a long one becomes a digest."""
    text = json.dumps(_canonical(value, ()), separators=(",", ":"))
    if len(text) <= _LONGEST_TEXT:
        return text
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()[:32]


def _canonical(value: Any, parents: tuple[int, ...]) -> Any:
    if id(value) in parents:
        return "<cycle>"
    inner = functools.partial(_canonical, parents=(*parents, id(value)))
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, np.ndarray | np.generic):
        if value.size > 16 and value.dtype.kind in "biufc":
            little = np.asarray(value, value.dtype.newbyteorder("<"))
            return [value.dtype.name, value.shape, inner(little.tobytes())]
        return [value.dtype.name, value.shape, inner(value.ravel().tolist())]
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, list | tuple | range):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(inner(item)) for item in value)
    if isinstance(value, dict):
        return [[inner(key), inner(item)] for key, item in value.items()]
    if isinstance(value, os.PathLike):
        return inner(os.fspath(value))
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, np.ufunc):  # Only newer NumPys give these a qualified name.
        return value.__name__
    if hasattr(value, "__qualname__"):
        return _name(value)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        # Tensors, pandas' series and PIL's images. One that cannot be read counts by its type.
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return inner(np.asarray(value.detach().cpu() if hasattr(value, "detach") else value))
    if dataclasses.is_dataclass(value) and not hasattr(value, "state_dict"):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return [_name(type(value)), inner(fields)]
    # Other objects can hold caches and handles that differ in every process.
    return _name(type(value))


def _name(function_or_class: Any) -> str:
    """Return the name without the enclosing functions, which make no difference."""
    return str(function_or_class.__qualname__).rpartition("<locals>.")[2]
