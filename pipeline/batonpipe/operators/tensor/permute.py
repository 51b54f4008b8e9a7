"""The operators that move samples within their batch."""

import numpy as np

from batonpipe_executor.api.data import Batch, Random
from batonpipe_executor.api.operators import Context, Ints, PerSample

from ...frontend.operator import per_batch
from ...kernels.common.convert import LARGE
from ...kernels.copy.joined import copied


@per_batch(devices=["cpu"], gives_indices=True)
def batch_permutation(
    *, allow_repetitions: bool = False, no_fixed_points: bool = False, rng: Random, context: Context
) -> Batch:
    """Give each sample the index of a random sample of the batch, for `permute_batch`.

    Each index occurs once, unless `allow_repetitions` is set. With `no_fixed_points`, no sample
    gets its own, except in a batch of one.
    """
    own = np.arange(context.batch_size)
    avoids_own = no_fixed_points and len(own) > 1
    if allow_repetitions:
        indices = (rng.uniform() * (len(own) - avoids_own)).astype(np.int32)
        return Batch(indices + (indices >= own) if avoids_own else indices)
    while True:  # A third of all orders, or more, have no fixed point.
        indices = np.argsort(rng.uniform(), kind="stable").astype(np.int32)
        if not avoids_own or (indices != own).all():
            return Batch(indices)


@per_batch(moves_samples=True)
def permute_batch(data: Batch, *, indices: PerSample[Ints]) -> Batch:
    """Make sample i of the output the sample `indices[i]` of the input.

    `indices` is a list as long as the batch, or a node with one integer per sample.
    """
    size, is_node = len(data), isinstance(indices, list)  # A constant is repeated in a tuple.
    order = [index for own in indices for index in own] if is_node else list(indices[0])
    if len(order) != size or (is_node and not all(indices)):
        raise ValueError(f"it got {len(order)} indices for {size} samples. Give one for each.")
    if min(order) < 0 or max(order) >= size:
        raise ValueError(
            f"the indices reach from {min(order)} to {max(order)}, in a batch of {size}."
        )
    dense = data.dense
    if data.xp is not np:
        return data.with_data([copied(data.arrays[index]) for index in order])
    if dense is not None and dense.size < LARGE * size:
        return data.with_data(dense[order])
    # Large samples stay where they are, for the next operator to read.
    return data.with_data([data.arrays[index] for index in order])
