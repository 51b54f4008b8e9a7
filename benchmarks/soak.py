"""Kills and resumes a run over bad files at random moments, and compares it with an unbroken one.

The run logs each batch and then saves its checkpoint, as a trainer steps and then saves. A batch
that was logged but not yet saved may thus come once more, and must be the same. Anything else that
is lost, repeated or changed fails the soak. `--memory` runs many small batches in one process.
"""

import argparse
import hashlib
import io
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from batonpipe import Checkpoint, IterationData, fn, pipeline_def

FILES, BAD_EVERY = 203, 9


def write_dataset(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for index in range(FILES):
        stream = io.BytesIO()
        pixels = rng.integers(256, size=(*rng.integers(40, 160, 2), 3), dtype=np.uint8)
        Image.fromarray(pixels).save(stream, "PNG" if index % 7 == 0 else "JPEG")
        data = stream.getvalue()
        faults = [None, b"", b"<html>Not found</html>", data[: len(data) // 2]]
        content = faults[index // BAD_EVERY % len(faults)] if index % BAD_EVERY == 0 else data
        if content is not None:
            (folder / f"{index}.jpg").write_bytes(content)


@pipeline_def(seed=3)
def recipe(folder: Path) -> Any:
    files = [f"{index}.jpg" for index in range(FILES)]
    jpegs, labels = fn.readers.file(file_root=folder, files=files, random_shuffle=True)
    images = fn.random_resized_crop(fn.decoders.image(jpegs), size=(32, 32))
    return fn.crop_mirror_normalize(images, mean=128, std=64, mirror=fn.random.coin_flip()), labels


def describe(iteration: IterationData) -> dict[str, Any]:
    data = b"".join(batch.as_array().tobytes() for batch in iteration.outputs)
    return {
        "index": iteration.index,
        "samples": [[each.epoch, each.index] for each in iteration.samples if not each.padding],
        "skipped": [[each.epoch, each.index] for each in iteration.skipped],
        "digest": hashlib.sha256(data).hexdigest(),
    }


def work(folder: Path, settings: dict[str, Any]) -> None:
    saved = folder / "data.ckpt"
    pipe = recipe(folder, checkpoint=saved if saved.exists() else None, **settings)
    while True:
        for iteration in pipe:
            os.write(1, json.dumps(describe(iteration)).encode() + b"\n")
            assert iteration.checkpoint is not None
            iteration.checkpoint.save(saved)


def soak(folder: Path, kills: int, settings: dict[str, Any]) -> None:
    rng, saved = random.Random(0), folder / "data.ckpt"
    batches: list[dict[str, Any]] = []
    redone = 0
    for _ in range(kills):
        upcoming = Checkpoint.load(saved).iteration if saved.exists() else 0
        first = sum(batch["index"] < upcoming for batch in batches)  # Some steps give no batch.
        assert len(batches) - first in (0, 1), "the checkpoint is not where the run stopped"
        varied = {"num_threads": rng.randint(0, 4), "prefetch_queue_depth": rng.randint(1, 4)}
        command = [sys.executable, __file__, "--work", str(folder), json.dumps(settings | varied)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
            assert run.stdout is not None
            is_early = rng.random() < 0.1  # While it imports, builds or restores.
            output = b"" if is_early else run.stdout.readline()
            time.sleep(rng.uniform(0, 1.0 if is_early else 0.15))
            run.kill()
            output += run.stdout.read()
        assert run.returncode == -9, "the run ended by itself"
        for index, line in enumerate(output.split(b"\n")[:-1], first):
            if index < len(batches):
                assert json.loads(line) == batches[index], f"batch {index} has changed"
                redone += 1
            else:
                batches.append(json.loads(line))

    with recipe(folder, num_threads=0, **settings) as pipe:
        for index, batch in enumerate(batches):
            pipe.run()
            assert pipe.last_iteration and batch == describe(pipe.last_iteration), f"batch {index}"
    good, bad = (Counter(tuple(s) for b in batches for s in b[k]) for k in ("samples", "skipped"))
    epochs = Checkpoint.load(saved).epoch
    for place in ((epoch, index) for epoch in range(epochs) for index in range(FILES)):
        assert (good[place], bad[place]) == ((0, 1) if place[1] % BAD_EVERY == 0 else (1, 0)), place
    print(
        f"{kills} kills, {len(batches):,} batches, {epochs} whole epochs, {good.total():,} good "
        f"and {bad.total():,} bad samples: none lost, repeated or changed. {redone} batches came "
        "again because the kill fell before their save. Temporary files left: "
        f"{len(list(folder.glob('.*.tmp')))}."
    )


def watch_memory(folder: Path, iterations: int, settings: dict[str, Any]) -> None:
    with recipe(folder, **settings) as pipe:
        for count in range(1, iterations + 1):
            pipe.run()
            pipe.checkpoint()
            if count % (iterations // 5) == 0 or count == iterations // 100:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                print(f"{count:>9,} iterations: {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--on-error", choices=["skip", "replace"], default="skip")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--memory", type=int, metavar="ITERATIONS")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.getLogger("batonpipe").setLevel(logging.ERROR)
    if arguments.work:
        return work(Path(arguments.work[0]), json.loads(arguments.work[1]))
    settings = {"on_error": arguments.on_error, "batch_size": arguments.batch_size}
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder))
        if arguments.memory:
            watch_memory(Path(folder), arguments.memory, settings)
        else:
            soak(Path(folder), arguments.kills, settings)


if __name__ == "__main__":
    main()
