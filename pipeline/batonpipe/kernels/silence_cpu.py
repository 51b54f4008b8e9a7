"""The kernel that finds the first and the last loud window of a sound.

A window's power is a running sum that starts afresh in each block, as DALI's rounding decides
which window is the first. That sum is slow, so a quick bound spares most blocks from it.
"""

from typing import Any

import numpy as np

from .jit import inner_jit, jit
from .simd import add_product, pointer_to, sum_lanes, vectors_of
from .speech import CELL, LANES

_zeros, _load = vectors_of(LANES)
_0, _NEVER = np.float32(0), np.float32(np.inf)
_SLACK = 1.01  # Far more than rounding adds to a sum.


@inner_jit
def _scan(values: Any, span: Any, width: int, least: Any, is_brief: bool) -> Any:
    """Of the windows that end in the span: the most power, and the last (or first) loud one."""
    total, most, share, found = _0, _0, np.float32(1) / np.float32(width), -1
    for i in range(span[0] - width + 1 if span[0] >= width else 0, span[0]):
        total += values[i] * values[i]
    for i in range(span[0], span[1]):
        total += values[i] * values[i]
        power = total * share
        most = power if power > most else most
        if power >= least:
            found = i
            if is_brief:
                break
        if i >= width - 1:
            total -= values[i - width + 1] * values[i - width + 1]
    return most, found


@inner_jit
def _bound(energy: Any, span: Any, width: int) -> Any:
    """No window that ends in the span has more power. `energy` is summed up to each cell."""
    most = 0.0
    for cell in range(span[0] // CELL, (span[1] - 1) // CELL + 1):
        first = (cell * CELL - width + 1) // CELL
        within = energy[cell + 1] - energy[first if first > 0 else 0]
        most = most if within <= most else within
    return most * _SLACK / width


@inner_jit
def _span(number: int, block: int, length: int) -> Any:
    stop = (number + 1) * block
    return number * block, stop if stop < length else length


@jit
def loud_span(
    source: int, length: int, scratch: Any, width: int, block: int, ratio: float, level: float
) -> Any:
    """Where those two windows end, or -1. `level` is the reference power, or 0 for the most."""
    values, energy = pointer_to(source, _0), pointer_to(scratch.ctypes.data, 0.0)
    blocks, most = -(-length // block), np.float32(level)
    if not level:
        energy[0] = 0.0
        for cell in range(length // CELL + 1):
            squares, rest = _zeros(), _0
            start, stop = _span(cell, np.int64(CELL), length)
            for i in range(start, stop - stop % LANES, LANES):
                squares = add_product(squares, _load(source, i, _0), _load(source, i, _0))
            for i in range(stop - stop % LANES, stop):
                rest += values[i] * values[i]
            energy[cell + 1] = energy[cell] + sum_lanes(squares) + rest
        best, highest = 0, 0.0
        for n in range(blocks):
            bound = _bound(energy, _span(n, block, length), width)
            if bound > highest:
                best, highest = n, bound
        for n in range(best, best + blocks):
            span = _span(n % blocks, block, length)
            if not _bound(energy, span, width) < most:
                power, _ = _scan(values, span, width, _NEVER, np.bool_(False))
                most = power if power > most else most
    least, first, found = most * np.float32(ratio), -1, -1
    for side in range(2):
        first = found
        for n in range(blocks):
            span = _span(blocks - 1 - n if side else n, block, length)
            _, found = _scan(values, span, width, least, side == 0)
            if found >= 0:
                break
    return first, found
