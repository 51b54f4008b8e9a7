"""Draws waveforms and spectrograms. Samples of a batch share the scale of time."""

import numpy as np
from PIL import Image

from batonpipe_executor.data.batch import Array

from .pictures import NOT_A_NUMBER, extremes

_WAVE, _PAPER = (30, 90, 170), (238, 240, 244)
_STOPS = [(0, 0, 10), (70, 15, 115), (180, 55, 105), (250, 140, 60), (252, 250, 190)]
_RAMP = np.stack([np.interp(range(256), np.linspace(0, 255, 5), c) for c in np.array(_STOPS).T], 1)
_DECIBELS = 80


def waveform(values: Array, peak: float, width: int, height: int) -> Image.Image:
    """Each column spans its samples' extremes. `values` are time by channel."""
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
    """`values` are frequency by time. Low frequencies are drawn at the bottom."""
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
