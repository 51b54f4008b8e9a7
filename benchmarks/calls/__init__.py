"""What `operators.py` measures. Each module has the `CALLS` for one group of operators."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

BATCH_SIZE = 32


class Call(NamedTuple):
    inputs: str
    """Names from `feeds`, with spaces between."""
    graph: Callable[..., Any]
    """From the library and the inputs to the outputs."""


def all_calls() -> dict[str, Call]:
    modules = [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, "calls.")]
    return {name: call for module in modules for name, call in module.CALLS.items()}


@functools.cache
def feeds(root: str) -> dict[str, tuple[Any, str]]:
    """By name, a batch and its layout."""
    paths = (sorted(Path(root).glob("*/*")) * BATCH_SIZE)[:BATCH_SIZE]
    photos = [Image.open(path).convert("RGB") for path in paths]
    crops = np.stack([photo.resize((224, 224)) for photo in photos])
    rng = np.random.default_rng(0)
    corners = [rng.random((1 + n % 14, 2), np.float32) * 0.6 for n in range(BATCH_SIZE)]
    boxes = [np.hstack([c, c + 0.05 + rng.random(c.shape, np.float32) * 0.3]) for c in corners]
    return importlib.import_module("calls.speech").feeds() | {
        "files": ([np.fromfile(path, np.uint8) for path in paths], ""),
        "photos": ([np.array(photo) for photo in photos], "HWC"),
        "crops": (crops, "HWC"),
        "floats": (crops.astype(np.float32), "HWC"),
        "vectors": (rng.random((BATCH_SIZE, 16), np.float32), ""),
        "classes": (rng.integers(0, 1000, (BATCH_SIZE, 1), np.int32), ""),
        "points": (corners, ""),
        "boxes": (boxes, ""),
        "box_labels": ([rng.integers(1, 81, len(each), np.int32) for each in boxes], ""),
    }
