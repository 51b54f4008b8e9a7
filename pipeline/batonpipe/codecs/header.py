"""What is known of an image before it is decoded."""

from typing import NamedTuple

from batonpipe_executor.data.batch import Array


class Header(NamedTuple):
    """The image as stored. `orientation` is EXIF's, from 1 (upright) to 8."""

    height: int
    width: int
    channels: int
    orientation: int
    is_plain_jpeg: bool = False
    """An 8-bit grey or colour JPEG, which libjpeg turns into RGB by itself."""
    is_progressive: bool = False
    scan_end: int = 0
    """Where the pixel data ends, in a JPEG with a single Huffman-coded scan."""
    is_suspect: bool = False
    """That scan is irregular, and only decoding all of it shows whether pixels are missing."""
    fault: Exception | None = None
    """Why decoding must fail, although the size is known."""
    reduction: int = 1
    """By how much the decoder is to shrink it. The height and width are those of the result."""


def reductions(sizes: Array, min_size: int) -> tuple[Array, Array]:
    """For heights and widths, the most of 1, 2, 4 and 8 that leaves `min_size`, and the results."""
    shorter = sizes.min(axis=-1, keepdims=True)
    factors: Array = 1 << sum(shorter >= min_size * factor for factor in (2, 4, 8))
    return factors[..., 0], -(-sizes // factors)
