"""The operators that take Fourier transforms, and that put their results on a decibel scale."""

import functools
import math
from typing import Literal

import numpy as np

from batonpipe_executor.data.batch import Sample
from batonpipe_executor.skipping import SKIP_HINT

from ..kernels.mapped import FLOAT32
from ..kernels.speech import in_decibels
from ..kernels.stft import Framing, Spectrogram, spectra_of
from ..operators import per_sample
from ..tensor.forms import named_axes
from ..tensor.windows import Floats
from .levels import require_floats, require_one_channel


@per_sample
def spectrogram(
    sound: Sample,
    *,
    window_length: int = 512,
    window_step: int = 256,
    window_fn: Floats = (),
    nfft: int | None = None,
    power: Literal[1, 2] = 2,
    center_windows: bool = True,
    reflect_padding: bool = True,
    layout: Literal["ft", "tf"] = "ft",
) -> Sample:
    """Give the magnitudes, raised to `power`, of the short-time Fourier transform of one channel.

    A frame of `window_length` values starts every `window_step`. It is weighted by `window_fn`, by
    default a Hann window, and padded to `nfft` values, which give `nfft // 2 + 1` frequencies.
    With `center_windows`, the steps are the frames' middles, and beyond its ends the sound is
    mirrored, or 0 without `reflect_padding`. `layout` orders the axes of frequency and time.
    """
    require_floats(sound)
    require_one_channel(sound)
    if not (size := math.prod(sound.shape)):
        raise ValueError(f"the sound is empty, or all of it was trimmed. {SKIP_HINT}")
    edges = center_windows, reflect_padding
    how = _framing(window_length, window_step, window_fn, nfft, power, *edges, layout == "tf")
    # As in DALI, sound that falls short of a window by less than a step still gives a frame.
    frames = int((size if center_windows else size - window_length) / window_step) + 1
    if frames < 1:
        raise ValueError(
            f"the sound has {size} values, and a window {window_length}. "
            "Pad it with fn.pad, or pass center_windows=True."
        )
    bins = how.nfft // 2 + 1
    shape = (frames, bins) if how.is_time_major else (bins, frames)
    return sound.with_data(Spectrogram(shape, FLOAT32, sound.data, how), layout)


@functools.lru_cache(maxsize=32)
def _framing(
    width: int,
    step: int,
    weights: Floats,
    nfft: int | None,
    power: int,
    centres: bool,
    reflects: bool,
    is_time_major: bool,
) -> Framing:
    nfft = width if nfft is None else nfft
    if width < 1 or step < 1:
        raise ValueError(f"window_length and window_step must be positive, not {width} and {step}.")
    if nfft < width:
        raise ValueError(f"nfft must be at least window_length, {width}, not {nfft}.")
    if len(weights) not in (0, width):
        raise ValueError(f"window_fn has {len(weights)} values. Give window_length, {width}.")
    window = np.array(weights or np.sin(np.pi * (np.arange(width) + 0.5) / width) ** 2)
    edges = (-(width // 2), reflects) if centres else (0, False)
    return Framing(window.astype(FLOAT32), nfft, step, *edges, power, is_time_major)


@per_sample(devices=["cpu"])
def power_spectrum(
    signal: Sample, *, axis: int = -1, nfft: int | None = None, power: Literal[1, 2] = 2
) -> Sample:
    """Give the magnitudes, raised to `power`, of the Fourier transform along `axis`.

    The axis is cut or padded with zeros to `nfft` values, which give `nfft // 2 + 1` frequencies.
    """
    require_floats(signal)
    (axis,) = named_axes("", len(signal.shape), (axis,), "")
    length = signal.shape[axis]
    nfft = length if nfft is None else nfft
    if nfft < 1:
        raise ValueError(f"nfft, by default the axis's length, must be positive, not {nfft}.")
    lines = signal.data.swapaxes(axis, -1)[..., :nfft]
    return signal.with_data(spectra_of(lines, nfft, power).swapaxes(axis, -1))


@per_sample
def to_decibels(
    levels: Sample,
    *,
    multiplier: float = 10.0,
    reference: float | None = None,
    cutoff_db: float = -200.0,
) -> Sample:
    """Compute `multiplier * log10(value / reference)`, and give `cutoff_db` for anything less.

    Without `reference`, each sample's largest value is 0 dB.
    """
    require_floats(levels)
    if reference == 0 or multiplier == 0:
        raise ValueError("reference and multiplier cannot be 0. Leave them out for the defaults.")
    return levels.with_data(in_decibels(levels.data, multiplier, cutoff_db, reference))
