"""Describes for checkpoints a dataset that is only an object with `__len__` and `__getitem__`.

Its items cannot serve, since loading them is slow and often random. So the fingerprint digests what
well-known kinds of dataset say about themselves, and can never change. The evidence adds the lists
of names and ids among its attributes, which `os.listdir`, `glob` and sets give in any order.
"""

import hashlib
import inspect
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.graph import canonical_text
from batonpipe_executor.api.operators import Evidence
from batonpipe_executor.io.urls import shared_folder, shown

_PROBED = 256
"""Of a list or array that holds the data itself, this many items are digested, evenly spaced."""
_LISTS = ("indices", "targets", "labels", "samples")
"""What torch's datasets, and those written like them, call their contents."""
_MOST_LEVELS, _MOST_OBJECTS, _MOST_FIELDS = 3, 256, 8


def fingerprint(dataset: Any) -> str:
    return hashlib.sha256("\0".join(_traits(dataset)).encode(errors="surrogateescape")).hexdigest()


def _traits(dataset: Any) -> list[str]:
    length = len(dataset)
    places = np.unique(np.linspace(0, length - 1, _PROBED).astype(int)).tolist() if length else []
    traits = [str(length)]
    if callable(own := getattr(dataset, "fingerprint", None)):
        return [*traits, canonical_text(own())]
    if isinstance(dataset, list | tuple | range | np.ndarray) or hasattr(dataset, "detach"):
        return traits + [canonical_text(item) for item in _rootless([dataset[n] for n in places])]
    if hasattr(dataset, "with_format") and hasattr(dataset, "column_names"):
        # Hugging Face's own fingerprint changes with a file's place and date. These are raw rows.
        rows = dataset.with_format("arrow")[places].to_pylist()
        return [*traits, canonical_text(_rootless(rows))]
    for name in _LISTS:
        value = getattr(dataset, name, None)
        if hasattr(value, "__len__"):
            traits.append(canonical_text(_rootless(value)))
    parts = [getattr(dataset, "dataset", None)]  # Subset, ConcatDataset and TensorDataset.
    for name in ("datasets", "tensors"):
        parts += many if isinstance(many := getattr(dataset, name, None), list | tuple) else []
    return traits + [fingerprint(p) for p in parts if hasattr(p, "__len__") and p is not dataset]


def _rootless(value: Any) -> Any:
    """The same without the folder that all paths in it share, which may move."""
    paths: list[str] = []

    def note(path: str) -> str:
        paths.append(path)
        return path

    _map_paths(value, note)
    root = len(shared_folder(paths))
    return _map_paths(value, lambda path: path[root:]) if root else value


def _map_paths(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, os.PathLike) or (type(value) is str and ("/" in value or os.sep in value)):
        return change(os.fspath(value))
    if type(value) is dict:
        return {key: _map_paths(item, change) for key, item in value.items()}
    is_nested = isinstance(value, list | tuple) and not {int, float}.issuperset(map(type, value))
    return [_map_paths(item, change) for item in value] if is_nested else value


def list_evidence(dataset: Any) -> Evidence:
    digests, length = {}, len(dataset)
    for label, column in _columns(dataset):
        are_names = isinstance(column[0], str | os.PathLike)
        if not (texts := _names(column) if are_names else _ids(column)):
            continue
        # A name for each item says what the items are. Any other list may be a log or a cache,
        # so its label changes with its entries, and only another order of the same ones counts.
        entries = "" if are_names and len(texts) == length else f"#{sum(map(zlib.crc32, texts)):x}"
        digest = hashlib.sha256(b"\0".join(texts)).hexdigest()[:32]
        digests[f"entries in its dataset's {label}{entries}"] = digest
    return Evidence(digests)


def _columns(dataset: Any) -> Iterator[tuple[str, Sequence[Any]]]:
    """The lists in the dataset and in the objects that it holds, with records taken apart."""
    pending, seen = [("", dataset, 0)], {id(dataset)}
    for path, owner, level in pending:
        for name, value in _fields(owner).items():
            label = f"{path}.{name}".lstrip(".")
            if isinstance(value, list | tuple | np.ndarray) and getattr(value, "ndim", 1) == 1:
                if (
                    len(value)
                    and hasattr(value[0], "__getitem__")
                    and hasattr(value[0], "__dict__")
                ):
                    value = dict(enumerate(value[:_MOST_OBJECTS]))  # These are further datasets.
                else:
                    yield from _split(label, value)
                    continue
            elif type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy"):
                for column, series in value.items() if value.ndim == 2 else [("", value)]:
                    yield from _split(f"{label}.{column}".rstrip("."), series.to_numpy())
                continue
            if level < _MOST_LEVELS and len(seen) < _MOST_OBJECTS and id(value) not in seen:
                seen.add(id(value))
                pending.append((label, value, level + 1))


def _fields(owner: Any) -> Mapping[Any, Any]:
    if isinstance(owner, dict):
        return owner if len(owner) <= _MOST_OBJECTS else {}
    if isinstance(owner, list | tuple):
        return dict(enumerate(owner[:_MOST_OBJECTS]))
    if inspect.ismodule(owner) or inspect.isclass(owner) or inspect.isroutine(owner):
        return {}
    slots = inspect.getmembers_static(type(owner), inspect.ismemberdescriptor)
    own: Mapping[str, Any] = getattr(owner, "__dict__", {})
    return {**own, **{name: getattr(owner, name, None) for name, _ in slots if name[:2] != "__"}}


def _split(label: str, rows: Any) -> Iterator[tuple[str, Sequence[Any]]]:
    """A list of names or integers as it is, and a list of records as its columns of names."""
    if len(rows) < 2:
        return
    if isinstance(rows[0], str | os.PathLike | int | np.integer):
        yield label, rows
        return
    first = _fields(rows[0])
    for key in [key for key in first if isinstance(first[key], str | os.PathLike)][:_MOST_FIELDS]:
        try:
            is_indexed = isinstance(rows[0], dict | list | tuple)
            yield f"{label}.{key}", [row[key] if is_indexed else getattr(row, key) for row in rows]
        except (LookupError, TypeError, AttributeError):
            continue


def _names(column: Sequence[Any]) -> list[bytes]:
    """The names without the folder that all of them share, which may move."""
    if not all(isinstance(each, str | os.PathLike) for each in column):
        return []
    names = [shown(each).replace(os.sep, "/") for each in column]
    root = len(shared_folder(names))
    return [name[root:].encode(errors="backslashreplace") for name in names]


def _ids(column: Sequence[Any]) -> list[bytes]:
    """The integers if they all differ. Others are more likely counts or labels."""
    values = column.tolist() if isinstance(column, np.ndarray) else column
    if not all(isinstance(each, int | np.integer) for each in values):
        return []
    return [b"%d" % each for each in values] if len(set(values)) == len(values) else []
