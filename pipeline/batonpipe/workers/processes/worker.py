"""What a worker process runs: it receives one object, and then calls its methods on request."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from typing import Any

import cloudpickle

from .channel import Channel


def serve(shared: int | None, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    channel = Channel(open(os.dup(0), "rb"), open(os.dup(1), "wb"), shared)  # noqa: SIM115
    os.dup2(2, 1)  # What the user's code prints or reads must stay out of the channel.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    host = None
    while True:
        try:
            method, arguments = channel.receive()
        except EOFError:
            os._exit(0)
        try:
            if method is None:
                host, result = pickle.loads(*arguments), None
            else:
                result = getattr(host, method)(*arguments)
            if isinstance(result, list):  # A list of items may hold errors for some of them.
                result = [_portable(r) if isinstance(r, Exception) else r for r in result]
            sys.stdout.flush()
            channel.send((True, result))
        except Exception as error:
            channel.send((False, _portable(error)))


def _end_with(parent: int) -> None:
    """Exit with the parent. A killed one cannot end its workers, and a busy one misses the EOF."""
    first = os.getppid() if os.name == "nt" else parent  # There, a launcher may stand between.
    while os.getppid() == first:
        time.sleep(0.2)
    os._exit(1)


def _portable(error: Exception) -> Any:
    """Return the error with its traceback as a note, or a plain one if it cannot be pickled."""
    note = "In the worker:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return copy
