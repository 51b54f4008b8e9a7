"""Times the first batch after a restore, at the start of 10 million files and at file 9 million.

The list names one small photo again and again, so the disk plays no part. Listing and
fingerprinting the files happen once, when the pipeline is built, and are timed apart.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

from batonpipe import fn, pipeline_def

BATCH_SIZE = 50


@pipeline_def(batch_size=BATCH_SIZE, seed=1)
def recipe(listing: Path) -> Any:
    jpegs, labels = fn.readers.file(file_list=listing, random_shuffle=True)
    return fn.random_resized_crop(fn.decoders.image(jpegs), size=(224, 224)), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=201)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Image.effect_mandelbrot((320, 240), (-2, -1, 1, 1), 50).convert("RGB").save(
            f"{folder}/a.jpg"
        )
        listing = Path(folder, "list.txt")
        listing.write_text("a.jpg 0\n" * arguments.files)
        start = time.perf_counter()
        with recipe(listing) as pipe:
            checkpoints = {0: pipe.checkpoint()}
            print(f"Building with {arguments.files:,} files: {time.perf_counter() - start:.1f} s")
            step = arguments.files * 9 // 10 // BATCH_SIZE
            pipe.seek(0, step)
            checkpoints[step] = pipe.checkpoint()
            pipe.run()  # Loads the kernels.
            times: dict[int, list[float]] = {each: [] for each in checkpoints}
            for number in range(arguments.rounds):
                for each in sorted(checkpoints, reverse=number % 2 == 1):
                    pipe.seek(0, 1)  # Ends the work in flight, outside the timing.
                    start = time.perf_counter()
                    pipe.restore(checkpoints[each])
                    pipe.run()
                    times[each].append(time.perf_counter() - start)
                    assert pipe.last_iteration and pipe.last_iteration.index == each
    for each, seconds in times.items():
        median = statistics.median(seconds) * 1e3
        print(f"Restore and first batch at sample {each * BATCH_SIZE:,}: {median:.1f} ms")
    low, ratio, high = statistics.quantiles(b / a for a, b in zip(*times.values(), strict=True))
    print(f"Late / early, by round: median {ratio:.2f}, quartiles {low:.2f} and {high:.2f}")


if __name__ == "__main__":
    main()
