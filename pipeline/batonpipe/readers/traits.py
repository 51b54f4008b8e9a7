"""Fingerprints a dataset that is only an object with `__len__` and `__getitem__`.

Items cannot serve, as loading them is slow and often random. So this digests what well-known kinds
of dataset say about themselves. Checkpoints depend on all of it.
"""

import hashlib
import os
from typing import Any

import numpy as np

from batonpipe_executor.fingerprint import canonical_text

_PROBED = 256
"""Of a list or array that holds the data itself, this many items are digested, evenly spaced."""

_HUGGING_FACE = ("_fingerprint",)
_TORCH = ("indices", "targets", "labels")


def fingerprint(dataset: Any) -> str:
    return hashlib.sha256("\0".join(_traits(dataset)).encode(errors="surrogateescape")).hexdigest()


def _traits(dataset: Any) -> list[str]:
    traits = [str(len(dataset))]
    if callable(own := getattr(dataset, "fingerprint", None)):
        return [*traits, canonical_text(own())]
    if isinstance(dataset, list | tuple | range | np.ndarray) or _is_tensor(dataset):
        places = np.unique(np.linspace(0, len(dataset) - 1, _PROBED).astype(int)).tolist()
        return traits + [
            canonical_text(_plain(dataset[index])) for index in places if traits[0] != "0"
        ]
    for name in (*_HUGGING_FACE, *_TORCH):
        value = getattr(dataset, name, None)
        if isinstance(value, str | list | tuple | range | np.ndarray) or _is_tensor(value):
            traits.append(canonical_text(_plain(value)))
    if isinstance(samples := getattr(dataset, "samples", None), list):  # As in ImageFolder.
        paths = (each[0] for each in samples if isinstance(each, tuple) and each)
        traits += [os.path.basename(path) for path in paths if isinstance(path, str | os.PathLike)]
    parts = [getattr(dataset, "dataset", None)]  # Subset, ConcatDataset and TensorDataset.
    for name in ("datasets", "tensors"):
        parts += many if isinstance(many := getattr(dataset, name, None), list | tuple) else []
    return traits + [fingerprint(p) for p in parts if hasattr(p, "__len__") and p is not dataset]


def _is_tensor(value: Any) -> bool:
    return type(value).__module__ == "torch" and hasattr(value, "numpy")


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return value if all(type(item) is int for item in value) else list(map(_plain, value))
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    is_image = hasattr(value, "__array_interface__") and not isinstance(value, np.generic)
    return (
        value.detach().cpu().numpy()
        if _is_tensor(value)
        else np.asarray(value)
        if is_image
        else value
    )
