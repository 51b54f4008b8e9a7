"""Whole images of any format through Pillow. The format is found from the content."""

import io
import re
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array

from .orientation import as_stored

# Pillow knows more, but some of those run other programs or are no pictures.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "JPEG2000")
_GREY_MODES = ("1", "L", "I", "F", "I;16", "I;16L", "I;16B")
_ADVICE = "Replace the file, or remove it from the dataset."
_CONVERT = "Convert the file to PNG."


def inspect(data: Array) -> tuple[int, int, int, int | bytes]:
    """The stored height, width and channels, and the orientation or the EXIF block that has it."""
    with _open(data) as image:
        channels = len(_natural_mode(image))
        if image.format == "TIFF":
            return image.tag_v2[257], image.tag_v2[256], channels, _tiff_orientation(image)
        return image.height, image.width, channels, image.info.get("exif") or 1


def decode(data: Array, mode: str | None, full_depth: bool) -> Array:
    """The stored pixels as HWC, in uint8, uint16 or float32.

    `mode` is "RGB", "L", or None for the file's own channels. Grey stays one channel in any mode.
    """
    with _open(data) as image:
        turned = _tiff_orientation(image) if image.format == "TIFF" else 1
        natural = _natural_mode(image)
        _check_depth(image, data, full_depth)
        try:
            if mode == "L" and image.format in ("JPEG", "MPO"):
                image.draft("L", None)  # The stored luma, as libjpeg gives it.
            pixels = _pixels(image, natural if mode is None or natural == "L" else mode)
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise ValueError(f"the {image.format} data is damaged ({error}). {_ADVICE}") from error
    # Pillow turns a TIFF upright unasked.
    return as_stored(pixels.reshape(*pixels.shape[:2], -1), turned)


def _check_depth(image: Any, data: Array, full_depth: bool) -> None:
    """Refuse the samples that Pillow would quietly clip, wrap or coarsen."""
    if image.format == "TIFF" and image.mode != "F":
        is_signed = 2 in np.atleast_1d(image.tag_v2.get(339, 1))
        if is_signed or image.mode == "I":
            raise ValueError(f"batonpipe lacks signed and 32-bit integer TIFF. {_CONVERT}")
    if image.mode in _GREY_MODES:
        return
    if image.format == "JPEG2000":
        content = data.tobytes()
        size_marker = content.find(b"\xff\x4f\xff\x51")
        if size_marker >= 0 and content[size_marker + 42 :][:1] > b"\x07":  # the depth, less one
            raise ValueError(f"batonpipe lacks colour JPEG 2000 of more than 8 bits. {_CONVERT}")
    for codec, _, _, arguments in image.tile if full_depth else ():
        if re.search(";16[BLN]", str(arguments)) or (codec[:3] == "ppm" and arguments[-1] > 255):
            raise ValueError("batonpipe reads 16-bit colour at 8 bits only. Use dtype=types.UINT8.")


def _pixels(image: Any, mode: str) -> Array:
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    if mode == "L" and image.format == "PNG" and image.mode not in ("1", "L", "LA"):
        # libpng's weights and truncation, which differ from everyone else's by up to one level.
        weighted = _pixels(image, "RGB") @ np.array([9797, 19234, 3737])
        return (weighted >> 15).astype(np.uint8)
    if mode == "L" and image.mode == "CMYK":
        weighted = _pixels(image, "RGB") * np.array([0.299, 0.587, 0.114], np.float32)
        return weighted.sum(axis=2).astype(np.uint8)
    image.info.pop("transparency", None)  # DALI ignores it, and Pillow would warn of its loss.
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _natural_mode(image: Any) -> str:
    if image.mode in _GREY_MODES:
        return "L"
    if image.mode in ("LA", "RGBA", "CMYK"):
        return str(image.mode)
    return "RGBA" if image.mode == "PA" else "RGB"


def _tiff_orientation(image: Any) -> int:
    orientation = image.tag_v2.get(0x0112, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _open(data: Array) -> Any:
    from PIL import Image, UnidentifiedImageError

    content = data.tobytes()
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        start = f"starts with {content[:12]!r}, and is damaged or no image that batonpipe reads"
        raise ValueError(f"the file {start if content else 'is empty'}. {_ADVICE}") from None
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"the image's header is unusable ({error}). {_ADVICE}") from error
