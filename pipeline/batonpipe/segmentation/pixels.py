"""The operator that picks a pixel of a mask."""

import math

import numpy as np

from batonpipe_executor.data.batch import Array, Sample
from batonpipe_executor.data.rng import Random
from batonpipe_executor.graph.arguments import Varying

from ..operators import per_sample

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
    """Give the place of a random pixel, as an int64 for each axis.

    With `foreground`, it is one of those above `threshold` or equal to `value`, if there are any.
    """
    data, share = mask.data, rng.uniform()
    if not data.size:
        raise ValueError(f"the mask of shape {data.shape} has no pixel to pick.")
    index = int(share * data.size)
    if foreground:
        flags = np.ravel(_above(data, threshold) if value is None else data == value)
        if count := int(np.count_nonzero(flags)):
            index = _place_of(flags, int(share * count))
    return Sample(np.array(np.unravel_index(index, data.shape), np.int64))


def _above(data: Array, threshold: float) -> Array:
    if data.dtype.kind in "iu" and math.isfinite(threshold):
        return data > math.floor(threshold)  # A float would have the whole mask converted.
    with np.errstate(over="ignore"):
        return data > np.float32(threshold)


def _place_of(flags: Array, rank: int) -> int:
    """Where the true value with this number is. Counting is far quicker than listing them all."""
    start = 0
    while len(flags) > _WORTH_HALVING:
        half = len(flags) // 2
        before = int(np.count_nonzero(flags[:half]))
        if rank < before:
            flags = flags[:half]
        else:
            flags, start, rank = flags[half:], start + half, rank - before
    return start + int(np.flatnonzero(flags)[rank])
