"""Samples of other than 8 bits: Pillow drops half of 16-bit colour, and stretches only some."""

import re
import sys
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ..errors import damaged, lacking
from . import jpeg2000

_FOREIGN = "B" if sys.byteorder == "little" else "L"
_OTHER_ORDER = {"B": "L", "L": "B", "N": _FOREIGN}


def raw_mode(image: Any) -> str:
    """Return Pillow's name for the layout of the stored samples, before the image is loaded."""
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def is_deep_colour(image: Any) -> bool:
    return len(image.getbands()) > 1 and bool(re.search(";16[BLN]", raw_mode(image)))


def deep_colour(image: Any, again: Any) -> Array:
    """Return 16-bit colour as HWC in uint16, from two openings of one file.

    Pillow keeps the high byte of each sample, so in the other byte order it keeps the low one.
    """
    layout = raw_mode(image)
    is_packed_by_plane = image.format == "TIFF" and image.is_planar and image.use_load_libtiff
    if is_packed_by_plane or image.mode == "CMYK" or layout.startswith("RGBa"):
        raise lacking(
            "the low 8 bits of 16-bit TIFF that is CMYK, premultiplied, or compressed by plane",
            "Use dtype=types.UINT8, or convert the file to PNG.",
        )
    if layout == "LA;16B":  # It has no other order, but its four bytes fit one RGBA pixel.
        again.tile = [again.tile[0]._replace(args="RGBA")]
        return np.asarray(again).view(">u2").astype(np.uint16)[..., [0, 0, 0, 1]]
    again.tile = [tile._replace(args=_in_other_order(tile.args)) for tile in again.tile]
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


def _in_other_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return (_in_other_order(arguments[0]), *arguments[1:])
    return arguments[:-1] + _OTHER_ORDER[arguments[-1]]


def pnm_maximum(image: Any) -> int | None:
    """Return the maximum of a PNM that Pillow would rescale slowly in Python, or else None."""
    is_rescaled = image.format == "PPM" and image.mode in ("L", "I", "RGB")
    return int(image.tile[0].args[1]) if is_rescaled and image.tile[0][0] != "raw" else None


def pnm_samples(image: Any, content: bytes, maximum: int, dtype: type[Any]) -> Array:
    """Return the samples as HWC, stretched to the range of `dtype` with Pillow's rounding."""
    decoder, _, start, _ = image.tile[0]
    shape = (image.height, image.width, len(image.getbands()))
    count = shape[0] * shape[1] * shape[2]
    if decoder == "ppm_plain":
        words = re.sub(rb"#[^\r\n]*[\r\n]?", b"", content[start:]).split(maxsplit=count)[:count]
        values = np.fromiter(map(int, words), np.int64)
        if ((values < 0) | (values > maximum)).any():
            raise damaged("PNM", f"it has values outside 0 to {maximum}")
    else:
        stored = np.dtype(">u2" if maximum > 255 else "u1")
        values = np.frombuffer(content, stored, (len(content) - start) // stored.itemsize, start)
    if len(values) < count:
        raise damaged("PNM", f"it has {len(values):,} of its {count:,} values")
    table = np.rint(np.arange(maximum + 1) / maximum * np.iinfo(dtype).max).astype(dtype)
    return table.take(values[:count], mode="clip").reshape(shape)


def odd_bits(image: Any, content: bytes) -> int | None:
    """Return the depth of samples that Pillow does not stretch to 8 or 16 bits, or else None."""
    if image.format == "JPEG2000":
        return bits if (bits := jpeg2000.bits(content)) not in (8, 16) else None
    return 12 if image.format == "TIFF" and image.bits == 12 else None


def stretched(pixels: Array, bits: int, format: str) -> Array:
    """Stretch samples to the range of their type. Those of JPEG 2000 come in the high bits."""
    full = np.iinfo(pixels.dtype).max
    white = 2**bits - 1 << (8 * pixels.itemsize - bits if format == "JPEG2000" else 0)
    table = np.rint(np.arange(white + 1) / white * full).astype(pixels.dtype)
    return np.asarray(table[np.minimum(pixels, white)])


def grey_step(image: Any, content: bytes) -> float:
    """Return how far apart two neighbouring stored values are in the decoded pixels."""
    if bits := odd_bits(image, content):
        return (65535 if bits > 8 else 255) / ((1 << bits) - 1)
    if maximum := pnm_maximum(image):
        return (65535 if maximum > 255 else 255) / maximum
    return 255 if image.mode == "1" else {"L;2": 85, "L;4": 17}.get(raw_mode(image)[:3], 1)
