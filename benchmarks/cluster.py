"""The training recipe on Ray's workers beside local threads, and what it leaves for the trainer.

    python benchmarks/cluster.py FOLDER_OF_PHOTOS

The two take turns, with as many one-core workers as threads.
"""

import argparse
import os
import statistics
import time
from typing import Any

from workloads import WORKLOADS, pipeline

from batonpipe.plugin.ray import RayWorkers
from batonpipe_executor.runtime.rpc import SerializedBatch


def measure(pipe: Any, seconds: float) -> tuple[float, float]:
    """Images per second, and this process's CPU seconds per image."""
    for _ in range(8):  # These were made beforehand.
        pipe.run()
    start, used, images = time.perf_counter(), time.process_time(), 0
    while (spent := time.perf_counter() - start) < seconds:
        images += len(pipe.run()[0])
    used = time.process_time() - used
    time.sleep(0.5)  # Its prefetching must not run in the other's turn.
    return images / spent, used / images


def bytes_per_image(pipe: Any) -> float:
    """Of the arrays that come back from the workers."""
    sizes, unwatched = [], SerializedBatch.open
    SerializedBatch.open = lambda self: sizes.append(self.data.nbytes) or unwatched(self)  # type: ignore
    for _ in range(20):
        pipe.run()
    time.sleep(0.5)
    SerializedBatch.open = unwatched  # type: ignore[method-assign]
    return sum(sizes) / (sizes.count(max(sizes)) * pipe.batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of class folders of JPEGs")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="timed, in each turn")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    work = "batonpipe", WORKLOADS["training"], options.photos, options.workers
    with pipeline(*work) as local, pipeline(*work, workers=RayWorkers(options.workers)) as on_ray:
        pipes = {"threads": local, "workers": on_ray}
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in pipes}
        for number in range(options.rounds):
            for name in list(pipes)[:: -1 if number % 2 else 1]:
                runs[name].append(measure(pipes[name], options.seconds))
        size = bytes_per_image(on_ray)
    for name, results in runs.items():
        rate, used = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: {rate:.0f} images/s, {used * 1e6:.0f} µs of the trainer's CPU each")
    ratios = sorted(b[0] / a[0] for a, b in zip(*runs.values(), strict=True))
    print(f"Ratio: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    print(f"Bytes per image from the workers: {size:,.0f}")


if __name__ == "__main__":
    main()
