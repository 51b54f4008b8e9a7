"""Chooses the frames of a clip, pads it, and converts them into one array."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from batonpipe_executor.api.data import Array

from ...types import RGB, DALIImageType
from .container import VideoError, pyav

PadMode: TypeAlias = Literal[
    "none", "constant", "edge", "repeat", "reflect_1001", "symmetric", "reflect_101", "reflect"
]

# These flags, bilinear full-width chroma and accurate rounding, give DALI's CPU decoder's pixels.
_SCALING = 0x2 | 0x2000 | 0x40000
_FULL_RANGE = 2
_converters = threading.local()


def check_fill(fill: Sequence[int]) -> None:
    if len(fill) not in (1, 3) or not 0 <= min(fill) <= max(fill) <= 255:
        raise ValueError(f"fill_value must be one or three values from 0 to 255, not {list(fill)}.")


def padded(numbers: Array, start: int, stop: int, mode: PadMode) -> Array:
    """Map numbers outside `start` to `stop` to frames by the mode. -1 stands for the fill."""
    count, positions = stop - start, numbers - start
    if mode in ("none", "constant"):
        return np.where((positions >= 0) & (positions < count), numbers, -1)
    if mode in ("edge", "repeat"):
        return numbers.clip(start, stop - 1)
    repeats_end = mode in ("reflect_1001", "symmetric")
    period = max(2 * count - 2 * (not repeats_end), 1)
    positions = positions % period
    return start + np.minimum(positions, period - repeats_end - positions)


def needed(numbers: Array) -> list[int]:
    """Return the frames to decode, in order. A clip that is all fill needs frame 0 for a size."""
    return sorted(set(numbers.tolist()) - {-1}) or [0]


def assemble(
    frames: Iterable[tuple[int, Any]],
    numbers: Array,
    fill: Sequence[int],
    space: DALIImageType = RGB,
) -> Array:
    """Return an FHWC clip of these frames, in the order of `numbers`."""
    positions: dict[int, list[int]] = {}
    for position, number in enumerate(numbers.tolist()):
        positions.setdefault(number, []).append(position)
    clip: Array = None
    for number, frame in frames:
        size = frame.height, frame.width
        if clip is None:
            clip = np.empty((len(numbers), *size, 3), np.uint8)
        if size != clip.shape[1:3]:
            raise VideoError(
                f"the height and width change from {clip.shape[1:3]} to {size} at frame {number}. "
                "Cut the video there, or encode it at one size."
            )
        if own := positions.get(number):
            _convert(frame, space, clip[own[0]])
            for position in own[1:]:
                clip[position] = clip[own[0]]
    clip[positions.get(-1, [])] = np.tile(np.array(fill, np.uint8), (clip.shape[2], 3 // len(fill)))
    return clip


def _convert(frame: Any, space: DALIImageType, target: Array) -> None:
    (height, width, _), name = target.shape, frame.format.name
    is_usual = name in ("yuv420p", "yuvj420p") and height % 2 == width % 2 == 0
    if is_usual and space is RGB and frame.planes[0].line_size > 0:
        from ...kernels.color.yuv_cpu import FULL, LIMITED, to_rgb

        planes = [np.frombuffer(p, np.uint8).reshape(-1, p.line_size) for p in frame.planes]
        gains = FULL if name == "yuvj420p" or frame.color_range == _FULL_RANGE else LIMITED
        to_rgb(*planes, gains, target.reshape(height, -1), np.empty((3, width + 1), np.int16))
        return
    if not hasattr(_converters, "own"):  # Setting one up costs more than a small frame.
        _converters.own = pyav().video.reformatter.VideoReformatter()
    result = _converters.own.reformat(
        frame,
        format="rgb24" if space is RGB else "yuv444p",
        src_colorspace=None if frame.format.is_rgb else "ITU601",
        dst_colorspace="ITU601",
        dst_color_range=None if space is RGB else "MPEG",
        interpolation=_SCALING,
        threads=1,
    )
    target[...] = result.to_ndarray(channel_last=True)
