"""Which failures count as a bad sample, and the account of those left out."""

import errno
import logging
from dataclasses import dataclass

from .errors import OperatorError

_log = logging.getLogger("batonpipe")
_MACHINE_FAULTS = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.ESTALE}

PATIENCE = 64
"""How many stand-ins, or further batches of a source, are tried after a wholly bad batch."""


@dataclass(frozen=True)
class SkippedSample:
    """A sample that was left out: which item it is, the operator that failed on it, and why."""

    index: int
    epoch: int
    source: str | None
    operator: str
    reason: str


class NothingLeftError(Exception):
    """Every sample of an iteration is bad."""


def is_samples_fault(error: BaseException | None) -> bool:
    """False if the machine or the program is at fault, so that a good sample would be lost."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, MemoryError | ConnectionError | TimeoutError | ChildProcessError):
            return False
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            return False
        error = error.__cause__
    return True


def check_limit(count: int, limit: int | None, last: OperatorError) -> None:
    if limit is not None and count > limit:
        raise give_up(
            f"{count:,} samples of this run were bad, and max_skipped={limit}. "
            "Repair the data, or raise the limit.",
            last,
        )


def give_up(why: str, last: OperatorError) -> OperatorError:
    message = f"{why} The last: {last}"
    error = OperatorError(message, last.operator, last.iteration, last.sample, last.source)
    error.__cause__ = last.__cause__
    return error


def log(skipped: SkippedSample) -> None:
    _log.warning("Left out a sample: %s", skipped.reason)
