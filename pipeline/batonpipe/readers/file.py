"""The reader of whole files with a label each."""

import os
import time
from pathlib import Path

import numpy as np

from batonpipe_executor.arguments import Unrecorded
from batonpipe_executor.batch import Array
from batonpipe_executor.skipping import SKIP_HINT

from ..operators import reader
from ..storage.opening import open_regular, reason
from .folders import DEFAULT_FILTERS, scan_folder
from .labels import as_labels, by_position
from .lists import read_list
from .names import Names, digest
from .together import TRAITS

MAX_FILE_BYTES = 2**31

_BYTE = np.dtype(np.uint8)
_ONE_READ = 2**30  # Systems cut a single read short at about twice this.
_SLOW_SECONDS = 0.001


@reader(name="readers.file", devices=["cpu"], exclusive=["files labels | file_list"], **TRAITS)
class FileReader:
    """Read each file's bytes, and its label as an array of one element.

    The files come from one of three places:

    - `file_root` alone: each of its subfolders is a class, numbered in the order of their names.
      `dir_filters` and `file_filters` are glob patterns for the two levels. Hidden names are left
      out. A folder with no classes gives its own files, all labelled 0.
    - `file_list`: a text file with a name and a label on each line, or with names alone, which are
      labelled by position. Names are relative to `file_root`, or else to the list.
    - `files`, with `labels` or else labelled by position, relative to `file_root` if given.

    Labels are int32, or all float32 if any has a fraction. Files above `max_file_bytes` raise.
    """

    class_names: tuple[str, ...] | None
    """The class folders' names by label, or None where there are no class folders."""

    def __init__(
        self,
        *,
        file_root: Unrecorded[Path | None] = None,
        file_list: Unrecorded[Path | None] = None,
        files: Unrecorded[tuple[str, ...] | None] = None,
        labels: Unrecorded[tuple[float, ...] | None] = None,
        file_filters: Unrecorded[tuple[str, ...] | None] = None,
        dir_filters: Unrecorded[tuple[str, ...] | None] = None,
        case_sensitive_filter: Unrecorded[bool] = False,
        max_file_bytes: Unrecorded[int] = MAX_FILE_BYTES,
    ) -> None:
        if labels is not None and files is None:
            raise ValueError("labels belong to files=[...]. Pass both, or neither.")
        is_filtered = file_filters or dir_filters or case_sensitive_filter
        if is_filtered and (files is not None or file_list is not None):
            raise ValueError("filters apply only to a scanned file_root. Filter the list itself.")
        if max_file_bytes < 1:
            raise ValueError(f"max_file_bytes must be positive, not {max_file_bytes}.")
        self._names: Names
        self.class_names = None
        if files is not None:
            self._names, numbers = tuple(files), _given_labels(files, labels)
        elif file_list is not None:
            file_root = file_root or file_list.parent
            self._names, numbers = read_list(file_list, file_root)
        elif file_root is not None:
            patterns = DEFAULT_FILTERS if file_filters is None else file_filters
            self._names, numbers, self.class_names = scan_folder(
                file_root, patterns, dir_filters, case_sensitive_filter
            )
        else:
            raise ValueError("it has nothing to read. Pass file_root, file_list or files.")
        self.labels = numbers.reshape(-1, 1)
        self.limit = max_file_bytes
        self._seconds = 0.0
        """What reading a file has lately taken."""
        self._root = "" if file_root in (None, Path()) else str(file_root)
        self._directory = os.path.join(os.getcwd(), self._root, "")  # Safe from a later chdir.

    def __len__(self) -> int:
        return len(self._names)

    def _path(self, index: int) -> str:
        name = self._names[index]
        # os.path.join costs a tenth of reading a small file, and only roots and drives need it.
        may_be_absolute = name[:1] in "/\\" or ":" in name
        return os.path.join(self._directory, name) if may_be_absolute else self._directory + name

    def __call__(self, index: int) -> tuple[Array, Array]:
        path, start = self._path(index), time.perf_counter()
        content = _read(path) if self.limit == MAX_FILE_BYTES else _read(path, self.limit)
        self._seconds += (time.perf_counter() - start - self._seconds) / 16
        return np.frombuffer(content, _BYTE), self.labels[index]

    def paths(self, indices: list[int]) -> bytes:
        """For C, each path with a NUL after it. One that C cannot take names no file."""
        names, root = self._names, os.fsencode(self._directory)
        parts = (
            [_encoded(names[i]) for i in indices]
            if isinstance(names, tuple)
            else names.encoded(indices)
        )
        if b"\0/" in b"\0".join([b"", *parts]):
            parts, root = [_encoded(self._path(index)) for index in indices], b""
        return root + (b"\0" + root).join(parts) + b"\0"

    def note_time(self, seconds_per_file: float) -> None:
        self._seconds += (seconds_per_file - self._seconds) / 4

    @property
    def is_slow(self) -> bool:
        return self._seconds > _SLOW_SECONDS

    def name(self, index: int) -> str:
        return self._names[index]

    def source(self, index: int) -> str:
        return os.path.join(self._root, self._names[index])

    def fingerprint(self) -> str:
        return digest(self._names, self.labels)


def _encoded(path: str) -> bytes:
    """The name for C, or one that no file has."""
    try:
        return b"" if "\0" in path else path.encode() if path.isascii() else os.fsencode(path)
    except UnicodeError:
        return b""


def _given_labels(files: tuple[str, ...], labels: tuple[float, ...] | None) -> np.ndarray:
    if not files:
        raise ValueError("files is empty. Check the pattern or folder that it was made from.")
    if labels is None:
        return by_position(len(files))
    if len(labels) != len(files):
        raise ValueError(f"it got {len(files)} files and {len(labels)} labels. Give one per file.")
    return as_labels(labels, lambda index: f"labels[{index}], for {files[index]}")


def _read(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        descriptor, size = open_regular(path)
        try:
            if size > limit:
                raise ValueError(
                    f"the file has {size:,} bytes, and max_file_bytes is {limit:,}. "
                    f"Raise that to read it. {SKIP_HINT}"
                )
            # Each system call hands the GIL over, and open().read() makes nearly twice as many.
            if size <= _ONE_READ and len(content := os.read(descriptor, size)) == size:
                return content
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(0)
                return file.read(size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"the file cannot be read ({reason(error, path)}). {SKIP_HINT}") from error
