"""Steps inside a conditional run on some samples only. The data of the others is None."""

from collections.abc import Sequence
from typing import Any

from .batch import Array, Batch, Sample


def members(flags: Sequence[Array | None], taken: bool) -> list[int]:
    return [index for index, flag in enumerate(flags) if flag is not None and bool(flag) == taken]


def spread(values: Sequence[Any], indices: Sequence[int], size: int) -> list[Any]:
    """The values at these indices of a list that is otherwise None."""
    whole = [None] * size
    for index, value in zip(indices, values, strict=True):
        whole[index] = value
    return whole


def part_of(batch: Batch, indices: Sequence[int]) -> Batch:
    return batch.with_data([batch.arrays[index] for index in indices])


def branches_disagree(one: Sample, other: Sample) -> ValueError | None:
    kinds = [(each.data.dtype, len(each.data.shape), each.layout) for each in (one, other)]
    if kinds[0] == kinds[1]:
        return None
    first, second = sorted('{} with {} axes and layout "{}"'.format(*kind) for kind in kinds)
    return ValueError(
        f"one branch gives {first}, and the other {second}. Make them agree with fn.cast or "
        "fn.reshape."
    )
