"""What can be checked of the real GPU path without a driver."""

import pytest

from batonpipe.kernels import launch, tables
from support.nvrtc import compile_for_hopper

TYPES = list(launch.C_TYPES)
STRUCTS = {"Axis": tables.AXIS, "ResampleJob": tables.RESAMPLE_JOB, "GatherJob": tables.GATHER_JOB}


@pytest.mark.parametrize("source, target", list(zip(TYPES[::2], TYPES[:0:-2], strict=True)))
def test_the_geometric_kernels_compile_under_nvrtc_and_match_their_tables(source, target):
    binary = compile_for_hopper("pixels.cu", source, target, STRUCTS)
    assert b"gather" in binary
    assert b"resample" in binary
