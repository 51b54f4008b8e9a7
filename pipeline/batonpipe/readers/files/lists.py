"""Reads a text file with a file name, and perhaps a label, on each line."""

from array import array
from pathlib import Path

import numpy as np

from batonpipe_executor.io.urls import shown

from ...storage.files import Storage
from ...storage.opening import reason
from .labels import MAY_BE_THOUSANDS, as_labels, by_position
from .lines import EXPECTED, Entries, LineError, LineParser
from .names import PackedNames
from .text import read_blocks


def read_list(
    location: str | Path, root: str | Path, storage: Storage | None = None
) -> tuple[PackedNames, np.ndarray]:
    """The names, which are relative to `root`, and their labels."""
    names, values, lines = PackedNames(), array("d"), array("q")
    path, storage = shown(location), storage or Storage()
    parser, points = LineParser(str(root), storage), _Points()
    try:
        for first, block in read_blocks(location, storage):
            entries = parser.parse_block(first, block)
            names.extend(entries.names)
            if any(entries.labels):
                values.fromlist(list(map(float, entries.labels)))
                lines.fromlist(entries.numbers)
                points.see(entries)
        parser.finish()
        points.finish()
    except LineError as error:
        raise ValueError(f"{path}, {error}") from None
    except OSError as error:
        raise ValueError(f"file_list {path} cannot be read: {reason(error, path)}.") from error
    if not names:
        raise ValueError(f"{path} lists no files. {EXPECTED}")
    if not values:
        return names, by_position(len(names))
    return names, as_labels(values, lambda index: f"{path}, line {lines[index]}")


class _Points:
    """Refuses 1.000, a thousand in much of Europe, unless a label such as 0.5 settles it."""

    def __init__(self) -> None:
        self._are_decimal = False
        self._doubt: tuple[int, str] | None = None

    def see(self, entries: Entries) -> None:
        if self._are_decimal or "." not in "".join(entries.labels):
            return
        for number, label in zip(entries.numbers, entries.labels, strict=True):
            if MAY_BE_THOUSANDS(label):
                self._doubt = self._doubt or (number, label)
            elif "." in label:
                self._are_decimal = True

    def finish(self) -> None:
        if self._doubt and not self._are_decimal:
            number, label = self._doubt
            advice = f"Write {label}0 on this line if it is decimal, or else remove all points."
            raise LineError(number, label, "may have a decimal or a thousands point", advice)
