"""The CPU kernel for affine maps of points. It parts their coordinates, so that sums vectorise."""

from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, DType

from ..common.jit import jit
from ..common.simd import pointer_to

_CHUNK = 256


def map_all(jobs: Array, weights: Array, source: DType, target: DType) -> None:
    limits = (0, 0) if target.kind == "f" else (np.iinfo(target).min, np.iinfo(target).max)
    scratch = np.empty((jobs[0]["inputs"] + 1) * _CHUNK, np.float32)
    _map_all(jobs, weights, scratch, source.type(0), target.type(0), *map(float, limits))


@jit
def _map_all(
    jobs: Any, weights: Any, scratch: Any, source_like: Any, target_like: Any, low: Any, high: Any
) -> None:
    real, base = np.float32(0), np.int64(scratch.ctypes.data)
    totals = pointer_to(base, real)
    for number in range(len(jobs)):
        job = jobs[number]
        inputs, outputs = job.inputs, job.outputs
        source, target = pointer_to(job.source, source_like), pointer_to(job.target, target_like)
        for first in range(0, job.count, _CHUNK):
            count = min(_CHUNK, job.count - first)
            for axis in range(inputs):
                plane = pointer_to(base + 4 * _CHUNK * (axis + 1), real)
                for n in range(count):
                    plane[n] = source[(first + n) * inputs + axis]
            for output in range(outputs):
                row = job.matrix + output * (inputs + 1)
                for n in range(count):
                    totals[n] = 0
                for axis in range(inputs):
                    weight = weights[row + axis]
                    plane = pointer_to(base + 4 * _CHUNK * (axis + 1), real)
                    if weight != 0:  # A coordinate that is NaN must not spoil the others.
                        for n in range(count):
                            totals[n] += weight * plane[n]
                offset, at = weights[row + inputs], first * outputs + output
                if low == high:
                    for n in range(count):
                        target[at + n * outputs] = totals[n] + offset
                    continue
                wholes = pointer_to(base, np.int32(0))
                for n in range(count):
                    value = np.float64(totals[n] + offset)
                    value += 0.5 if value > 0 else -0.5
                    wholes[n] = np.int32(min(max(value, low), high)) if value == value else 0
                for n in range(count):
                    target[at + n * outputs] = wholes[n]
