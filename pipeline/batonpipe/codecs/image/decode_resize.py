"""The kernel that takes a batch's rows through the decoder and the resampler, one at a time.

Each thread takes the next row that is free, so all end together, and a decoded window is still in
the processor's cache when it is resampled. Python is needed again only when a turn is over.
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
"""What the threads share. `decodes` is 0 if the jobs' sources are decoded already."""
_TURN = "work scratch room nanoseconds row decoding resampling"
FINISHED, TIME_IS_UP, BAD_ROW = 0, -1, -2
"""What `decode_resize` returns, unless it is the bytes of scratch that it needs."""

_work, _turn = (
    records_of(np.dtype([(name, "i8") for name in fields.split()])) for fields in (_WORK, _TURN)
)
_call = records_of(CALL)
_TURN_BYTES, _CALL_BYTES = 8 * len(_TURN.split()), CALL.itemsize


class DecodeProgress(ctypes.Structure):
    """One thread's part. It goes on with `row` unless that is -1."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in _TURN.split()),
        ("call_and_clock", ctypes.c_int64 * (CALL.itemsize // 8 + 2)),
    )


@CFunction
def decode_resize(address: int) -> Any:
    turn, at = _turn(address, 0), address + _TURN_BYTES
    work, call, clock = _work(turn.work, 0), _call(at, 0), at + _CALL_BYTES
    began = time = now(work.clock, clock)
    while time - began < turn.nanoseconds:
        if turn.row < 0:
            turn.row = take_number(turn.work)
        if turn.row >= work.count:
            return FINISHED
        call.base, call.scratch, call.room, call.stop = 0, turn.scratch, turn.room, turn.row + 1
        if work.decodes:
            job = jobs_at(work.decodes, turn.row)
            pixels = 3 * job.height * job.width
            call.base, call.scratch, call.room = (
                turn.scratch,
                turn.scratch + pixels,
                turn.room - pixels,
            )
            call.jobs, call.other, call.first = work.decodes, work.api, turn.row
            needed = call_c_long(work.decode, at, 0, 0) if call.room >= USUAL_SCRATCH else 1
            if needed:
                return pixels + needed + USUAL_SCRATCH
            if job.problem:
                return BAD_ROW
        middle = now(work.clock, clock)
        call.jobs, call.other, call.affine, call.first = work.jobs, work.axes, work.affine, turn.row
        needed = call_c_long(work.resample, at, 0, 0)
        if needed:
            return turn.room - call.room + needed
        turn.decoding += middle - time
        time = now(work.clock, clock)
        turn.resampling += time - middle
        turn.row = -1
    return TIME_IS_UP
