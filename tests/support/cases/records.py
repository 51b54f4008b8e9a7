"""Decoding what the record readers give."""

import io

import numpy as np

from ..graphs import Feed
from . import UINT8, add


def saved(array):
    np.save(file := io.BytesIO(), array)
    return np.frombuffer(file.getvalue(), np.uint8).copy()


ARRAYS = Feed([saved(np.linspace(-1.5, 300, 4 * n, dtype="f4").reshape(n, 4)) for n in (3, 1, 2)])

add("decoders.numpy", [ARRAYS], {}, {"dtype": UINT8})
