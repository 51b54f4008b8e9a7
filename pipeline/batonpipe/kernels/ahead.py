"""With an empty kernel cache, compiles half of the recipe's kernels in a second process.

Numba compiles under the GIL, so a thread would gain nothing. The result arrives through the cache.
"""

import contextlib
import os
import subprocess
import sys
import threading

import numpy as np

_SCRIPT = "from batonpipe.kernels.ahead import compile_now; compile_now{}"
_PATIENCE_SECONDS = 60
_started: dict[tuple[str, ...], threading.Thread] = {}


def start(*types: str) -> None:
    from .resample_cpu import uncompiled

    is_python = sys.executable and not getattr(sys, "frozen", False)
    if types not in _started and is_python and uncompiled(*types).was_never_stored:
        thread = threading.Thread(target=_run, args=[types], name="batonpipe-compiler", daemon=True)
        with contextlib.suppress(RuntimeError):  # Without a thread, this process compiles it.
            thread.start()
            _started[types] = thread


def compile_now(*types: str) -> list[int]:
    """The kernels that a batch needs last, in that order."""
    from ..codecs.relay import relay
    from .batch_windows import random_windows
    from .resample_cpu import uncompiled

    random_windows(np.ones((2, 4), np.int64), (1.0,) * 4, 1, np.ones(2, np.uint64))
    return [relay.address, uncompiled(*types).address]


def wait() -> None:
    for thread in list(_started.values()):
        thread.join()


def _run(types: tuple[str, ...]) -> None:
    # Its output is dropped: whatever fails there fails again here, where it can be reported.
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-P", "-c", _SCRIPT.format(types)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
        )
