"""The kernel that takes a batch's rows through the decoder and the resampler, one at a time.

Each thread takes the next row that is free, so all end together, and a decoded window is still in
the processor's cache when it is resampled. Python is needed again only when its time is up.
"""

import ctypes
from typing import Any

import numpy as np

from ...kernels.common.jit import CFunction
from ...kernels.common.simd import call_c_long, records_of, take_number
from ...kernels.common.tables import CALL, USUAL_SCRATCH
from ...kernels.io.files import now
from .libjpeg import jobs_at

_WORK = "next count decodes api jobs axes affine decode resample clock"
"""All threads share these fields. `decodes` is 0 if the jobs' sources are decoded already."""
_PROGRESS = "work scratch room nanoseconds row decoding resampling"
FINISHED, TIME_IS_UP, BAD_ROW = 0, -1, -2
"""`decode_resize` returns one of these, or else the bytes of scratch that it needs."""

_work = records_of(np.dtype([(name, "i8") for name in _WORK.split()]))
_progress = records_of(np.dtype([(name, "i8") for name in _PROGRESS.split()]))
_call = records_of(CALL)
_PROGRESS_BYTES, _CALL_BYTES = 8 * len(_PROGRESS.split()), CALL.itemsize


class DecodeProgress(ctypes.Structure):
    """One thread's state between calls. The next call resumes at `row`, unless that is -1."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in _PROGRESS.split()),
        ("call_and_clock", ctypes.c_int64 * (CALL.itemsize // 8 + 2)),
    )


@CFunction
def decode_resize(address: int) -> Any:
    progress, at = _progress(address, 0), address + _PROGRESS_BYTES
    work, call, clock = _work(progress.work, 0), _call(at, 0), at + _CALL_BYTES
    began = time = now(work.clock, clock)
    while time - began < progress.nanoseconds:
        if progress.row < 0:
            progress.row = take_number(progress.work)
        if progress.row >= work.count:
            return FINISHED
        call.base, call.scratch, call.room, call.stop = (
            0,
            progress.scratch,
            progress.room,
            progress.row + 1,
        )
        if work.decodes:
            job = jobs_at(work.decodes, progress.row)
            pixels = 3 * job.height * job.width
            call.base = progress.scratch
            call.scratch, call.room = progress.scratch + pixels, progress.room - pixels
            call.jobs, call.other, call.first = work.decodes, work.api, progress.row
            needed = call_c_long(work.decode, at, 0, 0) if call.room >= USUAL_SCRATCH else 1
            if needed:
                return pixels + needed + USUAL_SCRATCH
            if job.problem:
                return BAD_ROW
        middle = now(work.clock, clock)
        call.jobs, call.other, call.affine, call.first = (
            work.jobs,
            work.axes,
            work.affine,
            progress.row,
        )
        needed = call_c_long(work.resample, at, 0, 0)
        if needed:
            return progress.room - call.room + needed
        progress.decoding += middle - time
        time = now(work.clock, clock)
        progress.resampling += time - middle
        progress.row = -1
    return TIME_IS_UP
