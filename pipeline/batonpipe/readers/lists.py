"""Reads a text file with a file name and a label on each line."""

import codecs
import os
import re
from pathlib import Path

LABEL_RANGE = range(-(2**31), 2**31)

# The label is the last field, so a name may hold spaces, commas and semicolons.
_LINE = re.compile(r"""(?P<name>.*[^\s,;])[\s,;]+"?(?P<label>[^\s,;"]+)"?[\s,;]*""")
# "1.0" is how spreadsheets write 1, but "1.000" may be a thousand.
_INTEGER = re.compile(r"([+-]?\d{1,30})(\.(?!000$)0*)?", re.ASCII)
_ANOTHER_NUMBER = re.compile(r"""[\s,;]"?[+-]?[\d.]+"?$""")
_EXPECTED = 'Write each line as a file name and an integer, such as "cats/1.jpg 0".'


def read_list(path: Path, root: Path) -> tuple[list[str], list[int]]:
    """The names and labels. Blank lines, comments and a header line are passed over."""
    names: list[str] = []
    labels: list[int] = []
    may_be_header = True
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1):
        line = line.strip()
        if not line.strip(",;"):
            continue
        fields = _LINE.fullmatch(line)
        name = _clean_name(fields["name"] if fields else line)
        if line.startswith("#") and not os.path.exists(root / name):
            continue
        label = _INTEGER.fullmatch(fields["label"]) if fields else None
        is_first, may_be_header = may_be_header, False
        if label is None:
            # A header names no file, whereas a first entry with a bad label has a dot or exists.
            if is_first and fields and "." not in line and not os.path.exists(root / name):
                continue
            raise ValueError(f"{path}, line {number}: {line!r} has no integer label. {_EXPECTED}")
        if _ANOTHER_NUMBER.search(name) and not os.path.exists(root / name):
            raise ValueError(f"{path}, line {number}: {line!r} has several numbers. {_EXPECTED}")
        if int(label[1]) not in LABEL_RANGE:
            raise ValueError(f"{path}, line {number}: the label {label[1]} does not fit int32.")
        names.append(name)
        labels.append(int(label[1]))
    if not names:
        raise ValueError(f"{path} lists no files. {_EXPECTED}")
    return names, labels


def _clean_name(name: str) -> str:
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('""', '"')
    return name.replace("\\", "/")


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise ValueError(f"file_list {path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
