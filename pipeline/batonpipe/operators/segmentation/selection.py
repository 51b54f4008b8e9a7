"""The operators that pick a pixel of a mask, or select among the polygons of `readers.coco`."""

import math

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Random, Sample, Shape
from batonpipe_executor.api.operators import Varying

from ...frontend.operator import per_batch, per_sample
from ..detection.boxes import parted
from ..tensor.forms import one_by_one

_WORTH_HALVING = 4096


@per_sample(name="segmentation.random_mask_pixel", devices=["cpu"], exclusive=["value | threshold"])
def random_mask_pixel(
    mask: Sample,
    *,
    foreground: Varying[bool] = False,
    threshold: Varying[float] = 0.0,
    value: Varying[int | None] = None,
    rng: Random,
) -> Sample:
    """Give the coordinates of a random pixel, as an int64 for each axis.

    With `foreground`, it is one of those above `threshold` or equal to `value`, if there are any.
    """
    data, share = mask.data, rng.uniform()
    if not data.size:
        raise ValueError(f"the mask of shape {data.shape} has no pixel to pick.")
    index = int(share * data.size)
    if foreground:
        flags = np.ravel(_above(data, threshold) if value is None else data == value)
        if count := int(np.count_nonzero(flags)):
            index = _position_of(flags, int(share * count))
    return Sample(np.array(np.unravel_index(index, data.shape), np.int64))


def _above(data: Array, threshold: float) -> Array:
    if data.dtype.kind in "iu" and math.isfinite(threshold):
        return data > math.floor(threshold)  # A float would have the whole mask converted.
    with np.errstate(over="ignore"):
        return data > np.float32(threshold)


def _position_of(flags: Array, rank: int) -> int:
    """Find the true value with this rank by counting, which is quicker than listing them all."""
    start = 0
    while len(flags) > _WORTH_HALVING:
        half = len(flags) // 2
        before = int(np.count_nonzero(flags[:half]))
        if rank < before:
            flags = flags[:half]
        else:
            flags, start, rank = flags[half:], start + half, rank - before
    return start + int(np.flatnonzero(flags)[rank])


@per_batch(name="segmentation.select_masks", devices=["cpu"], independent=True)
def select_masks(
    mask_ids: Batch, polygons: Batch, vertices: Batch, *, reindex_masks: bool = False
) -> tuple[Batch, Batch]:
    """Keep the polygons of the masks with these ids, and their vertices, in the order of the ids.

    A polygon is a row of its mask's id, its first vertex, and the vertex after its last. With
    `reindex_masks`, a mask's new id is its index in `mask_ids`.
    """
    kept: list[int] = []
    parts = [vertices.arrays[0].ravel()[:0]]

    def select(ids: Array, rows: Array, points: Array) -> tuple[Shape, Shape]:
        are_integers = ids.dtype.kind in "iu" and rows.dtype.kind in "iu"
        if not are_integers or ids.ndim != 1 or rows.shape[1:] != (3,) or points.ndim != 2:
            found = ", ".join(f"{each.dtype} {each.shape}" for each in (ids, rows, points))
            raise ValueError(
                f"the inputs are {found}. Give a list of integers, a row of three integers for "
                "each polygon, and a row for each vertex."
            )
        spans: dict[int, list[list[int]]] = {mask: [] for mask in ids.tolist()}
        if len(spans) != len(ids):
            raise ValueError(f"the ids {ids.tolist()} name a mask twice.")
        for row in rows.tolist():
            if row[0] in spans:
                spans[row[0]].append(row)
        before, count = len(kept), 0
        for position, (mask, own) in enumerate(spans.items()):
            if not own:
                raise ValueError(f"no polygon belongs to the mask {mask}.")
            for _, start, end in own:
                if not 0 <= start <= end <= len(points):
                    raise ValueError(
                        f"a polygon of the mask {mask} runs from vertex {start} to {end}, and "
                        f"there are {len(points)}."
                    )
                kept.extend((position if reindex_masks else mask, count, count + end - start))
                parts.append(points[start:end])
                count += end - start
        return ((len(kept) - before) // 3, 3), (count, points.shape[1])

    shapes = one_by_one(select, mask_ids.arrays, polygons.arrays, vertices.arrays)
    return (
        parted(np.array(kept, np.int32), [shape for shape, _ in shapes]),
        parted(np.concatenate(parts, axis=None), [shape for _, shape in shapes]),
    )
