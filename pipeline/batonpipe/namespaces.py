"""Finds the built-in operators, and publishes them in nested modules such as `fn.readers`."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from batonpipe_executor.graph.operator import Operator

from .compatibility import OLD_NAMES

OPERATORS: dict[str, Any] = {}
"""The functions in `fn`, by their current names."""


def discover(domains: Iterable[str]) -> dict[str, Any]:
    for domain in domains:
        package = importlib.import_module(f"{__package__}.{domain}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for name, value in vars(importlib.import_module(found.name)).items():
                is_operator = isinstance(getattr(value, "operator", None), Operator)
                if is_operator and value.__module__ == found.name and not name.startswith("_"):
                    OPERATORS[value.operator.name] = value
    return OPERATORS


def old_names() -> dict[str, str]:
    return {old: new for old, new in OLD_NAMES.items() if new in OPERATORS and old not in OPERATORS}


def publish(root: str, members: Mapping[str, Any], spell: Callable[[str], str] = str) -> None:
    """Put the members into the module `root`. Their old names work too, but are not listed."""
    _prepare(sys.modules[root])
    for name, member in members.items():
        _place(root, spell(name), member, is_listed=True)
    for old, new in old_names().items():
        _place(root, spell(old), members[new], is_listed=False)


def _place(root: str, path: str, member: Any, is_listed: bool) -> None:
    module = sys.modules[root]
    name, _, rest = path.partition(".")
    if is_listed and name not in module.__all__:
        module.__all__.append(name)
    if not rest:
        setattr(module, name, member)
        return
    inner = f"{root}.{name}"
    if name not in vars(module):
        sys.modules[inner] = vars(module)[name] = _prepare(ModuleType(inner))
    _place(inner, rest, member, is_listed)


def _prepare(module: ModuleType) -> ModuleType:
    vars(module).setdefault("__all__", [])
    vars(module)["__getattr__"] = partial(_lacks, module.__name__.removeprefix("batonpipe."))
    return module


def _lacks(namespace: str, name: str) -> Any:
    raise AttributeError(
        f"batonpipe has no operator {namespace}.{name}. docs/reference.md lists those it has, "
        "and docs/operators.md shows how to write one with @batonpipe.per_sample."
    )
