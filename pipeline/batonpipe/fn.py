"""Every built-in operator, under its DALI name: `fn.resize`, `fn.readers.file`, ...

The names come from the operators themselves, so a new one needs no entry here.
"""

import importlib
import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

from batonpipe_executor.operator import Operator

_DOMAINS = ("readers", "image", "tensor", "sources")

__all__: list[str] = []


def _lacks(namespace: str, name: str) -> Any:
    raise AttributeError(
        f"batonpipe has no operator {namespace}.{name}. docs/operators.md lists those it has, "
        "and shows how to write one with @batonpipe.per_sample."
    )


def __getattr__(name: str) -> Any:
    return _lacks("fn", name)


def _publish(function: Any) -> None:
    module = sys.modules[__name__]
    *groups, leaf = function.operator.name.split(".")
    for group in groups:
        if group not in vars(module):
            child = sys.modules[f"{module.__name__}.{group}"] = ModuleType(f"{__name__}.{group}")
            vars(child).update(__all__=[], __getattr__=partial(_lacks, f"fn.{group}"))
            setattr(module, group, child)
            module.__all__.append(group)
        module = getattr(module, group)
    setattr(module, leaf, function)
    module.__all__.append(leaf)


def _discover() -> None:
    for domain in _DOMAINS:
        package = importlib.import_module(f"{__package__}.{domain}")
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for name, value in vars(importlib.import_module(found.name)).items():
                is_operator = isinstance(getattr(value, "operator", None), Operator)
                if is_operator and value.__module__ == found.name and not name.startswith("_"):
                    _publish(value)


_discover()
