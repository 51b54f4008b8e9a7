"""Turns decoded pixels into the colour space and number type that the user asked for."""

import numpy as np

from batonpipe_executor.api.data import Array, DType

from ...kernels.common.convert import saturate
from ...types import BGR, DALIImageType, YCbCr

# ITU-R BT.601 has a reduced range: luma from 16 to 235 and chroma from 16 to 240, of 255.
_LUMA = np.array([0.299, 0.587, 0.114])
_BLUE, _RED = np.array([0, 0, 1]) - _LUMA, np.array([1, 0, 0]) - _LUMA
_TO_YCBCR = np.stack([219 * _LUMA, 112 * _BLUE / _BLUE[2], 112 * _RED / _RED[0]], axis=1) / 255
_YCBCR_OFFSETS = np.array([1 / 16, 1 / 2, 1 / 2])


def convert(pixels: Array, space: DALIImageType, dtype: DType) -> Array:
    """Convert RGB or grey to `space`, in the full range of `dtype`. Grey is left to broadcast."""
    if space is BGR:
        pixels = pixels[..., ::-1]
    if space is not YCbCr and pixels.dtype == dtype:
        return pixels
    gain = _full_scale(dtype) / _full_scale(pixels.dtype)
    if space is not YCbCr:
        is_wide = dtype.itemsize > 2 and dtype != np.float32
        return saturate(pixels * (gain if is_wide else np.float32(gain)), dtype)
    matrix = _TO_YCBCR if pixels.shape[-1] == 3 else _TO_YCBCR.sum(axis=0, keepdims=True)
    rows = (matrix * gain).astype(np.float32)
    offsets = _YCBCR_OFFSETS * (_full_scale(dtype) + (dtype.kind != "f"))
    values = sum(pixels[..., channel, None] * row for channel, row in enumerate(rows))
    return saturate(values + offsets.astype(np.float32), dtype)


def largest_count(dtype: DType) -> int:
    """Return the number up to which `dtype` holds every whole number."""
    return 2 << int(np.finfo(dtype).nmant) if dtype.kind == "f" else _full_scale(dtype)


def _full_scale(dtype: DType) -> int:
    return 1 if dtype.kind in "fb" else int(np.iinfo(dtype).max)
