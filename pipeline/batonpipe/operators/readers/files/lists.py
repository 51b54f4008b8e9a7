"""Reads a text file that has a file name, and perhaps a label, on each line."""

import itertools
import os
import re
from array import array
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.io.urls import is_url, join, shown

from ....storage.files import Storage, reason
from .folders import DEFAULT_FILTERS, MAY_BE_THOUSANDS, as_labels, by_position
from .names import PackedNames, to_bytes
from .text import read_blocks

_MARK_IT = "Put a # before it, or put the file back."
# This many entries are looked up even if plain, since an extra column shows in every line.
_CHECKED = 20
_MAX_HEADINGS = 5
_INVISIBLE = "\ufeff\u200b\x1a"  # These come from joined files, pasted text and DOS.

EXPECTED = 'Write each line as a file name and a number, such as "cats/1.jpg 0".'

# Repeats are possessive wherever backtracking could make a long line take quadratic time.
_IS_WHOLE_URL = re.compile(r'[^"\t,;|?]*(?:\.[A-Za-z]\w*|\?[^"\s]*=[^"\s]*)').fullmatch

_NUMBER = r"[+-]?+(?:[0-9]*+\.[0-9]++|[0-9]++)(?:[eE][+-]?+[0-9]++)?+"
_EXTENSION = r"\.(?![0-9][eE][0-9])[0-9]?+[A-Za-z][A-Za-z0-9]*+"  # ".3gp", but not 1.5e3.
_UNDECODED = r"\ud800-\udfff\ufffd"
_ODD = rf'\t\n,;"{_UNDECODED}{_INVISIBLE}'
_START = r"(?![\s#'\u2018\u201c]|[0-9]++\s)"
# A plain name ends with its first extension that a separator follows, or else is one word.
_WITH_EXTENSION = rf'{_START}(?:[^.{_ODD}]++|(?!{_EXTENSION}(?![^\s,;"]))\.)*+{_EXTENSION}'
_ONE_WORD = rf"{_START}[^\s|:{_ODD}]++"

_LABEL = re.compile(rf"""["'\u2018\u201c]?({_NUMBER}|[+-]?[0-9]++\.)["'\u2019\u201d]?""")
_FIELDS = re.compile(r"(.*[^\s,;])[\s,;]++([^\s,;]++)")
_CONTENT = re.compile(rf"[\s{_INVISIBLE}]*+(.*[^\s,;{_INVISIBLE}])")
_WRAPPED = re.compile(r"""[\s,;]*+(?:["'\u2018\u201c](.*)["'\u2019\u201d]|(.*))""")
_HAS_EXTENSION = re.compile(rf"{_EXTENSION}\Z").search
_IS_BLANK = re.compile(rf'[\s,;"{_INVISIBLE}]*+').fullmatch
_IS_QUOTED = re.compile(r'"(?:[^"]++|"")++"').fullmatch
_IS_CLEAN = re.compile(r"(?:[A-Za-z0-9_/-]++\.[A-Za-z][A-Za-z0-9]*+[ \t,][0-9]++\n)++").fullmatch
_IS_PLAIN = re.compile(_WITH_EXTENSION).fullmatch
_IS_WORD = re.compile(_ONE_WORD).fullmatch
_IS_UNDECODED = re.compile(f"[{_UNDECODED}]").search
_IS_REMARK = re.compile(r"(?:[/%;*!<>=-]++|(?i:rem))\s").match


class Entries(NamedTuple):
    """Line numbers, names, and labels as written, which are empty in a list that has none."""

    numbers: list[int]
    names: list[str]
    labels: list[str]


class LineError(ValueError):
    """What is wrong with a line, and its number."""

    def __init__(self, number: int, line: str, fault: str, advice: str = EXPECTED) -> None:
        line = shown(line)
        line = line if len(line) < 200 else f"{line[:100]}...{line[-60:]}"
        super().__init__(f"line {number}: {line!r} {shown(fault)}. {advice}")


class _Top:
    """Tracks the missing files at the top of a list without labels.

    A header among them would shift every position, so each must look like another entry.
    """

    def __init__(self) -> None:
        self._missing = 0
        self._names = 0
        self._doubts: list[tuple[int, str, str]] = []

    def add(self, position: int, number: int, line: str, name: str) -> None:
        if position == self._missing:
            self._missing += 1
            if _kind(name) not in DEFAULT_FILTERS:
                self._doubts.append((number, line, name))

    def compare(self, names: list[str]) -> None:
        """Clear the doubts that later names resemble. A header may recur in joined lists."""
        if self._doubts:
            later = set(names[max(self._missing - self._names, 0) :])
            kinds = set(map(_kind, later - {name for _, _, name in self._doubts}))
            self._doubts = [doubt for doubt in self._doubts if _kind(doubt[2]) not in kinds]
        self._names += len(names)

    def finish(self) -> None:
        if self._doubts and self._names > self._missing:
            fault = "names no file and is unlike the other entries, so it may be a header"
            raise LineError(*self._doubts[0][:2], fault, _MARK_IT)


def _kind(name: str) -> str:
    """Return what a list's names have in common: an extension, or else dots and slashes."""
    if _IS_REMARK(name):
        return "remark"
    if extension := _HAS_EXTENSION(name):
        return "*" + extension[0].lower()
    return "".join(mark for mark in "./" if mark in name)


class LineParser:
    """Splits a list's lines, in order, into names and labels.

    The first entry settles whether all have a label. The label is the last field, so a name may
    hold spaces, commas and semicolons. A plain name is taken as it stands. Any other might hide a
    further column, a title or a label that is no number, and the disk decides: the name is right if
    it is a file. A file that is merely missing is no error here.
    """

    def __init__(self, root: str, storage: Storage) -> None:
        self._root, self._storage = root, storage
        self._entries = 0
        self._first = (0, "")
        self._labelled = False
        self._extensions = False  # This is set if one of the first names has an extension.
        self._headings: list[tuple[int, str]] = []
        # This is the error for a bare word, which is raised if other names have extensions.
        self._stray: LineError | None = None
        self._top = _Top()

    def parse_block(self, first: int, block: str) -> Entries:
        """Return the entries in a block of whole lines, whose first has the number `first`."""
        entries = self._split_block(first, block)
        self._top.compare(entries.names)
        return entries

    def finish(self) -> None:
        """Raise if a line may be a header, since dropping a name instead would shift labels."""
        if self._entries and self._headings and not (self._labelled or self._extensions):
            raise LineError(*self._headings[0], "may be a header or a missing file", _MARK_IT)
        self._top.finish()

    def _split_block(self, first: int, block: str) -> Entries:
        """Split the block, with fast paths that give the same entries as `_parse` would."""
        if self._entries >= _CHECKED and self._labelled and _IS_CLEAN(block):
            words = block.replace(",", " ").split()
            return Entries(list(range(first, first + len(words) // 2)), words[::2], words[1::2])
        parts = self._split_plain(block)
        others, names, labels = parts[::4], parts[2::4], parts[3::4]
        if "\\" in block:
            names = [name.replace("\\", "/") for name in names]
        if not any(others):
            return Entries(list(range(first, first + len(names))), names, labels)
        found: list[tuple[Any, ...]] = []
        numbers = itertools.count(first)
        for other, name, label in itertools.zip_longest(others, names, labels):
            for line, number in zip(other.split("\n")[:-1], numbers, strict=False):
                if line and (entry := self._parse(number, line)):
                    found.append((number, *entry))
            if name:
                found.append((next(numbers), name, label))
        return Entries(*([entry[column] for entry in found] for column in range(3)))

    def _split_plain(self, block: str) -> list[str]:
        """Return for each plain entry the other lines before it, its quote, name and label."""
        if self._entries < _CHECKED:
            return [block]
        name = _WITH_EXTENSION if self._extensions else _ONE_WORD
        label = rf'[ \t,;]++"?+({_NUMBER})"?+' if self._labelled else "()"
        return re.split(rf'(?m)^[ \t]*+("?+)({name})\1{label}[ \t,;]*+\n', block)

    def _parse(self, number: int, line: str) -> tuple[str, str] | None:
        """Return the name and the label, or None for a blank line, a comment or a heading."""
        if _IS_BLANK(line) or not (content := _CONTENT.match(line)):
            return None
        line = content[1]
        fields = None if _IS_QUOTED(line) else _FIELDS.fullmatch(line)
        found = _LABEL.fullmatch(fields[2].replace("\u2212", "-")) if fields else None
        written, label = (fields[1], found[1]) if fields and found else (line, "")
        name = self._unquote(written)
        if not self._is_trusted(written, name, label) and not self._is_file(name):
            # The number is part of the name, as in "scan 12".
            if label and self._is_file(self._unquote(line)):
                name, label = self._unquote(line), ""
            elif line.startswith("#") or (not label and self._take_heading(number, line)):
                return None
            elif not _is_quoted(written, name, label):
                self._check_missing(number, line, name, label)
            if not label and self._entries < _MAX_HEADINGS and not self._is_file(name):
                self._top.add(self._entries, number, line, name)
        self._check_like_the_others(number, line, name, label)
        return name, label

    def _unquote(self, written: str) -> str:
        name = written.replace("\\", "/")
        if len(name) > 1 and name[0] == name[-1] == '"':
            return name[1:-1].replace('""', '"')
        wrapped = _WRAPPED.fullmatch(name)  # Other quotes and empty cells may be part of a name.
        inner = (wrapped[1] or wrapped[2] or "") if wrapped else name
        return name if inner == name or self._is_file(name) else inner

    def _is_trusted(self, written: str, name: str, label: str) -> bool:
        if self._entries < _CHECKED or (label and not self._labelled):
            return False
        is_plain = _IS_PLAIN(name) or (not self._extensions and _IS_WORD(name))
        return bool(is_plain) or _is_quoted(written, name, label)

    def _is_file(self, name: str) -> bool:
        # A URL is judged by its form, since a stray line could make us contact any host.
        if is_url(name):
            return bool(_IS_WHOLE_URL(name))
        if is_url(self._root):
            return self._storage.is_file(join(self._root, name))
        path = os.path.join(os.fsencode(self._root), to_bytes(name))
        return os.path.isfile(path) or (os.path.lexists(path) and not os.path.isdir(path))

    def _take_heading(self, number: int, line: str) -> bool:
        """Take the line for a heading if it precedes all entries and looks like no file name."""
        is_path = "." in line or (_IS_WORD(line) and re.search(r"[/\\]", line))
        if self._entries or len(self._headings) == _MAX_HEADINGS or is_path:
            return False
        fields = _FIELDS.fullmatch(line)
        if fields and self._file_within(fields[1]):
            return False
        self._headings.append((number, line))
        return True

    def _file_within(self, name: str) -> str | None:
        """Return a field, or all fields but the first or the last, that is a file by itself."""
        parts = re.split(r"[\t,;|:]", name) + re.split(r"[\s,;]", name)
        parts += name.split(None, 1) + name.rsplit(None, 1)
        cleaned = (part.strip().strip("\"'").replace("\\", "/") for part in parts)
        return next(filter(self._is_file, dict.fromkeys(cleaned)), None)

    def _check_missing(self, number: int, line: str, name: str, label: str) -> None:
        """Raise unless the line is sound, and only its file is missing."""
        refuse = partial(LineError, number, line)
        fields = _FIELDS.fullmatch(name)
        if _IS_UNDECODED(name):
            raise refuse("has bytes that are not UTF-8, and names no file", "Save it as UTF-8.")
        if not name:
            raise refuse("has no file name")
        if label and fields and re.fullmatch(r'"?[+-]?[0-9.]++"?', fields[2]):
            advice = "Give one label, with a decimal point and no thousands separator."
            raise refuse("has several numbers", advice)
        if name.count('"') % 2:
            raise refuse("has a quote that is not closed")
        if not label and fields and _IS_QUOTED(line):
            raise refuse("is all in one pair of quotes, and names no file")
        if file := self._file_within(name):
            if not label and fields and self._unquote(fields[1]) == file:
                raise refuse(f"has {fields[2][:60]!r} for a label, which is no plain number")
            advice = "Keep the name, then the label, with a space, tab, comma or semicolon between."
            raise refuse(f"has more than a label beside {file!r}, or has it in front", advice)
        if not (_HAS_EXTENSION(name) or _IS_WORD(name)):
            fault = "has more than a name and a label" if label else "has no number for a label"
            raise refuse(f"names no file, or {fault}")
        if not self._stray and not re.search("[./]", name):
            self._stray = refuse("names no file, and may be a title or a total")

    def _check_like_the_others(self, number: int, line: str, name: str, label: str) -> None:
        if not self._entries:
            self._first, self._labelled = (number, line), bool(label)
        elif self._labelled != bool(label):
            lacks, has = (self._first, number) if label else ((number, line), self._first[0])
            advice = "Give a number on every line, or on none."
            raise LineError(*lacks, f"has no label, though line {has} has one", advice)
        self._entries += 1
        if self._entries <= _CHECKED and _HAS_EXTENSION(name):
            self._extensions = True
        if self._stray and self._extensions:
            raise self._stray


def _is_quoted(written: str, name: str, label: str) -> bool:
    """Return whether quotes leave no doubt where the name ends. They may enclose a whole line."""
    if not _IS_QUOTED(written) or _IS_UNDECODED(name):
        return False
    return bool(label or _HAS_EXTENSION(name))


def read_list(
    location: str | Path, root: str | Path, storage: Storage | None = None
) -> tuple[PackedNames, np.ndarray]:
    """Return the list's names, which are relative to `root`, and their labels."""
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
