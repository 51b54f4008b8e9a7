"""The two commonest passes that resize nothing, on 8-bit colour: mirroring, and normalising.

They give the resampler's bytes without its two rows of floats.
"""

from typing import Any

import numpy as np

from .jit import inner_jit, jit
from .simd import pointer_to


@inner_jit
def _normalize(source: Any, target: Any, plane: int, count: int, step: int, affine: Any) -> None:
    for channel in range(3):
        mean, scale, at = affine[channel], affine[3 + channel], channel * plane
        if step > 0:
            for x in range(count):
                target[at + x] = (np.float32(source[3 * x + channel]) - mean) * scale
        else:
            for x in range(count):
                target[at + x] = (np.float32(source[channel - 3 * x]) - mean) * scale


@inner_jit
def _move(source: Any, target: Any, count: int, step: int) -> None:
    if step > 0:
        for x in range(3 * count):
            target[x] = source[x]
    else:
        for x in range(count):
            red, green, blue = source[-3 * x], source[1 - 3 * x], source[2 - 3 * x]
            target[3 * x], target[3 * x + 1], target[3 * x + 2] = red, green, blue


@jit
def copy_all(jobs: Any, axes: Any, affine: Any) -> None:
    """Jobs with planar targets write float32, and the others the bytes as they are."""
    for number in range(len(jobs)):
        job, down, across = jobs[number], axes[2 * number], axes[2 * number + 1]
        own = pointer_to(np.int64(affine.ctypes.data) + 4 * job.affine, np.float32(0))
        for y in range(down.count):
            row = job.source + (down.start - down.shift + y * down.step) * job.source_row
            source = pointer_to(row + 3 * (across.start - across.shift), np.uint8(0))
            if job.target_channel:
                floats = pointer_to(job.target + 4 * y * job.target_row, np.float32(0))
                _normalize(source, floats, job.target_channel, across.count, across.step, own)
            else:
                target = pointer_to(job.target + y * job.target_row, np.uint8(0))
                _move(source, target, across.count, across.step)
