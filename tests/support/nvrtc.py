"""Compiles the CUDA sources as a user's CuPy would, which needs no driver."""

import numpy as np
import pytest

from batonpipe import cuda
from batonpipe.kernels.common import launch


def compile_for_hopper(file, source, target, structs=None):
    """The binary. `structs` maps the file's structs to the table types that they must match."""
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    kernel = launch.kernel(file, "", np.dtype(source), np.dtype(target))
    checks = [f"static_assert(sizeof({n}) == {t.itemsize});" for n, t in (structs or {}).items()]
    program = nvrtc.createProgram(kernel.text() + "".join(checks), file, [], [])
    try:
        nvrtc.compileProgram(program, [*cuda.compiler_options(kernel), "-arch=sm_90"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)
