"""Opens the recordings that a command names."""

import os
from collections.abc import Sequence

from batonpipe_executor.io.urls import is_url, join, shown
from batonpipe_executor.recording import Recording, RecordingError

from ..storage.files import Storage
from .terminal import BadInput


def load_all(paths: Sequence[str]) -> dict[str, Recording]:
    """By a name for people. A folder stands for the recordings in it."""
    found: dict[str, Recording] = {}
    try:
        for path in paths:
            for each in _within(path):
                name = shown(each)
                while name in found:
                    name += " (again)"
                found[name] = Recording.load(each)
    except (RecordingError, OSError, ValueError) as error:
        raise BadInput(str(error)) from error
    return found


def _within(path: str) -> list[str]:
    if is_url(path) and path.endswith("/"):
        names = [name for name in Storage().listing(path) if "/" not in name]
    elif os.path.isdir(path):
        names = sorted(os.listdir(path))
    else:
        return [path]
    if not (names := [name for name in names if name.endswith(".recording")]):
        raise ValueError(f"{shown(path)} holds no *.recording file. Name the files themselves.")
    return [join(path, name) for name in names]
