"""Checks batches of boxes and labels, and turns them into one array and back."""

import math
from collections.abc import Sequence

import numpy as np

from batonpipe_executor.data.batch import Array, Batch, Shape
from batonpipe_executor.data.buffers import Buffer, PackedBatch
from batonpipe_executor.errors import SampleError


def count_boxes(boxes: Batch, width: int = 4) -> list[int]:
    """How many boxes of `width` numbers each sample has, whatever its shape."""
    if boxes.dtype != np.float32:
        raise TypeError(f"the boxes are {boxes.dtype}. Convert them to float32 with fn.cast.")
    sizes = list(map(math.prod, boxes.shapes))
    for index, size in enumerate(sizes):
        if size % width:
            raise SampleError(index) from ValueError(
                f"the boxes have shape {boxes.shapes[index]}. Give {width} numbers for each box."
            )
    return [size // width for size in sizes]


def check_labels(given: Sequence[int], counts: Sequence[int]) -> None:
    for index, (labels, boxes) in enumerate(zip(given, counts, strict=True)):
        if labels != boxes:
            raise SampleError(index) from ValueError(
                f"it got {boxes} boxes and {labels} labels. Give one label for each box."
            )


def joined(batch: Batch) -> Array:
    """All values of a host batch, as a new flat array."""
    if batch.dense is not None:
        return batch.dense.flatten()
    return np.concatenate(batch.arrays, axis=None)


def parted(values: Array, shapes: Sequence[Shape], layout: str = "") -> Batch:
    """A batch of values that nothing else refers to."""
    return PackedBatch(Buffer(values.reshape(-1), shapes), layout, np)
