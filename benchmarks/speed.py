"""Throughput on the CPU beside DALI, torchvision and bare decoding, and what checkpoints cost.

    python benchmarks/speed.py FOLDER_OF_PHOTOS [--coco FOLDER] [--speech FOLDER]

Every run is a fresh process, the contestants take turns, and a ratio is the median over rounds.
"""

import argparse
import importlib.util
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from workloads import WORKLOADS, decode_floor, pipeline, torchvision_loader

WARM_UP_BATCHES = 6


def start(contestant: str, name: str, root: str, threads: int) -> Callable[[], Any]:
    """What gives the contestant's next batch."""
    workload = WORKLOADS[name]
    if contestant in ("torchvision", "floor"):
        make = decode_floor if contestant == "floor" else torchvision_loader
        return make(root, workload.batch_size, threads)
    pipe = pipeline("nvidia.dali" if contestant == "DALI" else contestant, workload, root, threads)
    if contestant == "DALI" or name.startswith("overhead"):
        return pipe.run
    return lambda: (pipe.run(), pipe.checkpoint())  # Serialising is more than training does.


def spin() -> None:
    while True:
        pass


def measure(
    contestant: str, name: str, root: str, threads: int, seconds: float
) -> dict[str, float]:
    began = time.perf_counter()
    step = start(contestant, name, root, threads)
    step()
    first_batch = time.perf_counter() - began
    files = sum(len(names) for _, _, names in os.walk(root)) if name == "cached" else 0
    for _ in range(WARM_UP_BATCHES + files // WORKLOADS[name].batch_size):
        step()
    if WORKLOADS[name].is_busy:
        threading.Thread(target=spin, daemon=True).start()
        step(), step()  # These were made beforehand.
    began, batches = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < seconds:
        step()
        batches += 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"rate": batches * WORKLOADS[name].batch_size / spent, "MB": peak, "first": first_batch}


def checkpoint_cost(root: str, pairs: int) -> tuple[float, float]:
    """The share of time that checkpointing adds, and its standard error.

    Whole runs vary too much to show a percent. Here two synchronous pipelines with one seed take
    turns batch by batch, so that each pair is the same work under the same conditions.
    """
    pipes = {
        on: pipeline("batonpipe", WORKLOADS["training"], root, 0, enable_checkpointing=on)
        for on in (True, False)
    }
    extra = []
    for number in range(WARM_UP_BATCHES + pairs):
        spent = {}
        for on in (True, False)[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            pipes[on].run()
            if on:
                pipes[on].checkpoint()
            spent[on] = time.perf_counter() - start
        extra.append(math.log(spent[True] / spent[False]))
    del extra[:WARM_UP_BATCHES]
    return math.expm1(statistics.mean(extra)), statistics.stdev(extra) / math.sqrt(pairs)


def compare(name: str, options: argparse.Namespace) -> None:
    contestants = ["DALI", "batonpipe"]
    if name == "training":
        contestants += ["floor", *["torchvision"] * bool(importlib.util.find_spec("torchvision"))]
    runs: dict[str, list[dict[str, float]]] = {each: [] for each in contestants}
    for number in range(options.rounds):
        for each in contestants[:: -1 if number % 2 else 1]:
            command = [sys.executable, *sys.argv, "--workloads", name, "--only", each]
            runs[each].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    for each, results in runs.items():
        rate, first = (statistics.median(run[key] for run in results) for key in ("rate", "first"))
        ratios = [a["rate"] / b["rate"] for a, b in zip(results, runs["DALI"], strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        peak = max(run["MB"] for run in results)
        print(f"{name:14}{each:12}{rate:10.0f}{ratio:>24}{peak:9.0f}{first:15.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of class folders of JPEGs")
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS)
    parser.add_argument("--coco", metavar="FOLDER", help="images/ and instances.json, for ssd")
    parser.add_argument("--speech", metavar="FOLDER", help="sound files, for speech")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="timed, in each run")
    parser.add_argument("--pairs", type=int, default=400, help="batches for the checkpoint cost")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", metavar="CONTESTANT", help="one run in this process, as JSON")
    options = parser.parse_args()
    possible = [name for name, each in WORKLOADS.items() if vars(options)[each.folder]]
    options.workloads = possible if options.workloads is None else options.workloads
    if lacking := set(options.workloads) - set(possible):
        parser.error(f"{min(lacking)} needs --{WORKLOADS[min(lacking)].folder}")
    if options.only:
        root = vars(options)[WORKLOADS[options.workloads[0]].folder]
        work = options.workloads[0], root, options.threads, options.seconds
        return print(json.dumps(measure(options.only, *work)))
    print(
        f"{options.threads} threads{'samples/s':>27}{'ratio to DALI':>24}  peak MB  first batch s"
    )
    for name in options.workloads:
        compare(name, options)
    if options.pairs:
        cost, error = checkpoint_cost(options.photos, options.pairs)
        print(f"Cost of checkpoints, batch by batch: {cost:.2%} (standard error {error:.2%})")


if __name__ == "__main__":
    main()
