"""The operators that turn spectra into mel bands, and those into cepstral coefficients."""

import functools
import math
from typing import Literal

import numpy as np

from batonpipe_executor.data.batch import Array, Sample
from batonpipe_executor.graph.arguments import LazySample

from ..kernels.speech import as_bands, weighed
from ..kernels.stft import Spectrogram
from ..operators import per_sample
from ..tensor.forms import named_axes
from .levels import require_floats

# Slaney's scale has 15 even steps up to 1 kHz, and then 27 for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


@per_sample
def mel_filter_bank(
    spectra: LazySample,
    *,
    nfilter: int = 128,
    sample_rate: float = 44100.0,
    freq_low: float = 0.0,
    freq_high: float = 0.0,
    mel_formula: Literal["slaney", "htk"] = "slaney",
    normalize: bool = True,
) -> Sample:
    """Sum the frequencies in `nfilter` triangular bands, spaced evenly on the mel scale.

    The axis is the layout's "f", or without a layout the last but one, or the only one. The bands
    reach from `freq_low` to `freq_high`, for which 0 means half of `sample_rate`. Each has an area
    of 1 with `normalize`, and otherwise a peak of 1.
    """
    require_floats(spectra)
    axis = spectra.axis("f") if spectra.layout else max(len(spectra.shape) - 2, 0)
    if not spectra.shape or spectra.shape[axis] < 2:
        raise ValueError(f"it needs two or more frequencies, not a sample of {spectra.shape}.")
    reach = sample_rate, freq_low, freq_high
    bands = _triangles(spectra.shape[axis], nfilter, *reach, mel_formula, normalize)
    data = spectra.data
    is_fresh = type(data) is Spectrogram and data.bands is None and spectra.xp is np
    if is_fresh and data.framing.has_kernel:
        return spectra.with_data(data.in_bands(nfilter, bands))
    return spectra.with_data(weighed(data, axis, nfilter, bands))


@functools.lru_cache(maxsize=32)
def _triangles(
    bins: int, count: int, rate: float, low: float, high: float, formula: str, has_unit_area: bool
) -> Array:
    high = high if high > 0 else rate / 2
    if count < 1:
        raise ValueError(f"nfilter must be positive, not {count}.")
    if not 0 < rate < math.inf:
        raise ValueError(f"sample_rate must be positive, not {rate}.")
    if not 0 <= low < high < math.inf:
        raise ValueError(f"freq_low must be 0 or more and below freq_high, not {low} and {high}.")
    corners = _corners(low, high, count + 2, formula)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.linspace(0, rate / 2, bins)
    weights = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(0)
    return as_bands(weights * 2 / (right - left) if has_unit_area else weights)


def _corners(low: float, high: float, count: int, formula: str) -> Array:
    if formula == "htk":
        return np.geomspace(700 + low, 700 + high, count) - 700

    def in_mels(hertz: float) -> float:
        ratio = hertz / _KNEE_HERTZ
        return _KNEE_MELS * ratio if ratio < 1 else _KNEE_MELS + math.log(ratio) / _LOG_STEP

    mels = np.linspace(in_mels(low), in_mels(high), count)
    above = np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    return _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)


@per_sample
def mfcc(
    bands: Sample,
    *,
    n_mfcc: int = 20,
    axis: int = 0,
    dct_type: Literal[1, 2, 3, 4] = 2,
    normalize: bool = False,
    lifter: float = 0.0,
) -> Sample:
    """Give the first `n_mfcc` coefficients of the cosine transform of log-mel bands along `axis`.

    There are at most as many as bands. `normalize` makes the types 2 to 4 orthonormal. A `lifter`
    other than 0 multiplies coefficient i by `1 + lifter / 2 * sin(pi * (i + 1) / lifter)`.
    """
    require_floats(bands)
    (axis,) = named_axes("", len(bands.shape), (axis,), "")
    if n_mfcc < 1:
        raise ValueError(f"n_mfcc must be positive, not {n_mfcc}.")
    count = min(n_mfcc, bands.shape[axis])
    table = _cosines(bands.shape[axis], count, dct_type, normalize, lifter)
    return bands.with_data(weighed(bands.data, axis, count, table))


@functools.lru_cache(maxsize=32)
def _cosines(size: int, count: int, kind: int, is_orthonormal: bool, lifter: float) -> Array:
    if kind == 1 and is_orthonormal:
        raise ValueError("dct_type=1 has no orthonormal form here. Pass normalize=False.")
    if size < 1 + (kind == 1):
        raise ValueError(f"{size} bands are too few for a cosine transform of type {kind}.")
    k, n = np.ogrid[:count, :size]
    phases = (n + 0.5 * (kind in (2, 4))) * (k + 0.5 * (kind in (3, 4)))
    weights = np.cos(np.pi * phases / (size - (kind == 1)))
    if kind == 1:
        weights[:, [0, -1]] /= 2
    if kind == 3:
        weights[:, 0] *= math.sqrt(0.5) if is_orthonormal else 0.5
    if is_orthonormal:
        weights *= math.sqrt(2 / size)
        weights[0] *= math.sqrt(0.5) if kind == 2 else 1
    if lifter:
        weights *= 1 + lifter / 2 * np.sin(np.pi * (k + 1) / lifter)
    return as_bands(weights)
