"""The reader of WebDataset shards: tar archives in which the files of a sample share a name."""

import logging
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from batonpipe_executor.api.data import Array, DType
from batonpipe_executor.api.operators import SKIP_HINT, Location, Settings, Unrecorded

from ....frontend.operator import reader
from ....storage.prefetch import ByteRange
from ..files.names import to_text
from . import components
from .sharded import FormatError, Reach, Sharded, ShardIndex, misfit
from .tar_shard import TarShard, checked

_log = logging.getLogger("batonpipe")


def _count(arguments: Mapping[str, Any]) -> int:
    return max(1, len(arguments["ext"]))


def _spellings(ext: str) -> list[str]:
    """Split "jpg;png". Only "" asks for files without an extension, not a stray semicolon."""
    return [each for each in ext.split(";") if each] or [""]


@reader(name="readers.webdataset", devices=["cpu"], outputs=_count)
class WebdatasetReader(Sharded[TarShard]):
    """Read samples from tar archives, with an output of one axis for each entry of `ext`.

    Files in a row whose names agree up to the first dot of their last part are one sample.

    Args:
        paths: The shards, as paths or fsspec URLs, or patterns such as "train-{000..127}.tar".
        ext: For each output an extension, or several as in "jpg;png".
        index_paths: For each shard, the file that wds2idx wrote. Without them, indexes are built
            on first use and cached.
        dtypes: For each output, the type to take its bytes as, instead of uint8.
        missing_component_behavior: A sample that lacks a file gives an "empty" array, by default.
            "skip" leaves it out of the dataset, and "error" makes it a bad sample.
        storage_options: What fsspec needs to reach the URLs.
    """

    arguments, script = ("paths", "index_paths"), "wds2idx"

    def __init__(
        self,
        settings: Settings,
        *,
        paths: Unrecorded[tuple[Location, ...]],
        ext: tuple[str, ...],
        index_paths: Unrecorded[tuple[Location, ...] | None] = None,
        dtypes: tuple[DType, ...] | None = None,
        missing_component_behavior: str = "",
        case_sensitive_extensions: bool = True,
        storage_options: Unrecorded[Any] = None,
    ) -> None:
        self._ext, self._missing = ext, missing_component_behavior.lower() or "empty"
        self._dtypes = dtypes or (np.dtype(np.uint8),) * len(ext)
        if not ext:
            raise ValueError('ext is empty. Name an extension for each output, as in ["jpg"].')
        if self._missing not in ("empty", "skip", "error"):
            raise ValueError(
                f'missing_component_behavior is "empty", "skip" or "error", not "{self._missing}".'
            )
        if len(self._dtypes) != len(ext) or np.dtype(bool) in self._dtypes:
            raise ValueError("dtypes needs a type of integer or float for each entry of ext.")
        self._folds_case = not case_sensitive_extensions
        self._wanted = [set(_spellings(e.lower() if self._folds_case else e)) for e in ext]
        super().__init__(paths, index_paths, storage_options)
        self._check_extensions()
        if settings.on_error == "raise":  # Fail now, and not hours into the run.
            self._check_samples()

    def scan(self, file: BinaryIO, size: int, reach: Reach) -> ShardIndex:
        return components.scan(file, size, reach)

    def parse(self, text: str) -> ShardIndex:
        return components.parse(text)

    def adopt(self, path: str, size: int, index: ShardIndex, is_given: bool) -> TarShard:
        found = components.Components(*index)
        found = checked(self.storage, path, size, found) if is_given else found
        keeps_partial = self._missing != "skip"
        return TarShard(self.storage, path, found, self._wanted, self._folds_case, keeps_partial)

    def _check_extensions(self) -> None:
        present = sorted({each for shard in self.shards for each in shard.extensions[:20]})[:20]
        if not len(self):
            what = f"with all of {list(self._ext)}. It has {present}" if present else "at all"
            raise ValueError(f"the dataset has no sample {what}. Check paths and ext.")
        for output, ext in enumerate(self._ext):
            if not any(shard.table[:, output, 0].any() for shard in self.shards):
                _log.warning('No sample has a file for ext="%s". The shards have %s.', ext, present)

    def _check_samples(self) -> None:
        itemsizes = np.array([dtype.itemsize for dtype in self._dtypes])
        for first, shard in zip(self.starts, self.shards, strict=False):
            is_bad = shard.table[:, :, 1] % itemsizes != 0
            if self._missing == "error":
                is_bad |= shard.table[:, :, 0] == 0
            for sample, output in np.argwhere(is_bad)[:1].tolist():
                fault = self._fault(output, *shard.table[sample, output, :2].tolist())
                raise ValueError(f"in {self.source(first + sample)}, {fault}")

    def _fault(self, output: int, offset: int, size: int) -> str:
        ext, dtype = self._ext[output], self._dtypes[output]
        if not offset:
            return f'the sample has no "{ext}" file. Pass missing_component_behavior="skip".'
        return f'the {size} bytes of "{ext}" are no whole number of {dtype} values. {SKIP_HINT}'

    def span(self, index: int) -> ByteRange:
        """Return the range from the first wanted file's headers to the end of the last file."""
        number, sample = self.find(index)
        rows = [row for row in self.shards[number].table[sample].tolist() if row[0]]
        if not rows:
            return ByteRange(self.paths[number], 0, 0)
        start, last = max(0, min(rows)[0] - self.shards[number].lead), max(rows)
        return ByteRange(self.paths[number], start, last[0] + last[1] - start)

    def __call__(self, index: int) -> tuple[Array, ...]:
        number, sample = self.find(index)
        shard, data, outputs = self.shards[number], self.load(index), list[Array]()
        rows = shard.table[sample].tolist()
        start = max(0, min([row[0] for row in rows if row[0]], default=0) - shard.lead)
        for (offset, size, suffix), dtype in zip(rows, self._dtypes, strict=True):
            if size % dtype.itemsize or (not offset and self._missing == "error"):
                raise ValueError(self._fault(len(outputs), offset, size))
            at = offset - start if offset else 0
            try:
                if at + size > len(data):
                    raise FormatError(f"the file ends before offset {offset + size}")
                if offset:
                    front = data[max(0, at - shard.lead) : at].tobytes()
                    shard.check(front, offset, size, shard.name(sample, suffix))
            except FormatError as error:
                raise misfit(error) from None
            outputs.append(data[at : at + size].view(dtype))
        return tuple(outputs)

    def name(self, index: int) -> str:
        """Return "shard:offset:name" for the first output that has a file, as DALI does."""
        number, sample = self.find(index)
        shard = self.shards[number]
        offset, _, suffix = next((r for r in shard.table[sample].tolist() if r[0]), (0, 0, 0))
        name = shard.name(sample, suffix) if shard.key(sample) else b""
        return f"{self.names[number]}:{offset}:{to_text(name)}" if offset else ""

    def source(self, index: int) -> str:
        number, sample = self.find(index)
        key = to_text(self.shards[number].key(sample)) or f"sample {sample}"
        return self.name(index).removesuffix(":") or f"{self.names[number]}:{key}"
