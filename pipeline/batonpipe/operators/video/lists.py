"""Reads a list of videos: on each line a name, a label, and perhaps a start and an end."""

import json
import math
import os
import re
from typing import NamedTuple

import numpy as np

from batonpipe_executor.io.urls import join, parent, shown

from ...storage.files import Storage
from ..readers.files.folders import MAY_BE_THOUSANDS, as_labels
from ..readers.files.lists import LineError
from ..readers.files.text import unreadable

_EXPECTED = 'Write each line as a name, a label, and perhaps a start and an end: "a.mp4 3 0.5 2".'
_LONGEST = 10_000
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?").fullmatch
_QUOTED = re.compile(r'"((?:[^"]|"")+)"(?!")|\'([^\']+)\'(?=[\s,;])|\u201c([^\u201d]+)\u201d').match
# A name may hold spaces and commas, so it ends with its last extension, or else is one word.
_WITH_EXTENSION = re.compile(r".*\.[0-9]?(?![eE][+-]?[0-9])[A-Za-z]\w*(?:\?\S*)?(?![^\s,;])").match
_WORD = re.compile(r"[^\s,;]+").match
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))
_HEADINGS = 5


class Listed(NamedTuple):
    names: list[str]
    labels: np.ndarray
    spans: list[tuple[float, float | None]]
    """Each span is a start and an end. The end is None if it is that of the video."""


def read_list(path: str, storage: Storage, in_frames: bool, root: str = "") -> Listed:
    try:
        data = storage.read(path)
        text = data.decode(json.detect_encoding(data)).translate(_INVISIBLE)
    except OSError as error:
        raise unreadable("file_list", path, error) from error
    except UnicodeError as error:
        at = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"{shown(path)}, line {at}: this is not UTF-8. Save it so.") from None
    names: list[str] = []
    labels, spans, numbers = [], [], []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = line.strip().strip(",;").strip()
        is_at_top = not names and number <= _HEADINGS
        is_heading = is_at_top and not re.search(r"[./]|[\s,;][0-9]+$", line)
        if not line.strip('",; \t') or is_heading or _is_remark(line, root, path):
            continue
        try:
            name, (label, *span) = _parse(number, line, in_frames)
        except LineError as error:
            raise ValueError(f"{shown(path)}, {error}") from None
        names.append(name)
        labels.append(label)
        numbers.append(number)
        start, end = [*span, None, None][:2]
        spans.append((start or 0.0, None if start and end == 0 else end))
    if not names:
        raise ValueError(f"{shown(path)} lists no videos. {_EXPECTED}")
    return Listed(names, as_labels(labels, lambda n: f"{shown(path)}, line {numbers[n]}"), spans)


def _is_remark(line: str, root: str, path: str) -> bool:
    """Return whether the line is a comment. Names of videos from the web may also start with #."""
    if not line.startswith("#"):
        return False
    name = _WITH_EXTENSION(line[:_LONGEST])
    return not (name and any(os.path.isfile(join(each, name[0])) for each in (root, parent(path))))


def _parse(number: int, line: str, in_frames: bool) -> tuple[str, list[float]]:
    def refuse(fault: str, advice: str = _EXPECTED) -> LineError:
        return LineError(number, shown(line), fault, advice)

    found = None if len(line) > _LONGEST else _QUOTED(line) or _WITH_EXTENSION(line) or _WORD(line)
    if found is None or "\0" in line:
        raise refuse("is no entry of a list")
    name = found[found.lastindex or 0].replace('""', '"').replace("\\", "/")
    rest = line[found.end() :].strip(" ").replace("\u2212", "-")
    # The character after the name separates all fields, so a decimal comma cannot pass for one.
    separator = rest[:1] if rest[:1] in (",", ";", "\t") else None
    fields = [field.strip().strip("\"'\u201c\u201d") for field in rest.split(separator)]
    fields = fields[1:] if separator else fields
    if separator == "\t":  # Several may follow the name, to line up the labels.
        fields = re.split(r" *\t *| +", "\t".join(fields).lstrip())
    if not 1 <= len(fields) <= 3:
        raise refuse("has more than three numbers after the name" if fields else "has no label")
    for field in fields:
        if not _NUMBER(field) or not math.isfinite(float(field)):
            advice = "Write numbers with a decimal point, and no unit or thousands separator."
            raise refuse(f"has {field[:40]!r} where a number belongs", advice)
    for field in fields if in_frames else fields[:1]:
        if MAY_BE_THOUSANDS(field):
            advice = f"Write {field}0 if it is decimal, or else remove the point."
            raise refuse(f"has {field}, with a decimal or a thousands point", advice)
    return name, list(map(float, fields))
