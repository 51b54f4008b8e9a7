"""Digests the lists of names and ids among a dataset's attributes, as evidence for checkpoints.

Such lists often come from `os.listdir`, `glob` or a set, and so in another order after a restart.
The same indices then name other items, which a restore has to notice.
"""

import hashlib
import inspect
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.operators import Evidence
from batonpipe_executor.io.urls import shared_folder, shown

_MOST_LEVELS, _MOST_OBJECTS, _MOST_FIELDS = 3, 256, 8
_LONGEST_WHOLE, _PROBED = 1 << 17, 4096
"""Of a list longer than `_LONGEST_WHOLE`, only `_PROBED` entries are digested."""
_EXTENSION = re.compile(r"\*?\.\w+")


class _Column(NamedTuple):
    label: str
    entries: Sequence[Any]
    length: int
    """This is the length of the whole list, of which `entries` may be an evenly spaced part."""


def list_evidence(dataset: Any) -> Evidence:
    digests = {}
    for label, entries, length in _columns(dataset):
        are_names = isinstance(entries[0], str | os.PathLike)
        if not (texts := _names(entries) if are_names else _ids(entries)):
            continue
        # A name for each item says what the items are. Any other list may be a log or a cache, so
        # its label changes with its entries, and only another order of the same ones counts. For a
        # list that is not read whole, the length has to stand for the entries.
        if not (are_names and length == len(dataset)):
            label += f"#{sum(map(zlib.crc32, texts)) if length == len(texts) else length:x}"
        digest = hashlib.sha256(b"\0".join(texts)).hexdigest()[:32]
        digests[f"entries in its dataset's {label}"] = digest
    return Evidence(digests)


def _columns(dataset: Any) -> Iterator[_Column]:
    """Yield the lists in the dataset and in the objects that it holds, with records taken apart."""
    pending, seen = [("", dataset, 0)], {id(dataset)}
    for path, owner, level in pending:
        for name, value in _fields(owner).items():
            label = f"{path}.{name}".lstrip(".")
            if (lists := _lists_in(value)) is not None:
                for part, rows in lists.items():
                    if len(rows) > 1:
                        yield from _split(_Column(label + part, _probe(rows), len(rows)))
            elif level < _MOST_LEVELS and len(seen) < _MOST_OBJECTS and id(value) not in seen:
                seen.add(id(value))
                pending.append((label, value, level + 1))


def _fields(owner: Any) -> Mapping[Any, Any]:
    if isinstance(owner, dict):
        return owner if len(owner) <= _MOST_OBJECTS else {}
    if isinstance(owner, list | tuple | np.ndarray):
        return dict(enumerate(owner[:_MOST_OBJECTS])) if getattr(owner, "ndim", 1) else {}
    if inspect.ismodule(owner) or inspect.isclass(owner) or inspect.isroutine(owner):
        return {}
    if type(owner).__module__ == "datasets.table":
        return {}  # Hugging Face may store the same rows in any order, and maps indices to them.
    slots = inspect.getmembers_static(type(owner), inspect.ismemberdescriptor)
    own: Mapping[str, Any] = getattr(owner, "__dict__", {})
    return {**own, **{name: getattr(owner, name, None) for name, _ in slots if name[:2] != "__"}}


def _lists_in(value: Any) -> dict[str, Any] | None:
    """Return the value's lists by their part of the label, or None if it is no list or table."""
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if library == "pandas" and kind == "DataFrame":
        arrays = {f".{name}": column.array for name, column in value.items()}
        return arrays | {".index": value.index}
    if library == "pandas" and hasattr(value, "to_numpy"):
        return {"": getattr(value, "array", value)}
    if library == "pyarrow" and hasattr(value, "to_pylist"):
        names = getattr(value, "column_names", None)
        columns = {f".{name}": value[name] for name in names} if names else {"": value}
        return {k: v for k, v in columns.items() if re.match("u?int|(large_)?string", str(v.type))}
    if library == "torch" and kind == "Tensor":
        holds_ids = value.is_cpu and not value.is_sparse and "int" in str(value.dtype)
        return _lists_in(value.numpy()) if holds_ids else {}
    if isinstance(value, np.ndarray) and (value.ndim != 1 or value.dtype.kind != "O"):
        if value.dtype.names and value.ndim == 1:
            return {f".{name}": value[name] for name in value.dtype.names[:_MOST_FIELDS]}
        if value.dtype.kind not in "iuOSU" or value.ndim not in (1, 2):
            return {}
        if value.ndim == 2:
            return {f".{number}": column for number, column in enumerate(value.T[:_MOST_FIELDS])}
        return {"": value}
    if type(value) is dict and len(value) > 1 and all(n in value for n in range(len(value))):
        value = [value[number] for number in range(len(value))]
    if isinstance(value, list | tuple | np.ndarray):
        first = value[0] if len(value) else None
        are_datasets = hasattr(type(first), "__getitem__") and type(first).__dictoffset__
        return None if are_datasets and not isinstance(first, dict) else {"": value}
    return None


def _probe(rows: Any) -> Sequence[Any]:
    """Return the rows as Python's own values: all of them or, of a long list, some."""
    if len(rows) > _LONGEST_WHOLE:
        indices = np.linspace(0, len(rows) - 1, _PROBED).astype(int)
        rows = _take(rows, indices)
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "S":
        rows = np.char.decode(rows, errors="surrogateescape")
    if isinstance(rows, list | tuple):
        return rows
    values: list[Any] = rows.to_pylist() if hasattr(rows, "to_pylist") else rows.tolist()
    return values


def _take(rows: Any, indices: Any) -> Any:
    if isinstance(rows, list | tuple):
        return [rows[n] for n in indices]
    return rows[indices] if isinstance(rows, np.ndarray) else rows.take(indices)


def _split(column: _Column) -> Iterator[_Column]:
    """Yield a list of names or integers as it is, and a list of records as such columns."""
    label, rows, length = column
    if _is_name_or_id(rows[0]):
        yield column
        return
    is_indexed = isinstance(rows[0], dict | list | tuple)
    fields = _fields(rows[0]) if not isinstance(rows[0], np.ndarray) else {}
    for key in [key for key in fields if _is_name_or_id(_first(fields[key]))][:_MOST_FIELDS]:
        try:
            entries = [_first(row[key] if is_indexed else getattr(row, key)) for row in rows]
        except (LookupError, TypeError, AttributeError):
            continue
        yield _Column(f"{label}.{key}", entries, length)


def _is_name_or_id(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | int | np.integer)


def _first(field: Any) -> Any:
    """Return the field or, if it is a list such as a clip's frames, its first entry."""
    return field[0] if type(field) in (list, tuple) and field else field


def _names(column: Sequence[Any]) -> list[bytes]:
    """Return the names without the folder that all of them share, which may move."""
    if not all(isinstance(each, str | os.PathLike) for each in column):
        return []
    names = [shown(each).replace(os.sep, "/") for each in column]
    if all(map(_EXTENSION.fullmatch, names)):
        return []
    root = len(shared_folder(names))
    return [name[root:].encode(errors="backslashreplace") for name in names]


def _ids(column: Sequence[Any]) -> list[bytes]:
    """Return the integers if they all differ. Others are more likely counts or labels."""
    if not all(isinstance(each, int | np.integer) for each in column):
        return []
    return [b"%d" % each for each in column] if len(set(column)) == len(column) else []
