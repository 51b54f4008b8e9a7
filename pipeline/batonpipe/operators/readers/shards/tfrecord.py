"""The reader of TFRecord files of `tf.train.Example`s."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from batonpipe_executor.api.data import Array, Shape
from batonpipe_executor.api.operators import SKIP_HINT, Location, Unrecorded

from ....data_node import DataNode
from ....frontend import scope
from ....frontend.operator import front_of, reader
from ....storage.prefetch import ByteRange
from ....tfrecord import Feature, float32, int64, string
from . import example, framing
from .sharded import FormatError, Reach, Sharded, ShardIndex, misfit

Wanted: TypeAlias = tuple[str, str, Shape, Any]
"""This is a feature's name, type, shape and default, as checkpoints and pipelines store them."""

_TYPES = {string: "string", float32: "float32", int64: "int64"}
_LISTS = {example.BYTES: "string", example.FLOATS: "float32", example.INTEGERS: "int64"}


def _count(arguments: Mapping[str, Any]) -> int:
    return len(arguments["features"])


@reader(name="readers.tfrecord", devices=["cpu"], outputs=_count)
class _RecordReader(Sharded[framing.RecordShard]):
    arguments, script = ("path", "index_path"), "tfrecord2idx"

    def __init__(
        self,
        *,
        path: Unrecorded[tuple[Location, ...]],
        index_path: Unrecorded[tuple[Location, ...] | None] = None,
        features: Sequence[Wanted],
        storage_options: Unrecorded[Any] = None,
    ) -> None:
        self._features = {each[0].encode(): each for each in features}
        super().__init__(path, index_path, storage_options)
        if not len(self):
            raise ValueError(f"no file has a record, such as {self.names[0]}. Check path.")

    def scan(self, file: BinaryIO, size: int, reach: Reach) -> ShardIndex:
        return [framing.scan(file, size, reach)]

    def parse(self, text: str) -> ShardIndex:
        return [framing.parse(text)]

    def adopt(self, path: str, size: int, index: ShardIndex, is_given: bool) -> framing.RecordShard:
        return framing.RecordShard(self.storage, path, size, *index)

    def span(self, index: int) -> ByteRange:
        number, record = self.find(index)
        start, end = self.shards[number].bounds[record : record + 2].tolist()
        return ByteRange(self.paths[number], start, end - start)

    def __call__(self, index: int) -> tuple[Array, ...]:
        _, offset, size = self.span(index)
        try:
            data = framing.payload(self.load(index), offset, size or 0)
        except FormatError as error:
            raise misfit(error) from None
        try:
            found = example.features(data.data, self._features)
            return tuple(
                [_array(data, each, *found.get(n, (0, []))) for n, each in self._features.items()]
            )
        except FormatError as error:
            raise ValueError(f"{error}. {SKIP_HINT}") from None

    def name(self, index: int) -> str:
        return f"{self.names[self.find(index)[0]]} at index {self.span(index).offset}"

    def source(self, index: int) -> str:
        return f"{self.names[self.find(index)[0]]} at offset {self.span(index).offset}"


def _array(data: Array, wanted: Wanted, tag: int, values: list[example.Field]) -> Array:
    name, kind, shape, default = wanted
    if values and _LISTS[tag] != kind:
        raise FormatError(f'the feature "{name}" is {_LISTS[tag]}, not {kind} as features has it')
    if kind == "string":
        return data[values[0][1] : values[0][2]] if values else np.frombuffer(default, np.uint8)
    numbers = (example.integers if kind == "int64" else example.floats)(data.data, values)
    count, size = len(numbers), math.prod(shape)
    if size < 0 and count % size == 0:
        return numbers.reshape(count // -size, *shape[1:])
    if count > size:
        fits = f"rows of {list(shape[1:])}" if size < 0 else f"the shape {list(shape)}"
        raise FormatError(f'the feature "{name}" has {count} values, which do not fit {fits}')
    if count < size:
        numbers = np.concatenate([numbers, np.full(size - count, default, numbers.dtype)])
    return numbers.reshape(shape)


@front_of(_RecordReader)
def tfrecord(
    *,
    path: Any,
    index_path: Any = None,
    features: Mapping[str, Feature],
    storage_options: Any = None,
    **ordering: Any,
) -> dict[str, DataNode]:
    """Read `tf.train.Example`s from TFRecord files, as a dict with a node for each feature.

    Both checksums of every record are verified.

    Args:
        path: The files, as paths or fsspec URLs, or patterns such as "train-{000..127}.tfrecord".
        index_path: For each file, the one that tfrecord2idx wrote. Without them, indexes are built
            on first use and cached.
        features: By name, a `batonpipe.tfrecord.FixedLenFeature` or `VarLenFeature`.
        storage_options: What fsspec needs to reach the URLs.
    """
    with scope.blaming("readers.tfrecord"):
        pairs = features.items() if isinstance(features, Mapping) else ()
        if not pairs or not all(isinstance(n, str) and isinstance(f, Feature) for n, f in pairs):
            raise TypeError(
                "features is a dict from names to what batonpipe.tfrecord.FixedLenFeature or "
                "VarLenFeature return, with at least one entry."
            )
    # Sorting keeps the dict's order out of checkpoints.
    wanted = sorted((name, _TYPES[f.dtype], f.shape, f.default_value) for name, f in pairs)
    nodes: Any = _RecordReader(
        path=path,
        index_path=index_path,
        features=tuple(wanted),
        storage_options=storage_options,
        **ordering,
    )
    by_name = dict(zip(sorted(features), nodes if len(wanted) > 1 else [nodes], strict=True))
    return {name: by_name[name] for name in features}
