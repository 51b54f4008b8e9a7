"""A run's last iterations as they are stored: compressed JSON in an envelope."""

import json
import zlib
from typing import Any

from .. import checkpoint
from ..checkpoint import Checkpoint, PathLike
from ..io import envelope
from ..io.envelope import Maybe, has_form
from ..io.urls import shown

FORMAT_VERSION = 2
"""Version 2 differs from version 1 only in the version of the checkpoints that it holds."""
MAX_RECORDING_BYTES = 1 << 30

SHARED = ("batch_size", "graph", "datasets")
"""These fields of a checkpoint are stored once for all iterations."""

_OPERATOR = {
    "spans": ([float, float, float],),
    "device_seconds": Maybe(float),
    "shapes": ((Maybe((int,)),),),
    "dtypes": (Maybe(str),),
    "values": dict,
}
_SAMPLES = {"index": (int,), "epoch": (int,), "padding": (bool,), "source": (Maybe(str),)}
_ITERATION = {
    "index": int,
    "epoch": int,
    "size": int,
    "asked": float,
    "delivered": float,
    "turns": ([str, float, float],),
    "samples": {str: _SAMPLES},
    "skipped": ({"index": int, "source": Maybe(str), "operator": str, "reason": str},),
    "operators": {str: _OPERATOR},
    "digests": Maybe(((str,),)),
    "before": Maybe(int),
    "after": Maybe(int),
}
_FORM = {name: checkpoint.FORM[name] for name in SHARED} | {
    "rank": Maybe(int),
    "world": Maybe(int),
    "threads": int,
    "workers": int,
    "clock": float,
    "leader": str,
    "operators": ({"key": str, "type": str, "kind": str, "location": str, "device": str},),
    "readers": {str: {"shard": [int, int], "dealt": bool, "repeats": bool, "slow": bool}},
    "checkpoints": (dict,),
    "iterations": (_ITERATION,),
    "failure": Maybe({"index": int, "message": str, "operator": Maybe(str), "before": Maybe(int)}),
}


class RecordingError(RuntimeError):
    """A recording cannot be read or written, or lacks what is asked of it."""


class Recording:
    """The last iterations of a run, without their data. `pipe.dump_recording` writes one."""

    def __init__(self, body: dict[str, Any]) -> None:
        self._body = body

    @classmethod
    def load(cls, path: PathLike, storage_options: envelope.StorageOptions = None) -> "Recording":
        """Read a file or URL. It checks every byte and runs no code."""
        subject = f"The recording {shown(path)}"
        try:
            return parse_recording(
                envelope.read(path, MAX_RECORDING_BYTES, storage_options), subject
            )
        except envelope.TooLargeError as error:
            raise RecordingError(f"{subject} has {error.size:,} bytes, so it is none.") from None
        except OSError as error:
            why = str(error.strerror or error).rstrip(".")
            raise RecordingError(f"{subject} cannot be read: {why}.") from error

    def save(self, path: PathLike, storage_options: envelope.StorageOptions = None) -> None:
        """Write it atomically."""
        text = json.dumps(self._body, separators=(",", ":"), allow_nan=False)
        data = envelope.seal("recording", FORMAT_VERSION, zlib.compress(text.encode(), 1))
        try:
            envelope.write_atomically(path, data, storage_options)
        except OSError as error:
            raise RecordingError(
                f"Cannot write the recording {shown(path)}: {error.strerror or error}. "
                "Check the folder and its free space."
            ) from error

    @property
    def iterations(self) -> list[int]:
        """Return the indices of the delivered iterations, in the order of delivery."""
        return [each["index"] for each in self._body["iterations"]]

    @property
    def failure(self) -> str | None:
        """Return the message of the error that ended it, if one did."""
        failure = self._body["failure"]
        return None if failure is None else str(failure["message"])

    def sources(self, iteration: int) -> list[str | None]:
        """Return the file of each sample of this iteration, by the first reader."""
        samples = recorded_iteration(self, iteration).get("samples")
        if samples is None:
            raise RecordingError(f"Iteration {iteration} gave no batch: {self.failure}")
        return list(samples[self._body["leader"]]["source"])

    def checkpoint(self, iteration: int) -> Checkpoint:
        """Return the checkpoint that continues with this iteration."""
        number = recorded_iteration(self, iteration)["before"]
        if number is None:
            raise RecordingError(
                "This run kept no checkpoints. Run it without enable_checkpointing=False."
            )
        return checkpoint.freeze(Checkpoint(_whole(self._body, self._body["checkpoints"][number])))

    def __repr__(self) -> str:
        return f"Recording({_extent(self)})"


def body_of(recording: Recording) -> dict[str, Any]:
    return recording._body


def recorded_iteration(recording: Recording, iteration: int) -> dict[str, Any]:
    """Return the last delivery of this iteration, or its failure."""
    body = recording._body
    for each in reversed([*body["iterations"], *filter(None, [body["failure"]])]):
        if each["index"] == iteration:
            return dict(each)
    raise RecordingError(
        f"This recording has {_extent(recording)}, and not iteration {iteration}. "
        "Raise record_iterations to keep more."
    )


def _extent(recording: Recording) -> str:
    indices, failure = recording.iterations, recording._body["failure"]
    text = f"iterations {min(indices)} to {max(indices)}" if indices else "no iterations"
    return text + (f" and the failure of {failure['index']}" if failure else "")


def _whole(body: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
    return part | {name: body[name] for name in SHARED}


def parse_recording(data: bytes, subject: str) -> Recording:
    try:
        version, packed = envelope.unseal("recording", data)
    except envelope.DamageError as problem:
        raise RecordingError(f"{subject} {problem}. Pass what dump_recording() wrote.") from None
    if version > FORMAT_VERSION:
        raise RecordingError(f"{subject} {envelope.too_new(version, FORMAT_VERSION)}")
    try:
        body = json.loads(zlib.decompressobj().decompress(packed, MAX_RECORDING_BYTES))
        if not has_form(body, _FORM) or not _is_consistent(body):
            raise ValueError("a field is missing or wrong")
        for part in body["checkpoints"]:
            checkpoint.validate(_whole(body, part))
    except (ValueError, TypeError, SyntaxError, RecursionError, zlib.error) as error:
        message = f"{subject} has a sound checksum but malformed content ({error})."
        raise RecordingError(message) from error
    return Recording(body)


def _is_consistent(body: dict[str, Any]) -> bool:
    keys, readers = {each["key"] for each in body["operators"]}, body["readers"].keys()
    numbers = {None, *range(len(body["checkpoints"]))}

    def fits(each: dict[str, Any]) -> bool:
        columns = [c for samples in each["samples"].values() for c in samples.values()]
        shapes = [s for operator in each["operators"].values() for s in operator["shapes"]]
        return (
            each["operators"].keys() == keys
            and each["samples"].keys() == readers
            and {each["before"], each["after"]} <= numbers
            and all(len(column) == each["size"] for column in [*columns, *(each["digests"] or ())])
            and all(len(by_sample) in (1, each["size"]) for by_sample in shapes)
        )

    return (
        body["leader"] in readers
        and body["graph"]["operators"].keys() <= keys
        and (body["failure"] or {}).get("before") in numbers
        and all(map(fits, body["iterations"]))
    )
