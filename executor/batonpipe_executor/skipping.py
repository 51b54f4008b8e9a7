"""Decides which failures count as a bad sample, and reports the samples that are left out."""

import errno
import logging
import re
import socket
from dataclasses import dataclass

from .errors import OperatorError

_log = logging.getLogger("batonpipe")
_MACHINE_ERRORS = (
    MemoryError,
    ConnectionError,
    TimeoutError,
    ChildProcessError,
    ImportError,
    socket.gaierror,
)
_MACHINE_CODES = [
    code
    for code, name in errno.errorcode.items()
    if re.fullmatch("E([MN]FILE|IO|NOMEM|NOBUFS|NOSPC|DQUOT|STALE|NOTCONN|NET.*|HOST.*)", name)
]
_NO_MEMORY = re.compile(
    "out of memory|insufficient memory|allocate memory|bad_alloc", re.IGNORECASE
)

SKIP_HINT = 'Pass on_error="skip" to leave such files out.'
"""This ends an operator's message, and is removed if the user has already followed it."""

MOST_ATTEMPTS = 64
"""This many substitutes, or further batches of a source, are tried after a wholly bad batch."""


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


def is_samples_fault(error: BaseException) -> bool:
    """Return False if the machine is at fault, in which case skipping would lose a good sample."""
    pending, seen = [error], set()
    while pending:
        seen.add(id(each := pending.pop()))
        if isinstance(each, _MACHINE_ERRORS) or getattr(each, "errno", None) in _MACHINE_CODES:
            return False
        # Libraries written in C++ report a failed allocation in words alone.
        if not isinstance(each, OperatorError | ValueError) and _NO_MEMORY.search(str(each)):
            return False
        links = each.__cause__, each.__context__, getattr(each, "reason", None)
        pending += [x for x in links if isinstance(x, BaseException) and id(x) not in seen]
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
