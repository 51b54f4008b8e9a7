"""Verifies the CRC32C checksums of TFRecords, sixteen bytes at a step, on any processor."""

from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array

from .jit import inner_jit, jit
from .simd import pointer_to


def _tables() -> Array:
    """Row n has what each byte adds to the sum when n further bytes follow it."""
    rows = [np.arange(256, dtype=np.uint32)]
    for _ in range(8):
        rows[0] = (rows[0] >> 1) ^ (rows[0] & 1) * np.uint32(0x82F63B78)
    for _ in range(15):
        rows.append((rows[-1] >> 8) ^ rows[0][rows[-1] & 255])
    return np.array(rows)


_TABLES = _tables()


@inner_jit
def _is_sound(address: Any, length: Any) -> Any:
    """Whether these bytes have the masked checksum that follows them."""
    words, data = pointer_to(address, np.int64(0)), pointer_to(address, np.uint8(0))
    crc: Any = 2**32 - 1
    for step in range(length >> 4):
        low, high, crc = words[2 * step] ^ crc, words[2 * step + 1], 0
        for n in range(8):
            crc ^= np.int64(_TABLES[7 - n, high >> 8 * n & 255])
        for n in range(7, -1, -1):
            crc ^= np.int64(_TABLES[15 - n, low >> 8 * n & 255])
    for at in range(length & -16, length):
        crc = crc >> 8 ^ np.int64(_TABLES[0, (crc ^ np.int64(data[at])) & 255])
    crc ^= 2**32 - 1
    masked = (crc >> 15 | crc << 17) + 0xA282EAD8 & 2**32 - 1
    return masked == np.int64(pointer_to(address + length, np.uint32(0))[0])


@jit
def count_sound(record: Any) -> int:
    """0 if the length in the first 12 bytes is damaged, 2 if all data after them is sound too."""
    address = np.int64(record.ctypes.data)
    if len(record) < 12 or not _is_sound(address, np.int64(8)):
        return 0
    return 2 if len(record) >= 16 and _is_sound(address + 12, len(record) - 16) else 1
