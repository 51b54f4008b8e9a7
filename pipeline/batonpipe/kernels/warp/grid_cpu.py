"""The CPU kernel that blacks out a grid of squares, in images of any type."""

from typing import Any

import numpy as np

from ..common.jit import jit
from ..common.simd import pointer_to


@jit
def mask_grid(jobs: Any, stays: Any) -> None:
    """Run the jobs. `stays` is scratch for the widest row."""
    for number in range(len(jobs)):
        job = jobs[number]
        width, size, cos, sin, ratio = job.width, job.pixel_bytes, job.cos, job.sin, job.ratio
        for row in range(job.planes * job.height):
            y = np.float32(row % job.height)
            row_u, row_v = -job.shift_x - y * sin, -job.shift_y + y * cos
            for x in range(width):
                u, v = row_u + np.float32(x) * cos, row_v + np.float32(x) * sin
                stays[x] = (u - np.floor(u) >= ratio) | (v - np.floor(v) >= ratio)
            source = pointer_to(job.source + row * width * size, np.uint8(0))
            target = pointer_to(job.target + row * width * size, np.uint8(0))
            for at in range(width * size):
                target[at] = source[at]
            x = 0
            while x < width:
                while x < width and stays[x]:
                    x += 1
                start = x
                while x < width and not stays[x]:
                    x += 1
                for at in range(start * size, x * size):
                    target[at] = 0
