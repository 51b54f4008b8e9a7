"""JPEG 2000's sample depth, and deep colour through the OpenJPEG in Pillow, which keeps 8 bits."""

import contextlib
import ctypes
import functools
import io
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ..errors import damaged, lacking

CODESTREAM, CONTAINER = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  \r\n\x87\n"
_TILE, _END = b"\xff\x90\x00\x0a", b"\xff\xd9"
_LAST_PLAIN_SPACE = 2  # Unknown, RGB and grey come before YCC and CMYK.
_PARAMETERS_SIZE = 1 << 14  # This is twice the size of opj_dparameters_t.

_Read = ctypes.CFUNCTYPE(c_size_t, c_void_p, c_size_t, c_void_p)
_Move = ctypes.CFUNCTYPE(c_int64, c_int64, c_void_p)


class _Component(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("dx", "dy", "width", "height", "x0", "y0", "bits")),
        *((name, c_uint32) for name in ("bpp", "is_signed", "resolution", "factor")),
        ("data", POINTER(c_int32)),
        ("alpha", ctypes.c_uint16),
    )


class _Image(ctypes.Structure):
    _fields_ = (
        ("bounds", c_uint32 * 4),
        ("count", c_uint32),
        ("space", c_int32),
        ("components", POINTER(_Component)),
    )


def bits(content: bytes) -> int:
    """Return the depth of the first channel."""
    return (content[content.index(CODESTREAM) + 42] & 0x7F) + 1


def verify(content: bytes) -> None:
    """Raise for a file that is cut between two tiles, where OpenJPEG would leave the rest black."""
    start = content.find(CODESTREAM)
    first_tile = content.find(_TILE, max(start, 0))
    if start < 0 or first_tile < 0:
        raise damaged("JPEG 2000", "it has no pixel data")
    at = first_tile
    while content.startswith(_TILE, at):
        # A length of zero means that this part runs up to the end marker.
        at += int.from_bytes(content[at + 6 : at + 10]) or max(content.rfind(_END) - at, 1)
    if not content.startswith(_END, at):
        raise damaged("JPEG 2000", "its tiles lead to no end marker")


def decode_deep(content: bytes) -> Array:
    """Return HWC in uint16, with the values in the high bits as Pillow has them for grey."""
    library, source = _library(), io.BytesIO(content)
    if library is None:
        raise lacking("colour JPEG 2000 of more than 8 bits with this build of Pillow")

    def read(target: int, size: int, _: int) -> int:
        return source.readinto((ctypes.c_char * size).from_address(target)) or -1

    def skip(count: int, _: int) -> int:
        source.seek(count, io.SEEK_CUR)
        return count

    callbacks = _Read(read), _Move(skip), _Move(lambda at, _: source.seek(at) == at)
    with contextlib.ExitStack() as stack:
        stream = c_void_p(library.opj_stream_default_create(1))
        stack.callback(library.opj_stream_destroy, stream)
        codec = c_void_p(library.opj_create_decompress(2 if content.startswith(CONTAINER) else 0))
        stack.callback(library.opj_destroy_codec, codec)
        if not stream or not codec:
            raise MemoryError
        for name, callback in zip(("read", "skip", "seek"), callbacks, strict=True):
            getattr(library, f"opj_stream_set_{name}_function")(stream, callback)
        library.opj_stream_set_user_data_length(stream, c_int64(len(content)))
        parameters, image = ctypes.create_string_buffer(_PARAMETERS_SIZE), POINTER(_Image)()
        stack.callback(library.opj_image_destroy, image)
        library.opj_set_default_decoder_parameters(parameters)
        if not (
            library.opj_setup_decoder(codec, parameters)
            and library.opj_read_header(stream, codec, ctypes.byref(image))
            and library.opj_decode(codec, stream, image)
        ):
            raise damaged("JPEG 2000", "OpenJPEG cannot decode it")
        return np.stack([_plane(image[0], index) for index in range(image[0].count)], axis=2)


def _plane(image: Any, index: int) -> Array:
    part = image.components[index]
    if image.space > _LAST_PLAIN_SPACE or part.is_signed or part.dx * part.dy > 1 or part.bits > 16:
        raise lacking("deep JPEG 2000 that is signed, subsampled, YCC, CMYK or above 16 bits")
    values = np.ctypeslib.as_array(part.data, (part.height, part.width))
    return values.astype(np.uint16) << (16 - part.bits)


@functools.cache
def _library() -> Any:
    from PIL import _imaging

    try:
        library = ctypes.CDLL(_imaging.__file__)  # Lookups also search what it links.
        library.opj_stream_default_create.restype = c_void_p
        library.opj_create_decompress.restype = c_void_p
    except (OSError, AttributeError):
        return None
    return library
