"""Matches boxes and anchors on the host. `boxes.cu` does the same arithmetic."""

import math
from typing import Any

import numpy as np

from .jit import inner_jit, jit
from .simd import same_bits

_ZERO, _HALF = np.float32(0), np.float32(0.5)
_CLAIMED = np.float32(2)  # More than any overlap.


@inner_jit
def _claim(box: Any, number: int, corners: Any, overlaps: Any, best: Any, owners: Any) -> None:
    """Give the box its best anchor, and each that it overlaps no less than the boxes before."""
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    area, count = (right - left) * (bottom - top), len(best)
    # Maxima of integers vectorise, and floats from zero up are in the order of their bits.
    most = np.int32(0)
    for a in range(count):
        x0, y0, x1, y1 = corners[0, a], corners[1, a], corners[2, a], corners[3, a]
        width = (right if right < x1 else x1) - (left if left > x0 else x0)
        height = (bottom if bottom < y1 else y1) - (top if top > y0 else y0)
        shared = (width if width > 0 else _ZERO) * (height if height > 0 else _ZERO)
        overlap = shared / (area + corners[4, a] - shared)
        overlaps[a] = overlap = overlap if overlap > 0 else _ZERO
        most = max(most, same_bits(overlap))
    chosen = np.int32(0)
    for a in range(count):
        overlap, before, owner = overlaps[a], best[a], owners[a]
        owners[a] = np.int32(number) if overlap >= before else owner
        best[a] = overlap if overlap >= before else before
        chosen = max(chosen, np.int32(a) if same_bits(overlap) == most else np.int32(0))
    best[chosen], owners[chosen] = _CLAIMED, number


@jit
def encode(
    boxes: Any,
    labels: Any,
    counts: Any,
    corners: Any,
    centred: Any,
    settings: Any,
    scratch: Any,
    out_boxes: Any,
    out_labels: Any,
) -> None:
    criteria, offset, scale = settings[0], settings[1] != 0, settings[2]
    overlaps, best, first = scratch[0], scratch[1], 0
    for sample in range(len(counts)):
        target, owners = out_boxes[sample], out_labels[sample]
        for a in range(len(best)):
            best[a], owners[a] = 0, 0
        for box in range(first, first + counts[sample]):
            _claim(boxes[4 * box :], box, corners, overlaps, best, owners)
        first += counts[sample]
        for at in range(len(target)):
            own = centred[at]
            target[at] = _ZERO if offset else own
        for a in range(len(best)):
            if best[a] <= criteria:
                owners[a] = 0
                continue
            box = owners[a]
            owners[a] = labels[box]
            for axis in range(2):
                low, high, at = boxes[4 * box + axis], boxes[4 * box + axis + 2], 4 * a + axis
                centre, size = (low + high) * _HALF, high - low
                if offset:
                    unit = centred[at + 2] * scale
                    centre = (centre * scale - centred[at] * scale) / unit
                    size = np.float32(math.log(np.float64(size * scale / unit)))
                    centre = (centre - settings[3 + axis]) / settings[7 + axis]
                    size = (size - settings[5 + axis]) / settings[9 + axis]
                target[at], target[at + 2] = centre, size
