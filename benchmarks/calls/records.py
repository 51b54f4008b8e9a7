"""Decoding what the record readers give."""

import io
from typing import Any

import numpy as np

from . import BATCH_SIZE, Call


def decode_volumes(lib: Any) -> Any:
    np.save(file := io.BytesIO(), np.ones((64, 64, 64), np.float32))
    batch = [np.frombuffer(file.getvalue(), np.uint8).copy() for _ in range(BATCH_SIZE)]
    return lib.fn.decoders.numpy(lib.fn.external_source(lambda _: batch, no_copy=True))


CALLS = {"decoders.numpy": Call("", decode_volumes)}
