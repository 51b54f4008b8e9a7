"""With an empty kernel cache, compiles the resampler in a second process to start sooner.

Numba compiles under the GIL, so a thread would gain nothing. The result arrives through the cache.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable

from batonpipe_executor.locks import start_thread

_SCRIPT = "from {0.__module__} import {0.__name__}; {0.__name__}{1}"
_TIMEOUT_SECONDS = 60
_started: dict[tuple[str, ...], threading.Thread] = {}


def start(work: Callable[..., object], *types: str) -> None:
    """Have another process call `work(*types)`, once. It must be importable by its name."""
    is_python = sys.executable and not getattr(sys, "frozen", False)
    if types not in _started and is_python:
        script = _SCRIPT.format(work, types)
        thread = threading.Thread(
            target=_run, args=[script], name="batonpipe-compiler", daemon=True
        )
        with contextlib.suppress(RuntimeError):  # Without a thread, this process compiles it.
            start_thread(thread)
            _started[types] = thread


def wait() -> None:
    for thread in list(_started.values()):
        thread.join()


def _run(script: str) -> None:
    # Its output is dropped: whatever fails there fails again here, where it can be reported.
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-P", "-c", script],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
