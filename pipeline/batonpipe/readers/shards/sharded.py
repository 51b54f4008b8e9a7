"""What the readers of shards share: they open all shards at once, and number the samples through.

A shard's index comes from the user's file, from the cache or from a scan. Either way it is checked
against the shard's first and last sample when it is opened, and against each sample that is read.
"""

import bisect
import contextlib
import hashlib
import itertools
import random
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any, BinaryIO, Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from batonpipe_executor.data.batch import Array
from batonpipe_executor.io.urls import absolute, is_url, shown
from batonpipe_executor.locks import ThreadPool
from batonpipe_executor.skipping import SKIP_HINT

from ...storage.ahead import Fetching
from ...storage.files import Storage
from ..files.documents import read_text, unreadable, unreadable_sample
from .index_cache import IndexCache
from .patterns import expand
from .progress import Progress

Index: TypeAlias = Sequence[Array]
Reach: TypeAlias = Callable[[int], None]
"""Takes the offset that a scan has come to."""

_THREADS = 32
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"(\xb5/\xfd": "zstd"}


class FormatError(ValueError):
    """A fault in a shard or an index. The text is a clause that lacks the file's name."""


class Shard(Sized, Protocol):
    digest: bytes
    """It follows the samples' sizes and a little of their content, and nothing else."""


S = TypeVar("S", bound=Shard)


class Sharded(Fetching, Generic[S]):
    """Subclasses set their own fields first, since the constructor calls the methods below."""

    arguments: tuple[str, str]
    """What the reader calls the shards, and their indexes."""
    script: str
    """DALI's program that writes an index."""

    def scan(self, file: BinaryIO, size: int, reach: Reach) -> Index:
        raise NotImplementedError

    def parse(self, text: str) -> Index:
        raise NotImplementedError

    def adopt(self, path: str, size: int, index: Index, is_given: bool) -> S:
        """Raises `FormatError` if the index does not fit the shard."""
        raise NotImplementedError

    def __init__(self, paths: Sequence[str], indexes: Sequence[str] | None, options: Any) -> None:
        storage = Storage(options)
        paths = expand(storage, paths, self.arguments[0])
        indexes = expand(storage, indexes or (), self.arguments[1])
        if not paths:
            raise ValueError(f"{self.arguments[0]} is empty. Check what it was made from.")
        if indexes and len(indexes) != len(paths):
            raise ValueError(
                f"it got {len(paths)} shards and {len(indexes)} indexes. "
                f"Give one for each shard, or leave {self.arguments[1]} out."
            )
        super().__init__(storage, any(map(is_url, paths)))
        self.paths, self.names = list(map(absolute, paths)), list(map(shown, paths))
        self._indexes, self._cache = indexes, IndexCache(self.script)
        self.shards = self._open_all()
        self.starts = list(itertools.accumulate(map(len, self.shards), initial=0))

    def _open_all(self) -> list[S]:
        count, done = len(self.paths), 0
        progress, pool = Progress(count), ThreadPool(_THREADS, "batonpipe-index")
        # Ranks that start together take the shards in other orders, and find each other's indexes.
        order = random.Random().sample(range(count), count)
        try:
            futures = {number: pool.submit(self._open, number, progress) for number in order}
            while done < count:
                last = next((each for each in reversed(futures.values()) if not each.is_done), None)
                if last is not None:
                    last.wait(0.25)
                finished = [future for future in futures.values() if future.is_done]
                for future in finished:
                    future.result()
                if (done := len(finished)) < count:
                    progress.show(done)
        except BaseException:
            progress.is_cancelled = True
            self.close()
            raise
        finally:
            pool.close()
            progress.finish(done)
        return [futures[number].result() for number in range(count)]

    def _open(self, number: int, progress: Progress) -> S:
        path = self.paths[number]
        try:
            if self._indexes:
                return self._open_indexed(number)
            stat = self.storage.stat(path)
            entry = self._cache.entry(path, stat)
            if entry and (index := self._cache.load(entry)) is not None:
                with contextlib.suppress(FormatError):  # A file can change and keep its date.
                    return self.adopt(path, stat.size, index, False)
            with self.storage.open(path) as file:
                index = self.scan(file, stat.size, partial(progress.reach, number))
            progress.reach(number, stat.size)
            if entry:
                self._cache.store(entry, index)
            return self.adopt(path, stat.size, index, False)
        except FormatError as error:
            remedy = self._compression(path) or "Fetch or write it again, or leave it out."
            raise ValueError(f"in the shard {self.names[number]}, {error}. {remedy}") from None
        except OSError as error:
            raise unreadable("the shard", self.names[number], error) from error

    def _open_indexed(self, number: int) -> S:
        path, index_path = self.paths[number], self._indexes[number]
        remedy = f"Write the index again with {self.script}, or leave {self.arguments[1]} out."
        try:
            index = self.parse(read_text(self.storage, index_path, "the index"))
        except FormatError as error:
            raise ValueError(f"in the index {shown(index_path)}, {error}. {remedy}") from None
        try:
            return self.adopt(path, self.storage.stat(path).size, index, True)
        except FormatError as error:
            remedy = f"Either the shard is damaged, or the index is stale or another's. {remedy}"
            raise ValueError(
                f"the shard {self.names[number]} does not fit the index {shown(index_path)}: "
                f"{error}. {self._compression(path) or remedy}"
            ) from None

    def _compression(self, path: str) -> str | None:
        try:
            head = self.storage.read(path, 0, 8)
        except OSError as error:
            raise unreadable("the shard", path, error) from error
        name = next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)
        return name and f"It is compressed with {name}, which allows no seeking. Decompress it."

    def __len__(self) -> int:
        return self.starts[-1]

    def find(self, index: int) -> tuple[int, int]:
        """The shard's number, and the sample's number in it."""
        shard = bisect.bisect_right(self.starts, index) - 1
        return shard, index - self.starts[shard]

    def load(self, index: int) -> Array:
        try:
            return self.fetch(index)
        except OSError as error:
            raise unreadable_sample("the shard", self.span(index).path, error) from error

    def fingerprint(self) -> str:
        """Stored checkpoints hold this value, so it must never change."""
        return hashlib.sha256(b"".join(shard.digest for shard in self.shards)).hexdigest()


def digest(sizes: Array, probes: Sequence[bytes]) -> bytes:
    return hashlib.sha256(sizes.astype("<i8").tobytes() + b"".join(probes)).digest()


def compact(numbers: Array) -> Array:
    """Numbers that are not negative, in four bytes each where those suffice."""
    return numbers.astype(np.uint32 if numbers.max(initial=0) < 2**32 else np.int64)


def bad_line(number: int, line: str, wanted: str) -> FormatError:
    return FormatError(f"line {number} is {line[:100]!r}, which is not {wanted}")


def misfit(error: FormatError) -> ValueError:
    """The error for one sample that is not as its index says."""
    return ValueError(f"{error}. The shard is damaged, or its index is stale. {SKIP_HINT}")
