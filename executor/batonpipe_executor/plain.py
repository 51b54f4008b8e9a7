"""Operator state to and from JSON values, exactly and without pickle."""

import base64
import math
from collections import OrderedDict
from typing import Any

import numpy as np

_ALLOWED = "None, bool, int, float, str, bytes, list, tuple, dict, and NumPy arrays and scalars"


def encode(value: Any) -> Any:
    """A deep copy made of JSON values. Each JSON object has one key, which names a Python type."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        data = np.asarray(value)
        return {tag: [data.dtype.str, list(data.shape), base64.b64encode(data.tobytes()).decode()]}
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is tuple:
        return {"tuple": [encode(item) for item in value]}
    if type(value) in (dict, OrderedDict):  # A Counter, say, would behave differently as a dict.
        pairs = [[encode(key), encode(item)] for key, item in value.items()]
        return {"dict" if type(value) is dict else "ordered": pairs}
    if type(value) is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}. Use only {_ALLOWED}.")


def decode(value: Any) -> Any:
    """A fresh copy of what `encode` was given."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("array" | "scalar" as tag, [dtype, shape, data])]:
            array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            return array if tag == "array" else array[()]
        case [("float", text)]:
            return float(text)
        case [("tuple", items)]:
            return tuple(map(decode, items))
        case [("dict" | "ordered" as tag, pairs)]:
            entries = {decode(key): decode(item) for key, item in pairs}
            return entries if tag == "dict" else OrderedDict(entries)
        case [("bytes", data)]:
            return base64.b64decode(data)
    raise ValueError(f"unknown value with keys {list(value)}")
