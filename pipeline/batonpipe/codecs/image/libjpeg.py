"""Decodes windows of JPEGs, many to a call and without the GIL, with the libjpeg-turbo in Pillow.

No portable wheel decodes regions, but Pillow's wheels link libjpeg-turbo dynamically, and its C
interface is stable. `load` returns None unless that library is there and decodes a test picture
as Pillow does; callers then decode whole images with Pillow, to the same pixels.
"""

import ctypes
import functools
import io
import sys
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from batonpipe_executor.api.data import Array

from ...kernels.common.jit import CFunction, inner_jit, intrinsic
from ...kernels.common.simd import call_c_int, pointer_to, records_of
from ...kernels.common.tables import CALL
from ..errors import damaged

GREY, RGB, BGR = 1, 2, 8  # These are values of J_COLOR_SPACE.
FAILED = -1
MARGIN = 16
"""Chroma upsampling reads neighbours. Progressive files need whole rows, for their smoothing."""

_FIELDS = "data size top left height width margin space fast reduction target problem"
JOB = np.dtype([(name, "i8") for name in _FIELDS.split()])
"""`target` takes the window's contiguous pixels, decoded with `margin` more on the left and right.

Its coordinates are those of the image at 1 / `reduction` of its size.
`problem` returns 0, the number of the message that libjpeg stopped with, or FAILED.
"""

_FUNCTIONS = (
    *("std_error", "CreateDecompress", "mem_src", "read_header", "start_decompress"),
    *("crop_scanline", "skip_scanlines", "read_scanlines", "destroy_decompress"),
)
_STD_ERROR, _CREATE, _MEM_SRC, _READ_HEADER, _START, _CROP, _SKIP, _READ, _DESTROY = range(9)
_ON_ERROR, _ON_MESSAGE, _VERSION, _STRUCT_SIZE, _MEMCPY, _FATAL = range(9, 15)
_ABIS = ((62, 632), (80, 656))  # libjpeg rejects a version or struct size that is not its own.

# These are byte offsets in jpeg_decompress_struct and jpeg_error_mgr, in both 64-bit ABIs.
_ERRORS, _CLIENT_DATA = 0, 24
_OUT_COLOR_SPACE, _SCALE_NUM, _SCALE_DENOM, _DCT_METHOD = 64, 68, 72, 96
_OUTPUT_WIDTH, _OUTPUT_HEIGHT = 136, 140
_ERROR_EXIT, _EMIT_MESSAGE, _MESSAGE_CODE, _MESSAGES, _LAST_MESSAGE = 0, 8, 40, 136, 144
# These are byte offsets in our own scratch block, which begins with the jpeg_decompress_struct.
_ERROR_MANAGER, _JUMP_BUFFER, _CROP_X, _CROP_WIDTH = 1024, 1536, 2560, 2564
_FATAL_CODES, _ROWS, _SCRATCH = 2568, 2576, 4096

# After these warnings libjpeg makes pixels up. Their numbers differ between its builds.
_LOSSES = (
    "premature end of data segment",
    "bad Huffman code",
    "bad arithmetic code",
    "instead of RST",
)

_calls, jobs_at = records_of(CALL), records_of(JOB)
_ROWS_AT_ONCE = 8
_WORD, _INT = ir.IntType(64), ir.IntType(32)


def _jump(name: str, attribute: str) -> Any:
    def declare(_: Any, buffer: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            kind = ir.FunctionType(_INT, [_WORD, _INT])
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            function.attributes.add(attribute)
            return builder.call(function, [args[0], _INT(1)])

        return types.int32(types.int64), emit

    return intrinsic(declare)


# libjpeg's error handler must not return, and a long jump is the only way out that C offers.
_setjmp, _longjmp = _jump("_setjmp", "returns_twice"), _jump("_longjmp", "noreturn")


@inner_jit
def _words(address: int) -> Any:
    return pointer_to(address, np.int64(0))


@inner_jit
def _ints(address: int) -> Any:
    return pointer_to(address, np.int32(0))


@CFunction
def _on_error(state: int) -> Any:
    return _longjmp(_words(state + _CLIENT_DATA)[0])


@CFunction
def _on_message(state: int) -> int:
    """Keep messages off stderr, and stop at those whose number is flagged as fatal."""
    code = _ints(_words(state + _ERRORS)[0] + _MESSAGE_CODE)[0]
    if _words(_words(state + _FATAL_CODES)[0])[code]:
        _longjmp(_words(state + _CLIENT_DATA)[0])
    return 0


@inner_jit
def _decode(api: Any, job: Any, target: int, state: int, row_size: int) -> bool:
    """Decode one job's window. An error jumps out of this function, so it must own no arrays."""
    call_c_int(api[_CREATE], state, api[_VERSION], api[_STRUCT_SIZE])
    call_c_int(api[_MEM_SRC], state, job.data, job.size)
    call_c_int(api[_READ_HEADER], state, 1, 0)
    _ints(state + _OUT_COLOR_SPACE)[0] = job.space
    _ints(state + _DCT_METHOD)[0] = job.fast
    _ints(state + _SCALE_NUM)[0], _ints(state + _SCALE_DENOM)[0] = 1, job.reduction
    call_c_int(api[_START], state, 0, 0)
    width, height = _ints(state + _OUTPUT_WIDTH)[0], _ints(state + _OUTPUT_HEIGHT)[0]
    if job.left + job.width > width or job.top + job.height > height:
        return False

    first = max(job.left - job.margin, 0)
    _ints(state + _CROP_X)[0] = first
    _ints(state + _CROP_WIDTH)[0] = min(job.left + job.width + job.margin, width) - first
    # libjpeg widens the crop to whole blocks.
    call_c_int(api[_CROP], state, state + _CROP_X, state + _CROP_WIDTH)
    channels = 1 if job.space == GREY else 3
    if _ints(state + _CROP_WIDTH)[0] * channels > row_size:
        return False
    if job.top and call_c_int(api[_SKIP], state, job.top, 0) != job.top:
        return False

    rows = state + _SCRATCH
    skipped, length = (job.left - _ints(state + _CROP_X)[0]) * channels, job.width * channels
    for row in range(_ROWS_AT_ONCE):
        _words(state + _ROWS)[row] = rows + row * row_size
    done = 0
    while done < job.height:
        wanted = min(_ROWS_AT_ONCE, job.height - done)
        count = call_c_int(api[_READ], state, state + _ROWS, wanted)
        if count <= 0:
            return False
        for row in range(count):
            source = rows + row * row_size + skipped
            call_c_int(api[_MEMCPY], target + (done + row) * length, source, length)
        done += count
    return True


@inner_jit
def _guarded(api: Any, job: Any, target: int, state: int, row_size: int) -> bool:
    """Catch the jump of an error. It then only returns, as the jump may have lost its values."""
    if _setjmp(state + _JUMP_BUFFER):
        return False
    return bool(_decode(api, job, target, state, row_size))


@CFunction
def decode_all(address: int) -> Any:
    call = _calls(address, 0)
    api, state = _words(call.other), (call.scratch + 63) // 64 * 64
    while call.first < call.stop:
        job = jobs_at(call.jobs, call.first)
        row_size = (3 * (job.width + 2 * job.margin) + 255) // 64 * 64
        needed = 64 + _SCRATCH + _ROWS_AT_ONCE * row_size
        if needed > call.room:
            return needed
        for at in range(_SCRATCH // 8):
            _words(state)[at] = 0
        errors = state + _ERROR_MANAGER
        call_c_int(api[_STD_ERROR], errors, 0, 0)
        _words(errors + _ERROR_EXIT)[0] = api[_ON_ERROR]
        _words(errors + _EMIT_MESSAGE)[0] = api[_ON_MESSAGE]
        _words(state + _ERRORS)[0] = errors
        _words(state + _CLIENT_DATA)[0] = state + _JUMP_BUFFER
        _words(state + _FATAL_CODES)[0] = call.other + 8 * _FATAL
        if not _guarded(api, job, call.base + job.target, state, row_size):
            job.problem = _ints(errors + _MESSAGE_CODE)[0] or FAILED
        call_c_int(api[_DESTROY], state, 0, 0)
        call.first += 1
    return 0


class Libjpeg(NamedTuple):
    table: Array
    messages: list[str]

    def run(self, jobs: Array) -> None:
        decode_all.run(len(jobs), jobs, self.table)

    def explain(self, problem: int) -> Exception | None:
        """Return the error for a job's problem, or None if Pillow may yet decode the file."""
        message = "" if problem == FAILED else self.messages[problem]
        if message.startswith("Insufficient memory"):
            return MemoryError("libjpeg ran out of memory")
        if _is_loss(message):
            return damaged("JPEG", "some of its pixel data is missing or invalid")
        return None


def _is_loss(message: str) -> bool:
    return any(loss in message for loss in _LOSSES)


def _messages(std_error: Any) -> list[str]:
    errors = ctypes.create_string_buffer(_JUMP_BUFFER - _ERROR_MANAGER)
    std_error(errors)
    table = ctypes.POINTER(ctypes.c_char_p).from_buffer(errors, _MESSAGES)
    last = ctypes.c_int.from_buffer(errors, _LAST_MESSAGE).value
    return [(table[code] or b"").decode() for code in range(last + 1)]


@functools.cache
def load() -> Libjpeg | None:
    from .private_pillow import Image, module

    if sys.platform != "linux" or sys.maxsize < 2**32:
        return None  # Other platforms are untested, and a wrong guess about C would crash.
    try:
        library = ctypes.CDLL(Image.core.__file__)  # Lookups also search what it links.
        functions = [getattr(library, f"jpeg_{name}") for name in _FUNCTIONS]
    except (OSError, AttributeError):
        return None
    addresses = [ctypes.cast(f, ctypes.c_void_p).value for f in functions]
    memcpy = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value
    addresses += [_on_error.address, _on_message.address]
    messages = _messages(functions[_STD_ERROR])
    fatal = [_is_loss(message) for message in messages]

    stream = io.BytesIO()
    Image.fromarray(np.arange(48 * 96 * 3).astype(np.uint8).reshape(48, 96, 3)).save(stream, "JPEG")
    data = np.frombuffer(stream.getvalue(), np.uint8)
    expected = np.asarray(module("JpegImagePlugin").JpegImageFile(io.BytesIO(data.data)))
    for abi in _ABIS:
        loaded = Libjpeg(np.array([*addresses, *abi, memcpy, *fatal], np.int64), messages)
        found = np.zeros((20, 30, 3), np.uint8)
        job = data.ctypes.data, len(data), 19, 37, 20, 30, MARGIN, RGB, 0, 1, found.ctypes.data, 0
        loaded.run(np.array([job], JOB))
        if np.array_equal(found, expected[19:39, 37:67]):
            return loaded
    return None
