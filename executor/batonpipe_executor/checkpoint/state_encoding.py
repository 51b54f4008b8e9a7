"""Operator state to and from JSON values, exactly and without pickle."""

import base64
import importlib
import math
import sys
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

MAX_DEPTH = 64
_TOO_DEEP = f"a state may be nested {MAX_DEPTH} levels deep, and must not contain itself."
_ALLOWED = "None, bool, int, float, str, bytes, list, tuple, dict, and NumPy or torch arrays"


def encode_state(value: Any, depth: int = 0) -> Any:
    """Copy a state into JSON values. Each JSON object has one key, which names a Python type."""
    if value is None or type(value) in (bool, int, str):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    inner = partial(encode_state, depth=depth + 1)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        return {"array" if isinstance(value, np.ndarray) else "scalar": _array(np.asarray(value))}
    if type(value) is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if type(value) is list:
        return [inner(item) for item in value]
    if type(value) is tuple:
        return {"tuple": [inner(item) for item in value]}
    if type(value) in (dict, OrderedDict):  # A Counter, say, would behave differently as a dict.
        pairs = [[inner(key), inner(item)] for key, item in value.items()]
        return {"dict" if type(value) is dict else "ordered": pairs}
    if type(value) is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu:
        return {"tensor": _array(value.detach().numpy())}
    raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}. Use only {_ALLOWED}.")


def _array(array: Any) -> list[Any]:
    return [array.dtype.str, list(array.shape), base64.b64encode(array.tobytes()).decode()]


def decode_state(value: Any) -> Any:
    """Return a fresh copy of what `encode_state` was given."""
    return _decode(value, lambda array: importlib.import_module("torch").from_numpy(array), 0)


def peek_state(value: Any) -> Any:
    """Decode a state with tensors left as arrays. Raise unless `encode_state` can have made it."""
    return _decode(value, lambda array: array, 0)


def _decode(value: Any, tensor: Callable[[Any], Any], depth: int) -> Any:
    if not isinstance(value, list | dict):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    inner = partial(_decode, tensor=tensor, depth=depth + 1)
    if isinstance(value, list):
        return [inner(item) for item in value]
    match list(value.items()):
        case [("array" | "scalar" | "tensor" as tag, [str(dtype), list(shape), data])]:
            array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            return array if tag == "array" else array[()] if tag == "scalar" else tensor(array)
        case [("float", str(text))]:
            return float(text)
        case [("tuple", items)]:
            return tuple(map(inner, items))
        case [("dict" | "ordered" as tag, pairs)]:
            entries = {inner(key): inner(item) for key, item in pairs}
            return entries if tag == "dict" else OrderedDict(entries)
        case [("bytes", data)]:
            return base64.b64decode(data)
    raise ValueError(f"unknown value with keys {list(value)}")
