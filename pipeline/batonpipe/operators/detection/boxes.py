"""Checks batches of boxes, and moves them along with a mirrored or pasted image."""

import math
from collections.abc import Sequence

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Buffer, PackedBatch, Shape
from batonpipe_executor.api.operators import PerSample
from batonpipe_executor.errors import SampleError

from ...frontend.operator import per_batch
from ...kernels.boxes.boxes import Flipped


def count_boxes(boxes: Batch, width: int = 4) -> list[int]:
    """Return how many boxes of `width` numbers each sample has, whatever its shape."""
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
    """Return all values of a host batch as a new flat array."""
    if batch.dense is not None:
        return batch.dense.flatten()
    return np.concatenate(batch.arrays, axis=None)


def parted(values: Array, shapes: Sequence[Shape], layout: str = "") -> Batch:
    """Split `values` into a batch of these shapes. Nothing else may refer to the array."""
    return PackedBatch(Buffer(values.reshape(-1), shapes), layout, np)


@per_batch(independent=True)
def bb_flip(
    boxes: Batch,
    *,
    horizontal: PerSample[int] = 1,  # type: ignore[assignment]
    vertical: PerSample[int] = 0,  # type: ignore[assignment]
    ltrb: bool = False,
) -> Batch:
    """Mirror float32 boxes whose coordinates are shares of the image's size.

    Args:
        horizontal: Anything but 0 swaps left and right.
        vertical: Anything but 0 swaps top and bottom.
        ltrb: The boxes are [left, top, right, bottom], and not [x, y, width, height].
    """
    counts = count_boxes(boxes)
    if boxes.xp is not np:
        rows = zip(boxes.arrays, horizontal, vertical, strict=True)
        return boxes.with_data(
            [Flipped(a.shape, a.dtype, a, (bool(h), bool(v), ltrb)) for a, h, v in rows]
        )
    values = joined(boxes).reshape(-1, 4)
    wanted = np.array([horizontal, vertical], bool).T.repeat(counts, axis=0)
    starts, others = values[:, :2], values[:, 2:]
    with np.errstate(all="ignore"):
        mirrored = 1 - (others if ltrb else starts + others)
        if ltrb:
            np.copyto(others, 1 - starts, where=wanted)
    np.copyto(starts, mirrored, where=wanted)
    return parted(values, boxes.shapes, boxes.layout)


@per_batch(devices=["cpu"], independent=True)
def bbox_paste(
    boxes: Batch,
    *,
    ratio: PerSample[float],
    paste_x: PerSample[float] = 0.5,  # type: ignore[assignment]
    paste_y: PerSample[float] = 0.5,  # type: ignore[assignment]
    ltrb: bool = False,
) -> Batch:
    """Move relative float32 boxes to where `paste` puts their image on a larger canvas.

    Args:
        ratio: The canvas's size over the image's, at least 1.
        paste_x: Where the image lies, from 0 at the canvas's left edge to 1 at its right edge.
        paste_y: The same from top to bottom.
        ltrb: The boxes are [left, top, right, bottom], and not [x, y, width, height].
    """
    counts = count_boxes(boxes)
    with np.errstate(all="ignore"):
        given = np.array([ratio, paste_x, paste_y], np.float32).T
        ratios, positions = given[:, :1], given[:, 1:]
        if not (valid := np.isfinite(given).all(axis=1) & (ratios[:, 0] >= 1)).all():
            at = int(valid.argmin())
            raise SampleError(at) from ValueError(
                f"it got ratio={ratio[at]}, paste_x={paste_x[at]} and paste_y={paste_y[at]}. "
                "Give finite numbers, and a ratio of at least 1."
            )
        scales = 1 / ratios
        offsets = positions * ((ratios - 1) / ratios)
        # Rounding must not push a box at the image's edge off the canvas.
        offsets = np.where(scales + offsets > 1, 1 - scales, offsets).repeat(counts, axis=0)
        values = joined(boxes).reshape(-1, 4) * scales.repeat(counts, axis=0)
        values[:, :2] += offsets
        if ltrb:
            values[:, 2:] += offsets
    return parted(values, boxes.shapes, boxes.layout)
