"""The ResNet-50 training recipe on the CPU, beside DALI, and what checkpointing costs.

    python benchmarks/training.py FOLDER_OF_PHOTOS

Every run is a fresh process, the contestants take turns, and a ratio is the median over rounds.
"""

import argparse
import importlib
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import time
from typing import Any

BATCH_SIZE = 64
WARM_UP_BATCHES = 6
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
CONTESTANTS = {
    "DALI": ("nvidia.dali", False),
    "batonpipe": ("batonpipe", True),
    "batonpipe, no checkpoints": ("batonpipe", False),
}


def recipe(library: str, root: str, threads: int, checkpointing: bool) -> Any:
    """The same source for both libraries."""
    lib = importlib.import_module(library)
    fn = lib.fn

    def graph() -> Any:
        jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
        images = fn.resize(fn.decoders.image_random_crop(jpegs), size=(224, 224))
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=mirror), labels

    settings = {"batch_size": BATCH_SIZE, "num_threads": threads, "device_id": None, "seed": 7}
    return lib.pipeline_def(graph)(**settings, enable_checkpointing=checkpointing)


def measure(contestant: str, root: str, threads: int, batches: int) -> dict[str, float]:
    start = time.perf_counter()
    library, checkpointing = CONTESTANTS[contestant]
    pipe = recipe(library, root, threads, checkpointing)
    pipe.run()
    first_batch = time.perf_counter() - start
    for _ in range(WARM_UP_BATCHES):
        pipe.run()
    start = time.perf_counter()
    for _ in range(batches):
        pipe.run()
        if checkpointing:
            pipe.checkpoint()  # Serialised at every step, which is more than training does.
    rate = batches * BATCH_SIZE / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"images/s": rate, "peak MB": peak, "first batch s": first_batch}


def checkpoint_cost(root: str, pairs: int) -> tuple[float, float]:
    """The share of time that checkpointing adds, and its standard error.

    Whole runs vary too much to show a percent. Here two synchronous pipelines with one seed take
    turns batch by batch, so that each pair is the same work under the same conditions.
    """
    pipes = {on: recipe("batonpipe", root, 0, on) for on in (True, False)}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of class folders of JPEGs")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--batches", type=int, default=50, help="timed batches per run")
    parser.add_argument("--pairs", type=int, default=400, help="batches for the checkpoint cost")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", choices=CONTESTANTS, help="one run in this process, as JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options.only, options.photos, options.threads, options.batches)))
        return

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in CONTESTANTS}
    for number in range(options.rounds):
        for name in list(CONTESTANTS)[:: -1 if number % 2 else 1]:
            command = [sys.executable, *sys.argv, "--only", name]
            runs[name].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
        rates = ", ".join(f"{name} {runs[name][-1]['images/s']:.0f}" for name in runs)
        print(f"round {number + 1}: {rates}", flush=True)

    def median(name: str, figure: str) -> float:
        return statistics.median(run[figure] for run in runs[name])

    def ratio(name: str, other: str) -> str:
        pairs = zip(runs[name], runs[other], strict=True)
        ratios = [a["images/s"] / b["images/s"] for a, b in pairs]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    print(f"\n{options.threads} threads{'images/s':>27}{'peak MB':>10}{'first batch s':>15}")
    for name in runs:
        peak = max(run["peak MB"] for run in runs[name])
        rate, first = median(name, "images/s"), median(name, "first batch s")
        print(f"{name:26}{rate:10.0f}{peak:10.0f}{first:15.2f}")
    print(f"\nbatonpipe / DALI: {ratio('batonpipe', 'DALI')}")
    print(f"with / without checkpoints: {ratio('batonpipe', 'batonpipe, no checkpoints')}")
    cost, error = checkpoint_cost(options.photos, options.pairs)
    print(f"cost of checkpoints, batch by batch: {cost:.2%} (standard error {error:.2%})")


if __name__ == "__main__":
    main()
