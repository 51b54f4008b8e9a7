"""What can be checked of the real GPU path without a driver."""

import numpy as np
import pytest

from batonpipe import cuda
from batonpipe.kernels import launch, tables

TYPES = [np.dtype(name) for name in launch.C_TYPES]


def compile_for_hopper(source, options):
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    program = nvrtc.createProgram(source, "pixels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*options, "-arch=sm_90"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize(
    "source, target", list(zip(TYPES, TYPES[5:] + TYPES[:5], strict=True)), ids=str
)
def test_the_kernels_compile_under_nvrtc_for_every_type(source, target):
    options = cuda.compiler_options(launch.kernel("gather", source, target))
    binary = compile_for_hopper(launch.SOURCE.read_text(), options)
    assert b"gather" in binary
    assert b"resample" in binary


def test_the_structs_have_the_size_of_the_tables_under_nvrtc():
    sizes = {
        "Axis": tables.AXIS,
        "ResampleJob": tables.RESAMPLE_JOB,
        "GatherJob": tables.GATHER_JOB,
    }
    checks = "".join(f"static_assert(sizeof({n}) == {t.itemsize});" for n, t in sizes.items())
    assert compile_for_hopper(launch.SOURCE.read_text() + checks, cuda.COMPILER_OPTIONS)
