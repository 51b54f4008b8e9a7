"""Where a recording's time went, and what holds the run back."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from batonpipe_executor.api.running import Recording, RecordingError, body_of
from batonpipe_executor.errors import printable

_HARDLY_WAITS, _HARDLY_WORKS, _BUSY = 0.1, 0.1, 0.8


@dataclass(frozen=True)
class Stats:
    """The timing of the recorded iterations after the first, which starts the clock."""

    iterations: int
    seconds: float
    samples_per_second: float
    waited_seconds: float
    """The consumer spent this part of `seconds` asking for batches."""
    thread_use: float
    """The threads, or Ray's workers, had a task for this share of their time."""
    operator_seconds: Mapping[str, float]
    """This has each operator's seconds per iteration, added up over the threads."""
    device_seconds: Mapping[str, float]
    """This has each operator's seconds per iteration on the GPU."""
    bottleneck: str
    """This is "consumer", "storage" or an operator's key."""
    advice: str

    def __str__(self) -> str:
        from tabulate import tabulate

        total, has_gpu = sum(self.operator_seconds.values()) or 1, bool(self.device_seconds)
        rows = [
            [printable(key), 1e3 * seconds, f"{seconds / total:.0%}"]
            + [1e3 * self.device_seconds.get(key, 0)] * has_gpu
            for key, seconds in sorted(self.operator_seconds.items(), key=lambda each: -each[1])
        ]
        headers = ["operator", "ms per batch", "share", *["GPU ms"] * has_gpu]
        align = ["left", *["right"] * (len(headers) - 1)]
        lines = [
            f"{self.samples_per_second:,.1f} samples/s over {self.iterations} batches "
            f"({self.seconds:.2f} s)",
            f"The consumer waited {self.waited_seconds / self.seconds:.0%} of the time, "
            f"and the threads worked {self.thread_use:.0%} of theirs.",
            "",
            tabulate(rows[:15], headers, floatfmt=".2f", colalign=align, disable_numparse=[0]),
            *[f"... and {len(rows) - 15} cheaper ones"] * (len(rows) > 15),
            "",
            printable(self.advice),
        ]
        return "\n".join(lines)


def measure(recording: Recording) -> Stats:
    body = body_of(recording)
    if len(body["iterations"]) < 2:
        raise RecordingError(
            "Timing needs two recorded iterations. Run more, with record_iterations of at least 2."
        )
    first, *timed = body["iterations"]
    seconds = max(timed[-1]["delivered"] - first["delivered"], 1e-9)
    waited = sum(each["delivered"] - each["asked"] for each in timed)
    operators = {each["key"]: each for each in body["operators"]}
    spans = {
        key: [s for each in timed for s in each["operators"][key]["spans"]] for key in operators
    }
    own = {key: sum(span[2] for span in found) for key, found in spans.items()}
    on_gpu = {
        key: sum(known) / len(known)
        for key in operators
        if (known := [s for i in timed if (s := i["operators"][key]["device_seconds"]) is not None])
    }
    lanes = body["workers"] or body["threads"]
    prefix = "worker-" if body["workers"] else "thread-"
    task_spans: dict[str, list[Any]] = {}
    for name, *times in (span for each in timed for span in each["turns"]):
        if name.startswith(prefix if lanes else "consumer"):
            task_spans.setdefault(name, []).append(times)
    worked = sum(map(_covered, task_spans.values())) / (lanes or 1)
    # A rare pause, as for validation, says nothing of the steps around it.
    gaps = sorted(b["asked"] - a["delivered"] for a, b in itertools.pairwise(body["iterations"]))
    usual = gaps[len(gaps) * 9 // 10]
    steady = max(waited + sum(min(each, usual) for each in gaps), 1e-9)
    use = worked / steady
    sources = [key for key, operator in operators.items() if operator["kind"] == "source"]

    if waited < _HARDLY_WAITS * steady:
        key = "consumer"
        advice = (
            "The consumer is the bottleneck: batches are ready when it asks, "
            "so speed up the training step, not the pipeline."
        )
    elif sum(on_gpu.values()) * len(timed) > _BUSY * steady:
        key = max(on_gpu, key=on_gpu.__getitem__)
        advice = (
            f"The GPU is the bottleneck, above all {_named(operators[key])}: "
            "make the images smaller earlier, or move work to the CPU."
        )
    elif sources and _covered(itertools.chain(*spans.values())) < _HARDLY_WORKS * waited:
        key = sources[0]
        advice = (
            f"Feeding {_named(operators[key])} is the bottleneck: the operators are "
            "idle, so speed up iter_setup() or whatever calls feed_input()."
        )
    else:
        # Busy threads are held back by what computes most, and idle ones by what they wait for.
        slow = {key for key, reader in body["readers"].items() if reader["slow"]}
        loads = {
            key: min(own[key], _covered(spans[key]))
            if use < _BUSY or key in slow or operators[key]["kind"] in ("in order", "source")
            else own[key] / (lanes or 1)
            for key in operators
        }
        computing = sum(own[key] for key in own.keys() - slow) / (lanes or 1)
        if use >= _BUSY and computing > steady / 2 and body["threads"] and not body["workers"]:
            loads |= dict.fromkeys(slow, 0.0)
        key, advice = _remedy(operators[max(loads, key=loads.__getitem__)], use, body)
    per_iteration = {key: total / len(timed) for key, total in own.items()}
    rate = sum(each["size"] for each in timed) / seconds
    share = min(1.0, worked / seconds)
    return Stats(len(timed), seconds, rate, waited, share, per_iteration, on_gpu, key, advice)


def _covered(spans: Iterable[list[float]]) -> float:
    """Return for how long at least one of the spans was under way."""
    total, reached = 0.0, float("-inf")
    for start, end, *_ in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _named(operator: Mapping[str, str]) -> str:
    return f'"{operator["key"]}" ({operator["location"]})'


def _remedy(operator: Mapping[str, str], use: float, body: Mapping[str, Any]) -> tuple[str, str]:
    kind, name = operator["kind"], operator["type"]
    more = "add workers" if body["workers"] else "give it more threads and cores"
    if kind == "source" or name == "readers.dataset":
        remedy = "pass parallel=True and raise py_num_workers, or make its Python code faster"
    elif "video" in name:
        remedy = f"store smaller videos with more key frames, or {more}"
    elif kind == "reader" or name == "io.file.read":
        return "storage", (
            f"Storage is the bottleneck, behind {_named(operator)}: raise prefetch_queue_depth, "
            "read shards with shuffle_block_size, or move the data to a faster disk."
        )
    elif not body["threads"]:
        remedy = "raise num_threads above 0"
    elif kind == "in order" and name == "python_function":
        remedy = "it runs one call at a time, so pass thread_safe=True or make it faster"
    elif kind == "in order":
        remedy = "it is stateful and runs one batch at a time, so move work out of it"
    elif name.startswith("decoders.image"):
        remedy = f"set cache_size, or min_size for large photos, or {more}"
    elif use < _BUSY:
        remedy = "threads are idle, so raise prefetch_queue_depth, or make it faster"
    else:
        remedy = f"make it faster, give it smaller inputs, or {more}"
    return operator["key"], f"{_named(operator)} is the bottleneck: {remedy}."
