"""Opens regular files, and refuses whatever else has taken their place without waiting for it."""

import errno
import os
import stat
from pathlib import Path

from batonpipe_executor.errors import StorageError

# Without O_NONBLOCK, opening a named pipe waits for a writer.
_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NONBLOCK", "O_NOCTTY"))


def open_regular(path: str | Path) -> tuple[int, int]:
    """A descriptor, which the caller closes, and the file's size."""
    descriptor = os.open(path, _FLAGS)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return descriptor, status.st_size
        if stat.S_ISDIR(status.st_mode):
            raise OSError(errno.EISDIR, "it is a folder", str(path))
        kind = "a pipe" if stat.S_ISFIFO(status.st_mode) else "a device"
        raise OSError(errno.EINVAL, f"it is {kind}, not a regular file", str(path))
    except BaseException:
        os.close(descriptor)
        raise


def reason(error: OSError, path: str | Path) -> str:
    """Why a path did not open. The system calls a broken link missing, though `ls` shows it."""
    if isinstance(error, StorageError):
        raise error  # It has its own remedy.
    if error.errno in (errno.ENOENT, errno.ELOOP) and os.path.islink(path):
        return "it is a symbolic link that leads to no file"
    return error.strerror or str(error)
