"""The checkpoint that travels with a batch. When it is stored, it is JSON in an envelope.

`state.py` fills its body while the iteration runs, and `restore.py` fits it to another pipeline.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from ..errors import CheckpointCorruptError, CheckpointError, CheckpointVersionError, StorageError
from ..io import envelope
from ..io.envelope import Maybe, has_form
from ..io.urls import shown
from .state_encoding import peek_state

FORMAT_VERSION = 2
MAX_BYTES = 256 << 20

# Version 2 only adds fields that may be absent, so one form describes both versions.
_CURSOR = {
    "epoch": int,
    "offset": int,
    "seed": object,
    "shard": [int, int],
    "padded?": bool,
    "spread?": bool,
    "sticky?": bool,
    "shuffles_from?": int,
}
_DATASET = {"size": int, "sha256": str, "digests?": {str: str}, "sizes?": {str: (Maybe(int),)}}
FORM: dict[str, Any] = {
    "iteration": int,
    "epoch": int,
    "batch_size": int,
    "graph": {
        "operators": {str: {"type": str, "inputs": list, "arguments": {str: str}}},
        "outputs": list,
    },
    "datasets": {str: _DATASET},
    "seeds": {str: int},
    "cursors": {str: _CURSOR},
    "states": dict,
    "sources?": {"epoch": int, "step": int, "states": {str: {"form": str, "taken?": int}}},
    "skipped?": int,
    "process?": [int, int],
    "source_shards?": {str: [int, int]},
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
        """Return the index of the batch that comes next."""
        return int(self._body["iteration"])

    @property
    def epoch(self) -> int:
        """Return the epoch in which the next batch begins."""
        return int(self._body["epoch"])

    @property
    def fingerprints(self) -> Mapping[str, Any]:
        """Return SHA-256 digests of the `graph`, the `topology`, the `operators` and `datasets`.

        The last two are by key. The topology is the batch size and each reader's number of shards.
        """
        body = self._body
        shards = {key: cursor["shard"][1] for key, cursor in body["cursors"].items()}
        return {
            "graph": _digest(body["graph"]),
            "operators": {key: _digest(each) for key, each in body["graph"]["operators"].items()},
            "datasets": {key: each["sha256"] for key, each in body["datasets"].items()},
            "topology": _digest([body["batch_size"], shards]),
        }

    def to_bytes(self) -> bytes:
        version = FORMAT_VERSION if "process" in self._body else 1
        data = envelope.seal("checkpoint", version, _canonical(self._body))
        if len(data) > MAX_BYTES:
            raise CheckpointError(
                f"This checkpoint has {len(data):,} bytes, and the limit is {MAX_BYTES:,}. "
                "Keep data out of what your operators' and sources' state_dict() return."
            )
        return data

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> "Checkpoint":
        """Read what `to_bytes` wrote. It checks every byte and runs no code."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"expected bytes, got {type(data).__name__}. For a path, use load().")
        return freeze(cls(_parse(data, "The checkpoint")))

    @classmethod
    def load(cls, path: PathLike, storage_options: envelope.StorageOptions = None) -> "Checkpoint":
        """Read a file, or the object at an fsspec URL."""
        subject = f"The checkpoint {shown(path)}"
        try:
            data = envelope.read(path, MAX_BYTES, storage_options)
        except envelope.TooLargeError as error:
            raise _too_large(error.size, subject) from None
        except StorageError as error:
            raise CheckpointError(f"Cannot read the checkpoint: {error}") from error
        except OSError as error:
            raise CheckpointError(
                f"Cannot read the checkpoint {shown(path)}: {error.strerror}. "
                "Check the path, or pass no checkpoint to start from the beginning."
            ) from error
        return freeze(cls(_parse(data, subject)))

    def save(self, path: PathLike, storage_options: envelope.StorageOptions = None) -> None:
        """Write it atomically: the file or URL always holds its earlier content or all of this."""
        try:
            envelope.write_atomically(path, self.to_bytes(), storage_options)
        except StorageError as error:
            raise CheckpointError(f"Cannot save the checkpoint: {error}") from error
        except OSError as error:
            raise CheckpointError(
                f"Cannot save the checkpoint to {shown(path)}: {error.strerror or error}. "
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
    if isinstance(value, str) and value.startswith("batonpipe-checkpoint ") and "\n" in value:
        return Checkpoint.from_bytes(value.encode())
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return Checkpoint.load(value)
    raise TypeError(
        f"A checkpoint is a Checkpoint, bytes or a path, not {type(value).__name__}. "
        "For what state_dict() returned, call load_state_dict()."
    )


# The engine's own access is through functions, which keeps it off the public class.


def contents(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the body, which the caller must not change."""
    return checkpoint._body


def writable(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the body of a checkpoint whose iteration is still running."""
    if checkpoint._frozen:
        raise CheckpointError("This checkpoint has been delivered, and is frozen.")
    return checkpoint._body


def freeze(checkpoint: Checkpoint) -> Checkpoint:
    checkpoint._frozen = True
    return checkpoint


def _canonical(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


def _digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()


def _too_large(size: int, subject: str) -> CheckpointCorruptError:
    return CheckpointCorruptError(
        f"{subject} has {size:,} bytes, and the limit is {MAX_BYTES:,}. "
        "Pass the pipeline's checkpoint, not the model's."
    )


def _parse(data: bytes | bytearray | memoryview, subject: str) -> dict[str, Any]:
    if (size := memoryview(data).nbytes) > MAX_BYTES:
        raise _too_large(size, subject)
    earlier = "Restore from an earlier checkpoint."
    try:
        version, body = envelope.unseal("checkpoint", bytes(data))
    except envelope.ForeignError as problem:
        remedy = "Pass what pipe.checkpoint() or Checkpoint.save() wrote; DALI's cannot be read."
        raise CheckpointCorruptError(f"{subject} {problem}. {remedy}") from None
    except envelope.DamageError as problem:
        raise CheckpointCorruptError(f"{subject} {problem}. {earlier}") from None
    if version > FORMAT_VERSION:
        raise CheckpointVersionError(f"{subject} {envelope.too_new(version, FORMAT_VERSION)}")
    try:
        parsed: dict[str, Any] = json.loads(body)
        validate(parsed)
    except (ValueError, TypeError, SyntaxError, RecursionError) as error:
        message = f"{subject} has a sound checksum but malformed content ({error}). {earlier}"
        raise CheckpointCorruptError(message) from error
    return parsed


def validate(body: Any) -> None:
    if not has_form(body, FORM) or not _is_consistent(body):
        raise ValueError("a field is missing or wrong")
    for state in body["states"].values():
        peek_state(state)


def _is_consistent(body: dict[str, Any]) -> bool:
    cursors = body["cursors"]
    return (
        body["batch_size"] > 0
        and cursors.keys() == (body["datasets"].keys() or {""})
        and all(type(each["seed"]) is int for each in cursors.values())
        and all(each["shard"][0] < each["shard"][1] for each in cursors.values())
        and all(max(each["epoch"], each["offset"]) < 2**62 for each in cursors.values())
    )
