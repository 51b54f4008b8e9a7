"""Single operators on the CPU beside DALI's, on inputs that are already in memory.

    python benchmarks/operators.py FOLDER_OF_PHOTOS [NAME ...]

`calls/` lists them. The two libraries take turns, and a ratio is the median over rounds.
"""

import argparse
import importlib
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

from calls import BATCH_SIZE, Call, all_calls, feeds


def _always(batch: Any) -> Callable[[int], Any]:
    return lambda iteration: batch


def pipeline(library: str, call: Call, root: str, threads: int) -> Any:
    lib = importlib.import_module(library)

    @lib.pipeline_def(batch_size=BATCH_SIZE, num_threads=threads, device_id=None, seed=1)
    def graph() -> Any:
        inputs = [
            lib.fn.external_source(_always(batch), layout=layout, no_copy=True)
            for batch, layout in (feeds(root)[name] for name in call.inputs.split())
        ]
        outputs = call.graph(lib, *inputs)
        return tuple(outputs) if isinstance(outputs, list) else outputs

    return graph()


def seconds_per_batch(pipe: Any, clock: Callable[[], float], duration: float) -> float:
    for _ in range(3):  # These were made beforehand.
        pipe.run()
    start, batches = clock(), 0
    while (spent := clock() - start) < duration or batches < 3:
        pipe.run()
        batches += 1
    time.sleep(min(3 * spent / batches, 1))  # Its prefetching must not run in the other's turn.
    return spent / batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of class folders of JPEGs")
    parser.add_argument("names", nargs="*", help="the starts of the calls' names; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="timed, in each turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"{'ms per batch of ' + str(BATCH_SIZE):40}{'DALI':>8}{'batonpipe':>11}{'ratio':>8}")
    for name, call in all_calls().items():
        if not name.startswith(tuple(options.names or [""])):
            continue
        libraries = ["nvidia.dali", "batonpipe"]
        pipes = [pipeline(each, call, options.photos, options.threads) for each in libraries]
        times: list[list[float]] = [[], []]
        for number in range(options.rounds):
            for side in (0, 1)[:: -1 if number % 2 else 1]:
                times[side].append(seconds_per_batch(pipes[side], clock, options.seconds))
        ratio = statistics.median(a / b for a, b in zip(*times, strict=True))
        theirs, ours = (1e3 * statistics.median(each) for each in times)
        print(f"{name:40}{theirs:8.2f}{ours:11.2f}{ratio:8.2f}", flush=True)


if __name__ == "__main__":
    main()
