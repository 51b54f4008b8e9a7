"""The checkpoint that travels with a batch, and its stored form.

Stored, it is one header line, `batonpipe-checkpoint <version> <length> <sha256>`, and a JSON
body of that length. The digest covers version and body. Every version keeps this header.
"""

import contextlib
import hashlib
import json
import os
import re
import secrets
from pathlib import Path
from typing import Any, TypeAlias

from . import plain
from .errors import CheckpointCorruptError, CheckpointError, CheckpointVersionError

FORMAT_VERSION = 1
_MAGIC = b"batonpipe-checkpoint "
_HEADER = re.compile(_MAGIC + rb"([1-9]\d{0,5}) ([1-9]\d{0,11}) ([0-9a-f]{64})\n")
_FIELDS = {
    "iteration": int,
    "epoch": int,
    "batch_size": int,
    "graph": dict,
    "datasets": dict,
    "seeds": dict,
    "cursors": dict,
    "states": dict,
}

PathLike: TypeAlias = str | os.PathLike[str]


class Checkpoint:
    """Where a pipeline stands between two batches. Pipelines make these; they cannot be changed."""

    __slots__ = ("_body", "_frozen")

    def __init__(self, body: dict[str, Any]) -> None:
        self._body = body
        self._frozen = False

    @property
    def iteration(self) -> int:
        """The index of the batch that comes next."""
        return int(self._body["iteration"])

    @property
    def epoch(self) -> int:
        """The epoch in which the next batch begins."""
        return int(self._body["epoch"])

    def to_bytes(self) -> bytes:
        body = json.dumps(self._body, separators=(",", ":"), sort_keys=True).encode()
        header = f"{FORMAT_VERSION} {len(body)} {_digest(FORMAT_VERSION, body)}\n"
        return _MAGIC + header.encode() + body

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> "Checkpoint":
        """Read what `to_bytes` wrote. It checks every byte and runs no code."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"expected bytes, got {type(data).__name__}. For a path, use load().")
        return freeze(cls(_parse(bytes(data), "The checkpoint")))

    @classmethod
    def load(cls, path: PathLike) -> "Checkpoint":
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise CheckpointError(
                f"Cannot read the checkpoint {os.fspath(path)}: {error.strerror}. "
                "Check the path, or pass no checkpoint to start from the beginning."
            ) from error
        return freeze(cls(_parse(data, f"The checkpoint {os.fspath(path)}")))

    def save(self, path: PathLike) -> None:
        """Write it atomically: `path` always holds its earlier content or all of this."""
        try:
            _write_atomically(Path(os.path.realpath(path)), self.to_bytes())
        except OSError as error:
            raise CheckpointError(
                f"Cannot save the checkpoint to {os.fspath(path)}: {error.strerror or error}. "
                "Any earlier file there is unchanged; check the folder and its free space."
            ) from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"Checkpoint(iteration={self.iteration}, epoch={self.epoch})"


Restorable: TypeAlias = Checkpoint | bytes | bytearray | memoryview | PathLike


def as_checkpoint(value: Restorable) -> Checkpoint:
    if isinstance(value, Checkpoint):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return Checkpoint.from_bytes(value)
    if isinstance(value, str) and value.startswith(_MAGIC.decode()) and "\n" in value:
        return Checkpoint.from_bytes(value.encode())
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return Checkpoint.load(value)
    raise TypeError(
        f"A checkpoint is a Checkpoint, bytes or a path, not {type(value).__name__}. "
        "For what state_dict() returned, call load_state_dict()."
    )


# The engine's own access is through functions, which keeps it off the public class.


def contents(checkpoint: Checkpoint) -> dict[str, Any]:
    """The body, to be read only."""
    return checkpoint._body


def writable(checkpoint: Checkpoint) -> dict[str, Any]:
    """The body of a checkpoint whose iteration is still running."""
    if checkpoint._frozen:
        raise CheckpointError("This checkpoint has been delivered, and is frozen.")
    return checkpoint._body


def freeze(checkpoint: Checkpoint) -> Checkpoint:
    checkpoint._frozen = True
    return checkpoint


def _digest(version: int, body: bytes) -> str:
    return hashlib.sha256(b"%d\n" % version + body).hexdigest()


def _parse(data: bytes, subject: str) -> dict[str, Any]:
    def corrupt(problem: str) -> CheckpointCorruptError:
        return CheckpointCorruptError(f"{subject} {problem}. Restore from an earlier checkpoint.")

    if not data:
        raise corrupt("is empty")
    if not data.startswith(_MAGIC[: len(data)]):
        raise CheckpointCorruptError(
            f"{subject} starts with {data[:16]!r}, so it is damaged or not from batonpipe. "
            "Pass what pipe.checkpoint() or Checkpoint.save() wrote; DALI's cannot be read."
        )
    header = _HEADER.match(data)
    if header is None:
        raise corrupt("has a damaged header" if b"\n" in data else "is cut short in its header")
    version, length, body = int(header[1]), int(header[2]), data[header.end() :]
    if len(body) < length:
        raise corrupt(f"is cut short: {len(body)} of its {length} bytes of content are there")
    if len(body) > length or _digest(version, body) != header[3].decode():
        raise corrupt("is damaged: its checksum does not match")
    if version > FORMAT_VERSION:
        raise CheckpointVersionError(
            f"{subject} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade batonpipe."
        )
    try:
        parsed: dict[str, Any] = json.loads(body)
        for name, kind in _FIELDS.items():
            if not isinstance(parsed[name], kind):
                raise TypeError(name)
        for state in parsed["states"].values():
            plain.decode(state)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise corrupt("has a sound checksum but malformed content") from error
    return parsed


def _write_atomically(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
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
