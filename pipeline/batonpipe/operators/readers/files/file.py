"""The operators that read whole files: `readers.file` with a label each, and `io.file.read`."""

import os
import sys
import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import (
    Array,
    Batch,
    LazyList,
    Sample,
    TableBatch,
    read_only,
    rows_of,
)
from batonpipe_executor.api.operators import (
    SKIP_HINT,
    Context,
    Evidence,
    Location,
    Shortcut,
    ShortcutContext,
    ShortcutResult,
    Step,
    Unrecorded,
    memo,
)
from batonpipe_executor.io import urls
from batonpipe_executor.io.urls import shown

from ....frontend.operator import per_sample, reader
from ....storage.files import Storage, open_regular, read_open
from ....storage.prefetch import ByteRange, Fetching
from .folders import DEFAULT_FILTERS, given_labels, scan_folder
from .lists import read_list
from .names import Names, digest, file_evidence, has_urls, path_in
from .text import unreadable_sample

_FILES_PER_TASK = 64
_LARGEST = 2**25  # Larger files are read alone, so that none keeps a shared block alive.
MAX_FILE_BYTES = 2**31


_BYTE = np.dtype(np.uint8)


class Files(TableBatch):
    """A batch of files that were read together.

    `places` has each file's address and length. The length is 0 if the file has to be read alone.
    """

    __slots__ = ("places",)
    places: Array


class ReadTogether(Shortcut):
    """The shortcut of `readers.file`, which reads many local files in one call."""

    name = "read-together"

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def __call__(self, context: ShortcutContext) -> Generator[Any, None, ShortcutResult | None]:
        from ....kernels.io.files import read_files

        (step,), size = self.steps, context.size
        dataset: Any
        dataset, items = context.items(step)
        if dataset.is_remote:
            return None
        places = np.zeros((size, 2), np.int64)
        blocks: list[Any] = [None] * size

        def being_read(part: slice) -> int:
            done = np.flatnonzero(places[part, 1])
            return int(min(part.start + (done[-1] + 1 if len(done) else 0), part.stop - 1))

        def read(part: slice) -> None:
            paths, limit = dataset.paths(items[part].tolist()), min(dataset.limit, _LARGEST)
            blocks[part], seconds = read_files(paths, limit, places[part], context.host.scratch)
            dataset.note_time(seconds / (part.stop - part.start))

        def content(index: int) -> Array:
            address, length = places[index].tolist()
            return blocks[index][address - blocks[index].ctypes.data :][:length]

        yield from context.read_in_parts(step, _FILES_PER_TASK, read, being_read)
        lengths, labels = rows_of(places[:, 1:], tuple), Batch(read_only(dataset.labels[items]))
        files = Files(LazyList(size, content), lengths, _BYTE)
        files.places = places
        return ShortcutResult(
            np.flatnonzero(places[:, 1] == 0).tolist(),
            dict(zip(step.outputs, (lengths, labels.shapes), strict=True)),
            dict(zip(step.outputs, (_BYTE, labels.dtype), strict=True)),
            dict(zip(step.outputs, (files, labels), strict=True)),
        )


_IS_LINUX_64 = sys.platform == "linux" and sys.maxsize > 2**32


@reader(
    name="readers.file",
    devices=["cpu"],
    exclusive=["files labels | file_list"],
    shortcut=ReadTogether if _IS_LINUX_64 else None,
)
class FileReader(Fetching):
    """Read each file's bytes, and its label as an array of one element.

    The files come from one of three places:

    - `file_root` alone: each of its subfolders is a class, numbered in the order of their names.
      `dir_filters` and `file_filters` are glob patterns for the two levels. Hidden names are left
      out. A folder with no classes gives its own files, all labelled 0.
    - `file_list`: a text file with a name and a label on each line, or with names alone, which are
      labelled by position. Names are relative to `file_root`, or else to the list.
    - `files`, with `labels` or else labelled by position, relative to `file_root` if given.

    Labels are int32, or all float32 if any has a fraction. Files above `max_file_bytes` raise.
    Any path may be an fsspec URL, whose file system gets `storage_options`.
    """

    class_names: tuple[str, ...] | None
    """These are the class folders' names by label, or None if there are no class folders."""

    def __init__(
        self,
        *,
        file_root: Unrecorded[Location | None] = None,
        file_list: Unrecorded[Location | None] = None,
        files: Unrecorded[tuple[str, ...] | None] = None,
        labels: Unrecorded[tuple[float, ...] | None] = None,
        file_filters: Unrecorded[tuple[str, ...] | None] = None,
        dir_filters: Unrecorded[tuple[str, ...] | None] = None,
        case_sensitive_filter: Unrecorded[bool] = False,
        max_file_bytes: Unrecorded[int] = MAX_FILE_BYTES,
        storage_options: Unrecorded[Any] = None,
    ) -> None:
        storage, root = Storage(storage_options), str(file_root or "")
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
            if not files:
                raise ValueError(
                    "files is empty. Check the pattern or folder that it was made from."
                )
            self._names, numbers = tuple(files), given_labels(files, labels)
        elif file_list is not None:
            root = root or urls.parent(str(file_list))
            self._names, numbers = read_list(file_list, root, storage)
        elif file_root is not None:
            patterns = DEFAULT_FILTERS if file_filters is None else file_filters
            self._names, numbers, self.class_names = scan_folder(
                root, patterns, dir_filters, case_sensitive_filter, storage
            )
        else:
            raise ValueError("it has nothing to read. Pass file_root, file_list or files.")
        self.labels = numbers.reshape(-1, 1)
        self.limit = max_file_bytes
        self._root = "" if root == "." else root
        self._directory = urls.absolute(urls.join(self._root, ""))
        super().__init__(storage, urls.is_url(root) or has_urls(self._names))

    def __len__(self) -> int:
        return len(self._names)

    def _path(self, index: int) -> str:
        return path_in(self._directory, self._names[index])

    def span(self, index: int) -> ByteRange:
        return ByteRange(self._path(index))

    def __call__(self, index: int) -> tuple[Array, Array]:
        if self.is_remote:
            try:
                data = self.fetch(index)
            except OSError as error:
                raise unreadable_sample("the file", self.source(index), error) from error
            _check_size(len(data), self.limit)
            return data, self.labels[index]
        path, start = self._path(index), time.perf_counter()
        content = _read(path) if self.limit == MAX_FILE_BYTES else _read(path, self.limit)
        self._seconds += (time.perf_counter() - start - self._seconds) / 16
        return np.frombuffer(content, _BYTE), self.labels[index]

    def paths(self, indices: list[int]) -> bytes:
        """Return the paths for C, each ending in NUL. One that C cannot take names no file."""
        names, root = self._names, os.fsencode(self._directory)
        parts = (
            [_encoded(names[i]) for i in indices]
            if isinstance(names, tuple)
            else names.encoded(indices)
        )
        if b"\0/" in b"\0".join([b"", *parts]):
            parts, root = [_encoded(self._path(index)) for index in indices], b""
        return root + (b"\0" + root).join(parts) + b"\0"

    def name(self, index: int) -> str:
        return urls.shown(self._names[index])

    def source(self, index: int) -> str:
        return urls.shown(urls.join(self._root, self._names[index]))

    def fingerprint(self) -> str:
        return digest(self._names, self.labels)

    def evidence(self) -> Evidence:
        return file_evidence(self._names, self._directory, self.storage)


def _encoded(path: str) -> bytes:
    """Encode the path for C, or return b"" if it cannot be encoded."""
    try:
        return b"" if "\0" in path else path.encode() if path.isascii() else os.fsencode(path)
    except UnicodeError:
        return b""


def _read(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        descriptor, size = open_regular(path)
        try:
            _check_size(size, limit)
            return read_open(descriptor, 0, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable_sample("the file", path, error) from error


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"the file has {size:,} bytes, and max_file_bytes is {limit:,}. "
            f"Raise that to read it. {SKIP_HINT}"
        )


@per_sample(name="io.file.read", devices=["cpu"], waits=True)
def read(filepaths: Sample, *, storage_options: Unrecorded[Any] = None, context: Context) -> Sample:
    """Read the file or URL in each sample, as in `np.frombuffer(path.encode(), np.uint8)`."""
    if filepaths.dtype != np.uint8 or len(filepaths.shape) != 1:
        raise TypeError(
            f"a path is uint8 with one axis, not {filepaths.dtype} of shape {filepaths.shape}. "
            "Pass np.frombuffer(path.encode(), np.uint8)."
        )
    # Paths that were padded to one length end at their first zero.
    path = os.fsdecode(filepaths.data.tobytes().partition(b"\0")[0]).removeprefix("file://")
    try:
        storage = memo(context, lambda: Storage(storage_options))
        return Sample(np.frombuffer(storage.read(path), np.uint8))
    except OSError as error:
        raise unreadable_sample(f'"{shown(path)}"', path, error) from error
