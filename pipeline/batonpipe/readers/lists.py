"""Reads a text file with a file name, and perhaps a label, on each line."""

import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .labels import as_labels, by_position
from .lines import EXPECTED, LineError, LineParser
from .names import PackedNames
from .opening import reason
from .text import read_blocks

_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}").fullmatch


def read_list(path: Path, root: Path) -> tuple[PackedNames, np.ndarray]:
    """The names, which are relative to `root`, and their labels."""
    names, values, lines, points = PackedNames(), array("d"), array("q"), _Points()
    try:
        for numbers, some_names, labels in _entries(path, root):
            names.extend(some_names)
            values.fromlist(list(map(float, labels)))
            lines.fromlist(list(numbers))
            points.see(numbers, labels)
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


def _entries(path: Path, root: Path) -> Iterator[tuple[Sequence[int], list[str], list[str]]]:
    """Line numbers, names and labels, a block at a time."""
    parser = LineParser(root)
    for first, block in read_blocks(path):
        if plain := parser.split_plain(block):
            yield range(first, first + len(plain[0])), *plain
            continue
        lines = enumerate(block.split("\n"), first)
        found = {number: entry for number, line in lines if (entry := parser.parse(number, line))}
        entries = found.values()
        yield list(found), [name for name, _ in entries], [label for _, label in entries if label]
    parser.finish()


class _Points:
    """Refuses 1.000, a thousand in much of Europe, unless a label such as 0.5 settles it."""

    def __init__(self) -> None:
        self._are_decimal = False
        self._doubt: tuple[int, str] | None = None

    def see(self, numbers: Sequence[int], labels: list[str]) -> None:
        if self._are_decimal or "." not in "".join(labels):
            return
        for number, label in zip(numbers, labels, strict=True):
            if _MAY_BE_THOUSANDS(label):
                self._doubt = self._doubt or (number, label)
            elif "." in label:
                self._are_decimal = True

    def finish(self) -> None:
        if self._doubt and not self._are_decimal:
            number, label = self._doubt
            advice = f"Write {label}0 on this line if it is decimal, or else remove all points."
            raise LineError(number, label, "may have a decimal or a thousands point", advice)
