"""The 3D segmentation recipe as a workload, on synthetic scans in a temporary folder."""

import atexit
import functools
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

import segmentation_3d

CASES, BATCH_SIZE = 8, 2


@functools.cache
def scans() -> str:
    """About 450 MB, which the page cache then holds."""
    folder = tempfile.mkdtemp(prefix="batonpipe-volumes-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    segmentation_3d.write_dataset(folder, CASES)
    return folder


def volumes(lib: Any, photos: str) -> Any:
    """Patches of 4 x 128 x 128 x 128 from scans of about 4 x 140 x 170 x 140."""
    return segmentation_3d.graph(lib, scans())
