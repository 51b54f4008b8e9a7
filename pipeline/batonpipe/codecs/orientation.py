"""EXIF's eight orientations: upright is the stored image flipped, then perhaps transposed."""

from typing import NamedTuple

from batonpipe_executor.batch import Array


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


_FLIPS_ROWS = (3, 4, 6, 7)
_FLIPS_COLUMNS = (2, 3, 7, 8)


def transposes(orientation: int) -> bool:
    return orientation >= 5


def upright(stored: Array, orientation: int) -> Array:
    flipped = _flip(stored, orientation)
    return flipped.swapaxes(0, 1) if transposes(orientation) else flipped


def as_stored(image: Array, orientation: int) -> Array:
    return _flip(image.swapaxes(0, 1) if transposes(orientation) else image, orientation)


def stored_window(window: Window, orientation: int, height: int, width: int) -> Window:
    """Where a window of the upright image lies in the stored one, which has this size."""
    top, left, rows, columns = window
    if transposes(orientation):
        top, left, rows, columns = left, top, columns, rows
    if orientation in _FLIPS_ROWS:
        top = height - top - rows
    if orientation in _FLIPS_COLUMNS:
        left = width - left - columns
    return Window(top, left, rows, columns)


def _flip(image: Array, orientation: int) -> Array:
    rows, columns = (-1 if orientation in group else 1 for group in (_FLIPS_ROWS, _FLIPS_COLUMNS))
    return image[::rows, ::columns]
