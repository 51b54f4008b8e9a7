"""Stores a pipeline's definition: a cloudpickle of its nodes, in the checkpoints' envelope.

Later releases must read it, so it names nothing internal but the loaders below. Built-in operators
go by name, and the user's own by the arguments that declared them.
"""

import io
import pickle
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import cloudpickle

import batonpipe
from batonpipe_executor.graph.arguments import Mark
from batonpipe_executor.graph.graph import Graph, Guard, Node, Port
from batonpipe_executor.graph.operator import COPY, Kind, Operator
from batonpipe_executor.io import envelope

from . import (
    branches,  # noqa: F401 - it has operators that stored pipelines name
    credentials,
    operators,
)

FORMAT_VERSION = 1
_PYTHON = "{}.{}".format(*sys.version_info)


def dump(settings: dict[str, Any], written: Sequence[Node], outputs: Sequence[Port]) -> bytes:
    # Unused nodes go too, since they count in the keys. In this order, none needs a deep recursion.
    nodes = sorted(Graph(outputs, written).keys, key=lambda node: node.serial)
    file = io.BytesIO()
    pickler = _StoringPickler(file, protocol=5)
    try:
        pickler.dump((settings, nodes, _pairs(outputs)))
    except Exception as error:
        raise TypeError(
            f"This pipeline cannot be serialized: {error}. Pass a generator's function in place "
            "of the generator, and open files and connections on first use."
        ) from error
    credentials.refuse_signed_urls(file.getvalue())
    if pickler.withheld:
        warnings.warn(
            f"The serialized pipeline leaves out {', '.join(sorted(pickler.withheld))} of "
            "storage_options, which may be credentials. Give them to deserialize() as "
            "storage_options=, or through the environment.",
            stacklevel=3,
        )
    python = _PYTHON if pickler.has_code else "any"
    return envelope.seal("pipeline", FORMAT_VERSION, python.encode() + b"\n" + file.getvalue())


def load(
    data: Any, storage_options: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], list[Node], list[Port]]:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"expected bytes, got {type(data).__name__}. For a path, use filename=.")
    try:
        version, body = envelope.unseal("pipeline", bytes(data))
    except envelope.DamageError as problem:
        remedy = "Pass what serialize() wrote; DALI's cannot be read."
        raise ValueError(f"The serialized pipeline {problem}. {remedy}") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"The serialized pipeline {envelope.too_new(version, FORMAT_VERSION)}")
    python, _, pickled = body.partition(b"\n")
    if python.decode() not in ("any", _PYTHON):
        raise ValueError(
            f"The serialized pipeline holds functions compiled by Python {python.decode()}, and "
            f"this is {_PYTHON}. Use that Python, or keep the functions in an importable module."
        )
    settings, nodes, outputs = pickle.loads(pickled)
    if storage_options is not None:
        takers = [node for node in nodes if "storage_options" in node.operator.arguments]
        if not takers:
            raise ValueError("No operator of this pipeline takes storage_options. Leave it out.")
        for node in takers:
            stored = node.constants.get("storage_options") or {}
            node.constants["storage_options"] = credentials.merge_options(stored, storage_options)
    return settings, nodes, [Port(*pair) for pair in outputs]


def _pairs(ports: Sequence[Port]) -> list[tuple[Node, int]]:
    return [(port.node, port.output) for port in ports]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_code = False

    def reducer_override(self, value: Any) -> Any:
        self.has_code |= type(value) is type(dump.__code__)
        if isinstance(value, Node):
            varying = {name: tuple(port) for name, port in value.varying.items()}
            plain = {
                n: getattr(value, n) for n in ("device", "name", "seed", "preserve", "location")
            }
            if value.guard:
                plain["guard"] = (*value.guard.condition, value.guard.taken)
            operator = None if value.operator is COPY else value.operator
            return _node, (operator, _pairs(value.inputs), self.constants(value), varying, plain)
        if isinstance(value, Operator | operators.OperatorFunction):
            operator = value if isinstance(value, Operator) else value.operator
            key = operator.name, operator.kind.value
            if key in operators.BUILT_IN and operators.BUILT_IN[key].operator is operator:
                return _built_in, key
            return _declared, (operator.implementation, key[1], dict(operator.options))
        if isinstance(value, Mark):
            return _mark, (value.name,)
        if isinstance(value, PurePath):
            return _path, (str(value),)
        if isinstance(value, type) and vars(batonpipe).get(name := value.__name__) is value:
            return _public, (name,)
        return super().reducer_override(value)

    def constants(self, node: Node) -> dict[str, Any]:
        return dict(node.constants)


class _StoringPickler(Pickler):
    """Unlike a pipeline's own workers, a file gets no credentials."""

    withheld: frozenset[str] = frozenset()

    def constants(self, node: Node) -> dict[str, Any]:
        constants = dict(node.constants)
        if isinstance(options := constants.get("storage_options"), Mapping):
            constants["storage_options"], withheld = credentials.split_options(options)
            self.withheld = self.withheld.union(withheld)
        return constants


# Stored pipelines call these by name.


def _node(function: Any, inputs: Any, constants: Any, varying: Any, plain: Any) -> Node:
    operator: Operator = COPY if function is None else function.operator
    ports = {name: Port(*pair) for name, pair in varying.items()}
    if guard := plain.get("guard"):
        plain = plain | {"guard": Guard(Port(*guard[:2]), guard[2])}
    return Node(operator, tuple(Port(*pair) for pair in inputs), constants, ports, **plain)


def _built_in(name: str, kind: str) -> operators.OperatorFunction:
    if (name, kind) not in operators.BUILT_IN:
        raise ValueError(f"The serialized pipeline uses {name}, which is new. Upgrade batonpipe.")
    return operators.BUILT_IN[name, kind]


def _declared(implementation: Any, kind: str, options: Any) -> operators.OperatorFunction:
    return operators.OperatorFunction(implementation, Kind(kind), options)


def _mark(name: str) -> Mark:
    return Mark[name]


def _path(text: str) -> Path:
    return Path(text)


def _public(name: str) -> Any:
    return getattr(batonpipe, name)
