"""Compiles the CUDA sources as a user's CuPy would, which needs no driver."""

import numpy as np
import pytest

from batonpipe import cuda
from batonpipe.kernels.common import launch

OFFSETOF = "#define offsetof(type, field) __INTADDR__(&((type*)0)->field)"


def compile_for_hopper(file, source, target, structs=None):
    """The binary. `structs` maps the file's structs to the table types that they must match."""
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    kernel = launch.kernel(file, "", np.dtype(source), np.dtype(target))
    checks = []
    for struct, dtype in (structs or {}).items():
        checks.append(f"static_assert(sizeof({struct}) == {dtype.itemsize});")
        for name, (field, offset) in (dtype.fields or {}).items():
            checks.append(f"static_assert(sizeof({struct}::{name}) == {field.itemsize});")
            checks.append(f"static_assert(offsetof({struct}, {name}) == {offset});")
    program = nvrtc.createProgram("\n".join([kernel.text(), OFFSETOF, *checks]), file, [], [])
    try:
        nvrtc.compileProgram(program, [*cuda.compiler_options(kernel), "-arch=sm_90"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)
