"""The operator that reads the files whose paths a node holds."""

import os
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Sample
from batonpipe_executor.graph.arguments import Unrecorded
from batonpipe_executor.io.urls import shown
from batonpipe_executor.trace import Context, memo

from ...operators import per_sample
from ...storage.files import Storage
from .documents import unreadable_sample

_WAITS: Any = {"waits": True}


@per_sample(name="io.file.read", devices=["cpu"], **_WAITS)
def read(filepaths: Sample, *, storage_options: Unrecorded[Any] = None, context: Context) -> Sample:
    """Read the file or URL in each sample, as in `np.frombuffer(path.encode(), np.uint8)`."""
    if filepaths.dtype != np.uint8 or len(filepaths.shape) != 1:
        raise TypeError(
            f"a path is uint8 with one axis, not {filepaths.dtype} of shape {filepaths.shape}. "
            "Pass np.frombuffer(path.encode(), np.uint8)."
        )
    # Paths that were padded to one length end at their first zero.
    path = os.fsdecode(filepaths.data.tobytes().partition(b"\0")[0]).removeprefix("file://")
    try:
        storage = memo(context, lambda: Storage(storage_options))
        return Sample(np.frombuffer(storage.read(path), np.uint8))
    except OSError as error:
        raise unreadable_sample(f'"{shown(path)}"', path, error) from error
