"""Reads a text file whole, from a path or a URL, whatever its line ends and Unicode encoding."""

import io
import json

from batonpipe_executor.io.urls import shown
from batonpipe_executor.skipping import SKIP_HINT

from ...storage.files import Storage
from ...storage.opening import reason


def read_text(storage: Storage, path: str, what: str) -> str:
    """Lines end with a line feed. Bytes that are not UTF-8 come as surrogate escapes."""
    try:
        data = storage.read(path)
    except OSError as error:
        raise unreadable(what, path, error) from error
    encoding = json.detect_encoding(data)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()


def unreadable(what: str, path: str, error: OSError) -> ValueError:
    return ValueError(f"{what} {shown(path)} cannot be read: {reason(error, path).rstrip('.')}.")


def unreadable_sample(what: str, path: str, error: OSError) -> ValueError:
    """For a sample, whose file the engine names."""
    return ValueError(f"{what} cannot be read ({reason(error, path)}). {SKIP_HINT}")
