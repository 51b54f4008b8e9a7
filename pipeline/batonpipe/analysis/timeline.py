"""Recordings in the JSON trace format that Perfetto and Chrome open."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from batonpipe_executor.api.running import PathLike, Recording, RecordingError, body_of
from batonpipe_executor.io import envelope
from batonpipe_executor.io.urls import shown

_Slice = tuple[float, float, str, dict[str, Any]]


def save(recordings: Sequence[Recording], path: PathLike) -> None:
    """Write a trace that has a process for each recording, all on the wall clock."""
    bodies = list(map(body_of, recordings))
    tracks = [dict(_tracks(body)) for body in bodies]
    starts = (
        body["clock"] + start
        for body, own in zip(bodies, tracks, strict=True)
        for slices in own.values()
        for start, *_ in slices
    )
    zero, events = min(starts, default=0.0), []
    for pid, (body, own) in enumerate(zip(bodies, tracks, strict=True), 1):
        title = "batonpipe" + ("" if body["rank"] is None else f" rank {body['rank']}")
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}})
        lanes = [(name, lane) for name, slices in own.items() for lane in _lanes(slices)]
        for number, (name, lane) in enumerate(lanes):
            ids = {"pid": pid, "tid": 100_000 * pid + number}
            events.append({"ph": "M", "name": "thread_name", **ids, "args": {"name": name}})
            for start, end, label, details in lane:
                begin, finish = (round((body["clock"] - zero + t) * 1e6) for t in (start, end))
                times = {"ts": begin, "dur": finish - begin}
                events.append({"ph": "X", "name": label, **ids, **times, "args": details})
    try:
        envelope.write_atomically(path, json.dumps({"traceEvents": events}).encode())
    except OSError as error:
        why = error.strerror or error
        raise RecordingError(f"Cannot write the timeline {shown(path)}: {why}.") from error


def _tracks(body: dict[str, Any]) -> Iterator[tuple[str, list[_Slice]]]:
    iterations = body["iterations"]
    yield (
        "consumer waits",
        [(i["asked"], i["delivered"], f"batch {i['index']}", {}) for i in iterations],
    )
    threads: dict[str, list[_Slice]] = {}
    for each in iterations:
        for name, start, end in each["turns"]:
            threads.setdefault(name, []).append((start, end, f"batch {each['index']}", {}))
    yield from sorted(threads.items())
    for operator in body["operators"]:
        key, slices = operator["key"], list[_Slice]()
        for each in iterations:
            own = each["operators"][key]
            details = {"batch": each["index"], "written at": operator["location"]}
            if own["device_seconds"] is not None:
                details["GPU ms in this batch"] = 1e3 * own["device_seconds"]
            slices += [(a, b, key, details | {"own ms": 1e3 * s}) for a, b, s in own["spans"]]
        yield f"operator {key}", slices


def _lanes(slices: list[_Slice]) -> list[list[_Slice]]:
    """Spread the slices over lanes, so that none overlap within a lane."""
    lanes: list[list[_Slice]] = []
    for each in sorted(slices, key=lambda each: each[:2]):
        lane = next((lane for lane in lanes if lane[-1][1] <= each[0]), None)
        if lane is None:
            lanes.append(lane := [])
        lane.append(each)
    return lanes
