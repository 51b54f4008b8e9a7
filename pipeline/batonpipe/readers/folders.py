"""Lists a folder of class folders, in an order that no file system or locale changes."""

import fnmatch
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

_EXTENSIONS = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"
DEFAULT_FILTERS = tuple(f"*.{extension}" for extension in _EXTENSIONS.split())

_log = logging.getLogger("batonpipe")


def scan_folder(
    root: Path,
    file_filters: Sequence[str],
    dir_filters: Sequence[str] | None,
    case_sensitive: bool,
) -> tuple[list[str], list[int]]:
    """The files' names relative to `root`, and their labels."""
    if not root.is_dir():
        raise ValueError(f"file_root {root} is not a folder. Check the path.")
    wants_file = _matcher(file_filters, case_sensitive)
    wants_folder = _matcher(dir_filters or ["*"], case_sensitive)
    folders, loose = _entries(root)
    names: list[str] = []
    labels: list[int] = []
    seen, deeper = len(loose), 0
    for label, folder in enumerate(filter(wants_folder, folders)):
        nested, files = _entries(root / folder)
        names += [f"{folder}/{name}" for name in files if wants_file(name)]
        labels += [label] * (len(names) - len(labels))
        seen, deeper = seen + len(files), deeper + len(nested)
    if not names and dir_filters is None:
        names = list(filter(wants_file, loose))
        labels = [0] * len(names)
    if not names:
        raise ValueError(
            f"no file in {root} or its subfolders matches {' '.join(file_filters)}. Point "
            "file_root at the folder that holds the class folders, or change the filters."
        )
    if seen > len(names) or deeper:
        _log.warning(
            "readers.file takes %d files from %s. It passes over %d that miss file_filters or lie "
            "outside the class folders, and %d folders inside class folders.",
            *(len(names), root, seen - len(names), deeper),
        )
    return names, labels


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    for pattern in patterns:
        if "[:" in pattern or "\\" in pattern:
            raise ValueError(
                f'the filter "{pattern}" has a character class or a backslash, which batonpipe '
                "lacks. Write ranges such as [0-9], and [[] for a bracket."
            )
    # C's fnmatch, and so DALI, also negates with a caret.
    expression = "|".join(fnmatch.translate(p.replace("[^", "[!")) for p in patterns) or "(?!)"
    return re.compile(expression, 0 if case_sensitive else re.IGNORECASE).match


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """The visible subfolders and files, each sorted by code point."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith("."):
                (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)
