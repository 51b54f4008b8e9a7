"""Reads a text file, whole or in blocks of lines, whatever its line ends and Unicode encoding."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from batonpipe_executor.api.operators import SKIP_HINT
from batonpipe_executor.io.urls import shown

from ....storage.files import Storage, reason

MAX_LINE = 2**20
_BLOCK = 2**16


_ASCII_IN_UTF16 = re.compile(rb"(?:[\t-~]\0){3}")


def read_blocks(location: str | Path, storage: Storage | None = None) -> Iterator[tuple[int, str]]:
    """Yield each block with the number of its first line. Every line ends with a line feed.

    Bytes that are not UTF-8 come as surrogate escapes, and damaged UTF-16 as U+FFFD.
    """
    path = shown(location)
    with (storage or Storage()).open(str(location)) as file:
        encoding = _encoding(file.read(4096))
        file.seek(0)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors) as text:
            number = 1
            while block := text.read(_BLOCK):
                block = (block + text.readline(MAX_LINE + 1)).removesuffix("\n")
                if "\0" in block:
                    number += block.count("\n", 0, block.index("\0"))
                    raise ValueError(
                        f"{path}, line {number}: this is not text, as it holds a zero byte. "
                        "Save the list as UTF-8, with one file on each line."
                    )
                last = number + block.count("\n")
                if len(block) - block.rfind("\n") - 1 > MAX_LINE:
                    raise ValueError(
                        f"{path}, line {last}: it has over {MAX_LINE:,} characters. "
                        "Put one file on each line."
                    )
                yield number, block + "\n"
                number = last + 1


def _encoding(head: bytes) -> str:
    # The standard library knows the byte-order marks, but without one needs ASCII at the start.
    encoding = json.detect_encoding(head)
    if encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        found = _ASCII_IN_UTF16.search(head)
        return ("utf-16-le", "utf-16-be")[found.start() % 2] if found else encoding
    return encoding


def read_text(storage: Storage, path: str, what: str) -> str:
    """Read a text with line feeds as line ends. Bytes that are not UTF-8 become surrogates."""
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
    """Return the error for an unreadable sample. The engine adds the file's name to it."""
    return ValueError(f"{what} cannot be read ({reason(error, path)}). {SKIP_HINT}")
