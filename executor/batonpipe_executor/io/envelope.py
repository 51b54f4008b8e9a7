"""The frame around everything that batonpipe stores, and how it gets to and from the disk.

It is one header line, `batonpipe-<kind> <version> <length> <sha256>`, and a body of that length.
The digest covers version and body. Every version of every format keeps this header.
"""

import contextlib
import hashlib
import math
import os
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from .filesystem import ABANDONED_SECONDS, RemoteFiles
from .urls import is_url, location

StorageOptions: TypeAlias = Mapping[str, Any] | None
"""These are passed to fsspec's file system, such as an endpoint and credentials."""

_TEMPORARY = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp", re.DOTALL)
_HEADER = re.compile(rb"([1-9]\d{0,5}) ([1-9]\d{0,11}) ([0-9a-f]{64})\n")


class DamageError(ValueError):
    """The bytes are not what was stored. The message ends a sentence that is about them."""


class ForeignError(DamageError):
    """The bytes are of another kind altogether."""


def seal(kind: str, version: int, body: bytes) -> bytes:
    return f"batonpipe-{kind} {version} {len(body)} {_digest(version, body)}\n".encode() + body


def unseal(kind: str, data: bytes) -> tuple[int, bytes]:
    """Return the version and the body, after checking every byte."""
    magic = f"batonpipe-{kind} ".encode()
    if not data:
        raise DamageError("is empty")
    if not data.startswith(magic[: len(data)]):
        raise ForeignError(f"starts with {data[:20]!r}, so it is damaged or no batonpipe {kind}")
    header = _HEADER.match(data, len(magic))
    if header is None:
        raise DamageError("has a damaged header" if b"\n" in data else "is cut short in its header")
    version, length, body = int(header[1]), int(header[2]), data[header.end() :]
    if len(body) < length:
        raise DamageError(f"is cut short: {len(body)} of its {length} bytes of content are there")
    if len(body) > length or _digest(version, body) != header[3].decode():
        raise DamageError("is damaged: its checksum does not match")
    return version, body


def too_new(version: int, newest: int) -> str:
    """Return the end of a sentence that refuses a file of a newer format."""
    return (
        f"has format version {version}, and this release reads up to {newest}. Upgrade batonpipe."
    )


def _digest(version: int, body: bytes) -> str:
    return hashlib.sha256(b"%d\n" % version + body).hexdigest()


class TooLargeError(ValueError):
    def __init__(self, size: int) -> None:
        self.size = size


def read(source: str | os.PathLike[str], limit: int, options: StorageOptions = None) -> bytes:
    """Read a file or an object. It is refused unread if it has more than `limit` bytes."""
    if is_url(name := location(source)):
        remote = RemoteFiles(options)
        if (size := remote.info(name).get("size") or 0) > limit:
            raise TooLargeError(size)
        return remote.read(name)
    with open(name, "rb") as file:
        size, data = os.fstat(file.fileno()).st_size, bytearray()
        while max(size, len(data)) <= limit and (more := file.read(1 << 20)):  # It may be a pipe.
            data += more
    if max(size, len(data)) > limit:
        raise TooLargeError(max(size, len(data)))
    return bytes(data)


def write_atomically(
    target: str | os.PathLike[str], data: bytes, options: StorageOptions = None
) -> None:
    """Write so that, whatever happens, the file holds its earlier content or all of `data`."""
    if is_url(name := location(target)):
        return RemoteFiles(options).write(name, data)
    path = Path(os.path.realpath(name))
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        if not _write_unnamed(temporary, data):
            with open(temporary, "xb") as file:
                _write(file, data)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    # Syncing the folder makes the rename survive a power cut. Not every system allows it.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    with contextlib.suppress(OSError):
        _clear_litter(path)


def _clear_litter(path: Path) -> None:
    """Delete the temporary files that killed processes left beside this one.

    Those of another name, such as an earlier step's, count only if they begin like our own.
    """
    for name in os.listdir(path.parent):
        if found := _TEMPORARY.fullmatch(name):
            with contextlib.suppress(OSError):
                litter = path.with_name(name)
                if litter.is_file() and litter.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    with open(litter, "rb") as file:
                        is_ours = found[1] == path.name[:100] or file.read(10) == b"batonpipe-"
                    if is_ours:
                        litter.unlink()


def _write(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _write_unnamed(path: Path, data: bytes) -> bool:
    """On Linux, name the file only once it is whole, so that a kill rarely leaves litter."""
    with contextlib.ExitStack() as stack:
        try:
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except (AttributeError, OSError):
            return False
        _write(stack.enter_context(open(descriptor, "wb")), data)
        try:
            # With a folder's descriptor, Python calls linkat, which follows the link in /proc.
            os.link(f"/proc/self/fd/{descriptor}", path.name, dst_dir_fd=folder)
        except OSError:
            return False
    return True


@dataclass(frozen=True)
class Maybe:
    form: Any


def has_form(value: Any, form: Any) -> bool:
    if form is int:
        return type(value) is int and 0 <= value < 2**64
    if form is float:
        return type(value) is float and math.isfinite(value)
    if isinstance(form, Maybe):
        return value is None or has_form(value, form.form)
    if isinstance(form, tuple):
        return isinstance(value, list) and all(has_form(item, form[0]) for item in value)
    if isinstance(form, list):
        is_alike = isinstance(value, list) and len(value) == len(form)
        return is_alike and all(map(has_form, value, form))
    if not isinstance(form, dict):
        return isinstance(value, form)
    if not isinstance(value, dict):
        return False
    if str in form:
        return all(has_form(item, form[str]) for item in value.values())
    names = {name.rstrip("?"): name for name in form}
    return all(
        has_form(value[name], form[full]) if name in value else name != full
        for name, full in names.items()
    )
