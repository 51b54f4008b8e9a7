"""The reader of .npy files, and the operator that decodes the bytes of one."""

import io
import os
import time
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, DType, Sample
from batonpipe_executor.api.operators import Evidence, Floats, Ints, Location, PerSample, Unrecorded
from batonpipe_executor.io.urls import absolute, is_url, join, parent, shown

from ....frontend.operator import per_sample, reader
from ....kernels.common.convert import saturate
from ....storage.files import Storage, open_regular, read_open
from ....storage.prefetch import ByteRange, Fetching
from ..files.folders import lister, matcher
from ..files.lists import EXPECTED, LineError, LineParser
from ..files.names import Names, PackedNames, digest, file_evidence, path_in
from ..files.text import read_text, unreadable_sample
from . import npy, regions
from .npy import ordinary, view

_REGION = "roi_start", "rel_roi_start", "roi_end", "rel_roi_end", "roi_shape", "rel_roi_shape"
_ONE_EACH = "Put one file name on each line, and nothing else."
_SMALL_BYTES = 1 << 16


_RULES = [
    "files | file_list",
    "roi_start | rel_roi_start",
    "roi_end | rel_roi_end | roi_shape | rel_roi_shape",
]


@reader(name="readers.numpy", devices=["cpu", "gpu"], exclusive=_RULES, through_host=True)
class NumpyReader(Fetching):
    """Read the array in each .npy file, or a region of it.

    The files are `files`, or the lines of `file_list`, or else those in `file_root` and its
    subfolders that match `file_filter`. Names are relative to `file_root`, or else to the list.
    Any of these may be an fsspec URL, with `storage_options`.

    A region has a start, and an end or a shape, for each of `roi_axes` or else for every axis. The
    `rel_` forms are shares of the extent. What lies outside the array raises, or is filled with
    `fill_value` or trimmed, by `out_of_bounds_policy`.
    """

    def __init__(
        self,
        *,
        file_root: Unrecorded[Location | None] = None,
        file_list: Unrecorded[Location | None] = None,
        files: Unrecorded[tuple[str, ...] | None] = None,
        file_filter: Unrecorded[str] = "*.npy",
        roi_axes: Ints = (),
        out_of_bounds_policy: regions.RegionPolicy = "error",
        fill_value: float = 0.0,
        storage_options: Unrecorded[Any] = None,
    ) -> None:
        storage, root = Storage(storage_options), file_root or ""
        self._names: Names
        if files is not None:
            if not files:
                raise ValueError("files is empty. Check the pattern or folder it was made from.")
            self._names = files
        elif file_list is not None:
            root = root or parent(file_list)
            self._names = _packed(_listed(storage, file_list, root))
        elif file_root is not None:
            self._names = _packed(_found(storage, file_root, file_filter))
        else:
            raise ValueError("it has nothing to read. Pass file_root, file_list or files.")
        self._root, self._directory = "" if root == "." else root, absolute(join(root, ""))
        self._axes, self._policy, self._fill = roi_axes, out_of_bounds_policy, fill_value
        super().__init__(storage, is_url(self.span(0).path))

    def __len__(self) -> int:
        return len(self._names)

    def span(self, index: int) -> ByteRange:
        return ByteRange(self._path(index))

    def _path(self, index: int) -> str:
        return path_in(self._directory, self._names[index])

    def __call__(
        self,
        index: int,
        *,
        roi_start: PerSample[Ints] | None = None,
        rel_roi_start: PerSample[Floats] | None = None,
        roi_end: PerSample[Ints] | None = None,
        rel_roi_end: PerSample[Floats] | None = None,
        roi_shape: PerSample[Ints] | None = None,
        rel_roi_shape: PerSample[Floats] | None = None,
    ) -> Array:
        values = roi_start, rel_roi_start, roi_end, rel_roi_end, roi_shape, rel_roi_shape
        given, path = _own(values) if any(values) else (), self._path(index)
        try:
            if is_url(path):
                return self._select(npy.view(self.fetch(index)), given)
            return self._read_local(path, given)
        except OSError as error:
            raise unreadable_sample("the file", path, error) from error

    def _select(self, array: Array, given: regions.Given) -> Array:
        if not given:
            return npy.ordinary(array)
        region = regions.locate(array.shape, self._axes, self._policy, given)
        return region.finish(array[(*region.inside, ...)], self._fill)

    def _read_local(self, path: str, given: regions.Given) -> Array:
        start = time.perf_counter()
        descriptor, size = open_regular(path)
        try:
            head = read_open(descriptor, 0, size if size <= _SMALL_BYTES else npy.HEAD_BYTES)
            # Time only the first read, so that a large array is not taken for slow storage.
            self.note_time(time.perf_counter() - start)
            if size <= _SMALL_BYTES:
                return self._select(npy.view(head), given)
            header = npy.read_header(head, size)
            region = regions.locate(header.shape, self._axes if given else (), self._policy, given)
            with io.FileIO(descriptor, closefd=False) as file:
                part = regions.read_part(file, header, region.inside)
        finally:
            os.close(descriptor)
        return region.finish(part, self._fill)

    def name(self, index: int) -> str:
        return shown(self._names[index])

    def source(self, index: int) -> str:
        return shown(join(self._root, self._names[index].removeprefix("./")))

    def fingerprint(self) -> str:
        return digest(self._names, np.empty(0, np.int32))

    def evidence(self) -> Evidence:
        return file_evidence(self._names, self._directory, self.storage)


def _own(values: tuple[Any, ...]) -> regions.Given:
    """Return this sample's region arguments by name. Constants come repeated for each sample."""
    own = [v[0] if v and type(v[0]) is tuple else v for v in values]
    return tuple([(name, v) for name, v in zip(_REGION, own, strict=True) if v])


def _packed(names: list[str]) -> PackedNames:
    packed = PackedNames()
    packed.extend(names)
    return packed


def _listed(storage: Storage, path: str, root: str) -> list[str]:
    text, parser = read_text(storage, path, "file_list"), LineParser(root, storage)
    if "\0" in text:
        raise ValueError(f"{shown(path)} is not text, as it holds a zero byte. {_ONE_EACH}")
    try:
        numbers, names, labels = parser.parse_block(1, text + "\n")
        parser.finish()
    except LineError as error:
        raise ValueError(f"{shown(path)}, {str(error).replace(EXPECTED, _ONE_EACH)}") from None
    if any(labels):
        raise ValueError(f"{shown(path)}, line {numbers[0]}: it ends in a number. {_ONE_EACH}")
    if not names:
        raise ValueError(f"{shown(path)} lists no files. {_ONE_EACH}")
    return names


def _found(storage: Storage, root: str, pattern: str) -> list[str]:
    """List the folder's own matching files, and then those of each subfolder."""
    entries, matches = lister(root, storage), matcher([pattern], True)
    folders, files = entries("")
    paths = [[name] for name in filter(matches, files)]
    paths += [[folder, name] for folder in folders for name in filter(matches, entries(folder)[1])]
    if not paths:
        raise ValueError(
            f"no file in {shown(root)} or its subfolders matches {pattern}. "
            "Check file_root and file_filter."
        )
    return ["/".join([".", *path][-2:]) for path in paths]  # DALI names files so, as in "./1.npy".


@per_sample(name="decoders.numpy", devices=["cpu"])
def decode(data: Sample, *, dtype: DType | None = None) -> Sample:
    """Give the array that the bytes of an .npy file hold, converted to `dtype` if that is given."""
    if data.dtype != np.uint8 or len(data.shape) != 1:
        raise TypeError(
            f"a file is uint8 with one axis, not {data.dtype} of shape {data.shape}. "
            "Pass it as a reader gives it."
        )
    array = ordinary(view(np.ascontiguousarray(data.data)))
    return Sample(array if dtype is None else saturate(array, dtype))
