"""A COCO dataset's annotations as a few arrays, which can be stored and digested."""

import hashlib
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.batch import Array

from .names import to_bytes, to_text

_FILE = "batonpipe-coco-1.npz"


class Table(NamedTuple):
    """The first five have a row per sample. A span is a first row and the one after the last."""

    names: Any
    ids: Array
    sizes: Array
    """Width and height, or zeros where the file has none."""
    box_spans: Array
    part_spans: Array
    boxes: Array
    labels: Array
    parts: Array
    """Of each polygon or run-length mask: its box's row, a span, and 1 if that is of `runs`."""
    vertices: Array
    """In pixels."""
    runs: Array
    class_names: Any
    has_masks: Any
    is_relative: Any

    def digest(self, of_names: str, fields: list[str]) -> str:
        """Stored checkpoints hold this value, so it must never change."""
        sha = hashlib.sha256(of_names.encode())
        for name in fields:
            values = np.asarray(getattr(self, name))
            sha.update(f"\0{name}{values.shape}".encode())
            sha.update(values.astype(values.dtype.newbyteorder("<"), copy=False).ravel().data)
        return sha.hexdigest()


def save(table: Table, folder: Path) -> None:
    arrays = table._asdict()
    for name in ("names", "class_names"):
        text = "".join(f"{each}\0" for each in arrays[name])
        arrays[name] = np.frombuffer(to_bytes(text), np.uint8)
    partial = folder / f".{uuid.uuid4().hex}.npz"  # Several ranks may be saving at once.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            np.savez(partial, **arrays)
            os.replace(partial, folder / _FILE)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ValueError(
            f"the annotations cannot be saved in {folder}: {error.strerror}. "
            "Choose another save_preprocessed_annotations_dir."
        ) from error


def load(folder: Path) -> Table:
    try:
        with open(folder / _FILE, "rb") as file, np.load(file) as stored:
            arrays = {name: stored[name] for name in Table._fields}
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{folder / _FILE} cannot be read ({getattr(error, 'strerror', error)}), and "
            "batonpipe does not read DALI's preprocessed annotations. Write it from the "
            "annotations_file with save_preprocessed_annotations=True."
        ) from error
    for name in ("names", "class_names"):
        arrays[name] = tuple(to_text(arrays[name].tobytes()).split("\0")[:-1])
    return Table(**arrays)
