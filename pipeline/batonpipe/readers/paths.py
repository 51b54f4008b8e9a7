"""The operator that reads the files whose paths a node holds."""

import os
from typing import Any

import numpy as np

from batonpipe_executor.batch import Sample
from batonpipe_executor.skipping import SKIP_HINT

from ..operators import per_sample
from ..storage.opening import open_regular, reason

_WAITS: Any = {"waits": True}


@per_sample(name="io.file.read", devices=["cpu"], **_WAITS)
def read(filepaths: Sample) -> Sample:
    """Read the file that each sample names, as in `np.frombuffer(path.encode(), np.uint8)`."""
    if filepaths.dtype != np.uint8 or len(filepaths.shape) != 1:
        raise TypeError(
            f"a path is uint8 with one axis, not {filepaths.dtype} of shape {filepaths.shape}. "
            "Pass np.frombuffer(path.encode(), np.uint8)."
        )
    # Paths that were padded to one length end at their first zero.
    path = os.fsdecode(filepaths.data.tobytes().partition(b"\0")[0]).removeprefix("file://")
    try:
        descriptor, size = open_regular(path)
        with open(descriptor, "rb") as file:
            return Sample(np.frombuffer(file.read(size), np.uint8))
    except OSError as error:
        raise ValueError(f'"{path}" cannot be read ({reason(error, path)}). {SKIP_HINT}') from error
