"""Hands the memory of an unusually large decode back to the system.

Pillow holds an image in blocks of 16 MB, and glibc keeps freed blocks of that size for the thread
that used them. For ordinary images that saves time, as the next one reuses them.
"""

import ctypes
import sys

LARGE_PIXELS = 2**24

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_after(pixels: int) -> None:
    """Call this once the buffers of an image with so many pixels are freed."""
    if pixels >= LARGE_PIXELS and _trim is not None:
        _trim(ctypes.c_size_t(0))
