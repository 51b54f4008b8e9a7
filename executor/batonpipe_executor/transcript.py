"""Writes out what the recorder holds as a `Recording`."""

import itertools
import logging
import math
import os
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from . import urls
from .checkpoint import Checkpoint, contents
from .cursors import DealtCursor
from .flight import Runtime
from .launcher import find_process, find_rank
from .recorder import Entry, Recorder
from .recording import SHARED, Recording, RecordingError
from .state import State
from .trace import OperatorTrace, spans_of

_log = logging.getLogger("batonpipe")
_MOST_ITEMS, _MOST_CHARACTERS = 4096, 1000


def transcribe(runtime: Runtime, recorder: Recorder, in_full: bool = True) -> Recording:
    """Unless `in_full`, only what timing needs is right, and no dataset is digested."""
    state, settings = runtime.state, runtime.settings
    numbers: dict[int, int] = {}
    checkpoints: list[dict[str, Any]] = []

    def number(checkpoint: Checkpoint | None) -> int | None:
        if checkpoint is not None and id(checkpoint) not in numbers:
            numbers[id(checkpoint)] = len(checkpoints)
            checkpoints.append({k: v for k, v in contents(checkpoint).items() if k not in SHARED})
        return None if checkpoint is None else numbers[id(checkpoint)]

    iterations = [
        _iteration(state, each, in_full)
        | {"before": number(each.before), "after": number(each.after)}
        for each in recorder.entries.copy()
    ]
    failure = None
    if (failed := recorder.failure) is not None:
        failure = {"index": failed.iteration, "message": failed.message, "source": failed.source}
        failure |= {"operator": failed.operator, "before": number(failed.before)}
    process = find_process()
    body = {
        "rank": find_rank(),
        "world": process.world_size if process else None,
        "threads": settings.threads,
        "workers": runtime.crew.size if runtime.crew else 0,
        "clock": time.time() - time.perf_counter(),
        "leader": state.leader,
        "operators": [
            {
                "key": key,
                "type": heading.operator,
                "kind": "in order"
                if (node := state.nodes[key]).in_order
                else node.operator.kind.value,
                "location": heading.location,
                "device": heading.device,
            }
            for key, heading in runtime.plan.headings.items()
        ],
        "readers": {
            key: {
                "shard": cursor.shard,
                "dealt": isinstance(cursor, DealtCursor),
                "repeats": cursor.sampling is not None,
                "slow": bool(getattr(state.datasets.get(key), "is_slow", False)),
            }
            for key, cursor in state.cursors.items()
        },
        "checkpoints": checkpoints,
        "iterations": iterations,
        "failure": failure,
    }
    return Recording(body | (state.identity if in_full else {}))


def _iteration(state: State, entry: Entry, in_full: bool) -> dict[str, Any]:
    leader, samples, operators = entry.draws[state.leader], {}, {}
    for key, draw in entry.draws.items() if in_full else ():
        indices, dataset = draw.indices.tolist(), state.datasets.get(key)
        samples[key] = {
            "index": indices,
            "epoch": draw.epochs.tolist(),
            "padding": draw.padding.tolist(),
            "source": [None if dataset is None else dataset.source(index) for index in indices],
        }
    for key, trace in entry.trace.items():
        operators[key] = {
            "spans": [[round(float(t), 7) for t in span] for span in spans_of(entry.trace, key)],
            "device_seconds": _device_seconds(trace),
        } | (_results(trace) if in_full else {})
    return {
        "index": entry.iteration,
        "epoch": leader.epoch,
        "size": len(leader),
        "asked": entry.asked,
        "delivered": entry.delivered,
        "turns": list(map(list, entry.turns)),
        "samples": samples,
        "skipped": list(map(asdict, entry.skipped)),
        "operators": operators,
        "digests": entry.digests,
    }


def _device_seconds(trace: OperatorTrace) -> float | None:
    """Nothing is waited for, since a device that hangs may be the reason for the recording."""
    spans = trace._device_spans
    return trace.device_seconds if spans and all(span.end.done for span in spans) else None


def _results(trace: OperatorTrace) -> dict[str, Any]:
    """One shape stands for all samples where they agree."""
    shapes = [each[:1] if len(set(each)) == 1 else each for each in trace.shapes]
    return {
        "shapes": [[s if s is None else list(map(int, s)) for s in each] for each in shapes],
        "dtypes": [None if dtype is None else dtype.name for dtype in trace.dtypes],
        "values": _plain(trace.values, 0),
    }


def _plain(value: Any, depth: int) -> Any:
    """For people to read, so what JSON lacks becomes text, and long values are cut."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_ITEMS:
        value = value.tolist()
    if (
        value is None
        or type(value) in (bool, int)
        or (type(value) is float and math.isfinite(value))
    ):
        return value
    if isinstance(value, Mapping) and depth < 8:
        pairs = itertools.islice(value.items(), _MOST_ITEMS)
        return {str(key): _plain(item, depth + 1) for key, item in pairs}
    if isinstance(value, list | tuple) and depth < 8:
        return [_plain(item, depth + 1) for item in value[:_MOST_ITEMS]]
    return str(value)[:_MOST_CHARACTERS]


def file_name() -> str:
    """For one pipeline's recording in a folder that other pipelines and ranks share."""
    rank = find_rank()
    prefix = "" if rank is None else f"rank{rank}-"
    return f"{prefix}{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.recording"


def dump_into(folder: str, name: str, recording: Recording) -> str:
    if not urls.is_url(folder):
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise RecordingError(f"Cannot create {folder}: {error.strerror}.") from error
    recording.save(path := urls.join(folder, name))
    return path


def dump_after(error: Exception, runtime: Runtime, recorder: Recorder, name: str) -> None:
    """A fault here must not hide the error that the user needs to see."""
    if (folder := runtime.settings.recording_dir) is not None:
        try:
            path = dump_into(folder, name, transcribe(runtime, recorder))
        except Exception as fault:
            _log.warning("No recording was written: %s", fault)
        else:
            error.add_note(f"The last iterations are recorded in {urls.shown(path)}")
