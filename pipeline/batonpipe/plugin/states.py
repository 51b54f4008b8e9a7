"""The format of an iterator's `state_dict()`, which later releases must go on reading."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from batonpipe_executor.checkpoint import Checkpoint
from batonpipe_executor.errors import (
    CheckpointCorruptError,
    CheckpointError,
    CheckpointVersionError,
)

from .. import options
from .epochs import Progress

STATE_VERSION = 1


def write_state(
    checkpoints: Sequence[bytes], progress: Progress, kind: str, size: int
) -> dict[str, Any]:
    """`kind` names the way in which the progress was counted."""
    texts = [checkpoint.decode("ascii") for checkpoint in checkpoints]
    state = {"version": STATE_VERSION, "checkpoints": texts, "epochs": kind}
    state |= progress._asdict() | {"size": size}
    return state | {"sha256": _digest(state)}


def read_state(state: Any, kind: str) -> tuple[list[Checkpoint], Progress | None]:
    """The checkpoints, and the progress unless it was counted in another way."""
    if isinstance(state, Mapping) and state.keys() == {"checkpoint"}:  # A pipeline's own.
        return [Checkpoint.from_bytes(str(state["checkpoint"]).encode())], None
    try:
        if state["version"] > STATE_VERSION:
            raise CheckpointVersionError(
                "This iterator state has a newer format. Upgrade batonpipe."
            )
        checkpoints = [Checkpoint.from_bytes(text.encode()) for text in state["checkpoints"]]
        counts = [options.at_least(0, name, state[name]) for name in Progress._fields]
        if state["sha256"] != _digest(state):
            raise CheckpointCorruptError("This iterator state is damaged. Restore an earlier one.")
        return checkpoints, Progress(*counts) if state["epochs"] == kind else None
    except (TypeError, LookupError, ValueError, AttributeError) as error:
        message = "This is no iterator's state. Pass what its state_dict() returned."
        raise CheckpointError(message) from error


def _digest(state: Mapping[str, Any]) -> str:
    fields = [state[name] for name in ("checkpoints", "epochs", "size", *Progress._fields)]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
