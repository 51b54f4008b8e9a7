"""Draws images, masks, waveforms, spectrograms, and a few planes of clips and volumes."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from batonpipe_executor.api.data import Array, Shape

from .normalization import Levels

NOT_A_NUMBER = (255, 0, 255)
_SMALLEST, _LARGEST, _LARGEST_OF_MANY = 128, 320, 160
_FRAMES, _SLICES, _CHANNELS = 4, 3, 4
_WAVE, _PAPER = (30, 90, 170), (238, 240, 244)
_DECIBELS = 80


_HUES = [colorsys.hsv_to_rgb(n * 0.618034 % 1, 0.85, 1 - 0.2 * (n % 2)) for n in range(256)]
_PALETTE = (np.array([(0, 0, 0), *_HUES[1:255], (1, 1, 1)]) * 255).astype(np.uint8)
_STOPS = [(0, 0, 10), (70, 15, 115), (180, 55, 105), (250, 140, 60), (252, 250, 190)]
_RAMP = np.stack([np.interp(range(256), np.linspace(0, 255, 5), c) for c in np.array(_STOPS).T], 1)


class Plane(NamedTuple):
    """One HWC view of a sample, and which frame or slice it is."""

    values: Array
    tag: str


def axes_of(shapes: Sequence[Shape], layout: str) -> str | None:
    """Return the layout, or the likeliest one, or None if the samples are not pictures."""
    if "H" in layout and "W" in layout:
        return layout
    extents = np.max(shapes, axis=0).tolist() if shapes[0] else []
    for guess in ("HW", "HWC", "CHW", "DHW", "FHWC", "FCHW", "CDHW"):
        if len(guess) == len(extents):
            pairs = zip(guess, extents, strict=True)
            if all(n <= 4 if axis == "C" else n > 4 or axis in "FD" for axis, n in pairs):
                return guess
    return None


def planes(array: Array, axes: str) -> list[Plane]:
    """Return a few planes along the first extra axis, and the middle of any other extra axis."""
    if "C" not in axes:
        array, axes = array[..., None], axes + "C"
    own = [axes.rindex(name) for name in "HWC"]
    further = [axis for axis in range(array.ndim) if axis not in own]
    array = array.transpose(further + own)
    if not further:
        return [Plane(array, "")]
    while array.ndim > 4:
        array = array[:, array.shape[1] // 2]
    if axes[further[0]] == "D":  # A volume's outermost slices are mostly empty.
        word, indices = "slice", (np.arange(_SLICES) + 1) * len(array) // (_SLICES + 1)
    else:
        word, indices = "frame", np.linspace(0, len(array) - 1, _FRAMES).round().astype(int)
    return [Plane(array[n], f"{word} {n}") for n in dict.fromkeys(indices.tolist())]


def looks_like_mask(parts: Sequence[Plane], follows_image: bool) -> bool:
    """Return whether these are class numbers, and not grey levels. 255 is the usual "ignore"."""
    first = parts[0].values
    if first.shape[2] != 1 or first.dtype.kind not in "biu":
        return False
    thin = [_thinned(part.values, _LARGEST)[..., 0] for part in parts]
    if all(((each >= -1) & (each < 32) | (each == 255)).all() for each in thin):
        return True
    is_flat = np.mean([(each[:, 1:] == each[:, :-1]).mean() for each in thin if each.shape[1] > 1])
    return follows_image and bool(is_flat > 0.85)


def fit(width: int, height: int, size: int | None, is_one_of_many: bool) -> tuple[int, int]:
    longer = max(width, height)
    if size is None:  # Small pictures grow by whole pixels.
        largest = _LARGEST_OF_MANY if is_one_of_many else _LARGEST
        size = min(longer * -(-_SMALLEST // longer), largest)
    return max(1, round(width * size / longer)), max(1, round(height * size / longer))


def _thinned(values: Array, side: int) -> Array:
    """Subsample a huge picture to no more than it takes to draw one with this side."""
    step = max(1, max(values.shape[:2]) // (3 * side))
    return values[::step, ::step]


def originals(values: Array, channels: list[int], levels: Levels, size: tuple[int, int]) -> Array:
    return levels.undone(_thinned(values, max(size))[..., channels].astype(np.float64), channels)


def channel_groups(count: int, is_photo: bool, is_one_of_many: bool) -> list[list[int]]:
    """Return the channels that each picture of a plane takes."""
    if count == 3 or (count == 4 and is_photo):
        return [[0, 1, 2]]
    return [[channel] for channel in range(1 if is_one_of_many else min(count, _CHANNELS))]


def extremes(arrays: Sequence[Array]) -> tuple[float, float]:
    finite = [each for array in arrays if (each := array[np.isfinite(array)]).size]
    if not finite:
        return 0.0, 0.0
    return float(min(each.min() for each in finite)), float(max(each.max() for each in finite))


def image(values: Array, low: float, high: float, space: str, size: tuple[int, int]) -> Image.Image:
    shares = (values - low) / (high - low) if high > low else values * 0 + 0.5
    if values.shape[2] == 3 and space == "YCbCr":  # This is BT.601, with head and foot room.
        luma, blue, red = np.moveaxis((shares * 255 - (16, 128, 128)) / (219, 224, 224), 2, 0)
        shares = np.dstack(
            [luma + 1.402 * red, luma - 0.344 * blue - 0.714 * red, luma + 1.772 * blue]
        )
    pixels = np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)
    pixels = pixels[..., ::-1] if space == "BGR" else pixels
    pixels = np.repeat(pixels, 3 // pixels.shape[2], axis=2)
    pixels[~np.isfinite(values).all(axis=2)] = NOT_A_NUMBER
    grows = size[0] >= pixels.shape[1]
    how = Image.Resampling.NEAREST if grows else Image.Resampling.BICUBIC
    return Image.fromarray(pixels).resize(size, how)


def mask(values: Array, size: tuple[int, int], under: Image.Image | None) -> Image.Image:
    """Draw a colour for each class, over the image `under` if there is one."""
    labels = np.nan_to_num(_thinned(values, max(size))[..., 0]).astype(np.int64)
    indices = np.where(labels < 0, 255, np.where(labels > 255, 1 + labels % 254, labels))
    colours = Image.fromarray(_PALETTE[indices]).resize(size, Image.Resampling.NEAREST)
    if under is None:
        return colours
    return Image.blend(under.resize(size).convert("L").convert("RGB"), colours, 0.6)


def waveform(values: Array, peak: float, width: int, height: int) -> Image.Image:
    """Draw values of time by channel. Each column spans the extremes of its samples."""
    lanes, height = [], max(2, height // min(values.shape[1], 4))
    starts = np.arange(width) * len(values) // width
    for channel in values.T[:4]:
        lows, highs = (
            each.reduceat(channel, starts).astype(np.float64) for each in (np.minimum, np.maximum)
        )
        # Reaching the next column's first value keeps a steep line unbroken.
        following = channel[np.append(starts[1:], len(channel) - 1)].astype(np.float64)
        top, bottom = (
            np.rint((1 - each / (peak or 1)) * (height - 1) / 2)
            for each in (np.fmax(highs, following), np.fmin(lows, following))
        )
        rows = np.arange(height)[:, None]
        lane = np.where(((rows >= top) & (rows <= bottom))[..., None], _WAVE, _PAPER)
        lane[:, ~np.isfinite(lows + highs)] = NOT_A_NUMBER
        lanes.append(lane.astype(np.uint8))
    return Image.fromarray(np.concatenate(lanes))


def spectrogram(values: Array, is_linear: bool, width: int, height: int) -> Image.Image:
    """Draw values of frequency by time, with low frequencies at the bottom."""
    values = values[::-1, :: max(1, values.shape[1] // (4 * width))].astype(np.float64)
    low, high = extremes([values])
    if is_linear and high > 0:
        values = 10 * np.log10(np.maximum(values / high, 10 ** (-_DECIBELS / 10)))
        low, high = extremes([values])
    shares = np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1)
    pixels = _RAMP[np.rint(shares * 255).astype(int)].astype(np.uint8)
    # The logarithm of silence is minus infinity, which is dark and no fault.
    pixels[np.isnan(values) | (values == np.inf)] = NOT_A_NUMBER
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX)
