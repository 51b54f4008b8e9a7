"""Operators on the frames of a sequence."""

from typing import Any

from batonpipe_executor.api.data import Sample
from batonpipe_executor.api.operators import Ints, Varying

from ...frontend.operator import per_sample
from ...kernels.copy.joined import Joined, copied
from ..tensor.forms import stackable


@stackable()
def per_frame(data: Sample, *, replace: bool = False) -> Sample:
    """Name the first axis "F", so that an argument holds a value for each frame of a sequence.

    A layout that starts with another letter raises, unless `replace` is set.
    """
    if not data.shape:
        raise ValueError("the input is a scalar. Give it an axis with a value for each frame.")
    if data.layout[:1] not in ("", "F") and not replace:
        raise ValueError(f'the layout "{data.layout}" does not start with "F". Pass replace=True.')
    return data.with_data(data.data, "F" + data.layout[1:].ljust(len(data.shape) - 1, "*"))


def _check(sequence: Sample, name: str, frames: Ints) -> None:
    if not sequence.shape or sequence.layout[:1] not in ("", "F"):
        raise ValueError(
            f'the input has shape {sequence.shape} and layout "{sequence.layout}", and must start '
            'with frames, "F". Use fn.transpose or fn.per_frame first.'
        )
    if not frames or not 0 <= min(frames) <= max(frames) < sequence.shape[0]:
        raise ValueError(
            f"{name} must name one or more of the {sequence.shape[0]} frames, counted from 0, "
            f"not {list(frames)}."
        )


@per_sample
def sequence_rearrange(sequence: Sample, *, new_order: Varying[Ints]) -> Sample:
    """Make frame `new_order[i]` the i-th. Frames may be repeated or left out."""
    _check(sequence, "new_order", new_order)
    parts = [sequence.data[n : n + 1] for n in new_order]
    return sequence.with_data(Joined((len(parts), *sequence.shape[1:]), sequence.dtype, parts))


@per_sample(outputs=lambda arguments: max(1, len(arguments["element_map"])))
def element_extract(sequence: Sample, *, element_map: Ints) -> Any:
    """Give an output for each frame that `element_map` numbers, without the axis of frames."""
    _check(sequence, "element_map", element_map)
    frames = (copied(sequence.data[n, ...]) for n in element_map)
    return tuple(sequence.with_data(frame, sequence.layout[1:]) for frame in frames)
