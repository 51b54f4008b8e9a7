"""The reader of whole files with a label each."""

import hashlib
import os
from pathlib import Path

import numpy as np

from batonpipe_executor.arguments import Unrecorded
from batonpipe_executor.batch import Array

from ..operators import reader
from .folders import DEFAULT_FILTERS, scan_folder
from .lists import LABEL_RANGE, read_list

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


@reader(name="readers.file", devices=["cpu"], exclusive=["files labels | file_list"])
class FileReader:
    """Read each file's bytes, and its label as an int32 array of one element.

    The files come from one of three places:

    - `file_root` alone: each of its subfolders is a class, numbered in the order of their names.
      `dir_filters` and `file_filters` are glob patterns for the two levels. Hidden names are left
      out. A folder with no classes gives its own files, all labelled 0.
    - `file_list`: a text file with a name and a label on each line. Names are relative to
      `file_root`, or else to the list.
    - `files`, with `labels` or else labelled by position, relative to `file_root` if given.
    """

    def __init__(
        self,
        *,
        file_root: Unrecorded[Path | None] = None,
        file_list: Unrecorded[Path | None] = None,
        files: Unrecorded[tuple[str, ...] | None] = None,
        labels: Unrecorded[tuple[int, ...] | None] = None,
        file_filters: Unrecorded[tuple[str, ...] | None] = None,
        dir_filters: Unrecorded[tuple[str, ...] | None] = None,
        case_sensitive_filter: Unrecorded[bool] = False,
    ) -> None:
        if labels is not None and files is None:
            raise ValueError("labels belong to files=[...]. Pass both, or neither.")
        if (file_filters or dir_filters) and (files is not None or file_list is not None):
            raise ValueError("filters apply only to a scanned file_root. Filter the list itself.")
        if files is not None:
            names, numbers = list(files), _check_labels(files, labels)
        elif file_list is not None:
            file_root = file_root or file_list.parent
            names, numbers = read_list(file_list, file_root)
        elif file_root is not None:
            patterns = DEFAULT_FILTERS if file_filters is None else file_filters
            names, numbers = scan_folder(file_root, patterns, dir_filters, case_sensitive_filter)
        else:
            raise ValueError("it has nothing to read. Pass file_root, file_list or files.")
        self._names = names
        self._labels = np.array(numbers, "<i4").reshape(-1, 1)
        self._root = "" if file_root in (None, Path()) else str(file_root)
        self._directory = os.path.join(os.getcwd(), self._root)  # Safe from a later chdir.

    def __len__(self) -> int:
        return len(self._names)

    def __call__(self, index: int) -> tuple[Array, Array]:
        content = _read(os.path.join(self._directory, self._names[index]))
        return np.frombuffer(content, np.uint8), self._labels[index]

    def name(self, index: int) -> str:
        return self._names[index]

    def source(self, index: int) -> str:
        return os.path.join(self._root, self._names[index])

    def fingerprint(self) -> str:
        names = self._names
        if os.path.isabs(names[0]):  # The folder that they share is the root, which may move.
            root, last = min(names), max(names)
            while root and not (root[-1] in ("/", os.sep) and last.startswith(root)):
                root = root[:-1]
            names = [name[len(root) :] for name in names]
        text = "\0".join(names).replace(os.sep, "/").encode(errors="surrogateescape")
        return hashlib.sha256(text + b"\0\0" + self._labels.tobytes()).hexdigest()


def _check_labels(files: tuple[str, ...], labels: tuple[int, ...] | None) -> list[int]:
    if not files:
        raise ValueError("files is empty. Check the pattern or folder that it was made from.")
    if labels is None:
        return list(range(len(files)))
    if len(labels) != len(files):
        raise ValueError(f"it got {len(files)} files and {len(labels)} labels. Give one per file.")
    for label in (min(labels), max(labels)):
        if label not in LABEL_RANGE:
            name = files[labels.index(label)]
            raise ValueError(f"the label {label} of {name} does not fit int32. Renumber them.")
    return list(labels)


def _read(path: str) -> bytes:
    # Each system call hands the GIL over, and open().read() makes nearly twice as many.
    try:
        descriptor = os.open(path, _READ_FLAGS)
        try:
            size = os.fstat(descriptor).st_size
            content = os.read(descriptor, size)
            while len(content) < size and (more := os.read(descriptor, size - len(content))):
                content += more
            return content
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(
            f"the file cannot be read ({error.strerror}). Put it back, or take it off the list."
        ) from error
