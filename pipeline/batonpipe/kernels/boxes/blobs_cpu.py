"""Joins runs of equal values into connected objects, and finds their boxes."""

from typing import Any

from ..common.jit import inner_jit, jit


@inner_jit
def _root(parents: Any, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@jit
def join_runs(starts: Any, ends: Any, labels: Any, shape: Any, parents: Any, boxes: Any) -> int:
    """Count the objects, and put their labels and boxes first in `labels` and `boxes`.

    Runs are ranges of flat indices, in order, each within one row. `parents` holds 0, 1, 2 and so
    on. Objects come in the order of their first pixels.
    """
    ndim, stride = len(shape), shape[-1]
    for axis in range(ndim - 2, -1, -1):
        behind = 0
        for run in range(len(starts)):
            if starts[run] // stride % shape[axis]:
                while ends[behind] <= starts[run] - stride:
                    behind += 1
                other = behind
                while starts[other] < ends[run] - stride:
                    if labels[other] == labels[run]:
                        one, two = _root(parents, run), _root(parents, other)
                        parents[max(one, two)] = min(one, two)
                    other += 1
        stride *= shape[axis]
    count = 0
    for run in range(len(starts)):
        # A parent comes before its children, and by then holds its object's number instead.
        is_new = parents[run] == run
        number = parents[run] = count if is_new else parents[parents[run]]
        labels[number] = labels[run]
        count += 1 if is_new else 0
        rest, length = starts[run], ends[run] - starts[run]
        for axis in range(ndim - 1, -1, -1):
            low, rest = rest % shape[axis], rest // shape[axis]
            if is_new or low < boxes[number, 0, axis]:
                boxes[number, 0, axis] = low
            if is_new or low + length > boxes[number, 1, axis]:
                boxes[number, 1, axis] = low + length
            length = 1
    return count
