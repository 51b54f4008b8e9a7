"""Preprocesses photos, is killed in mid-epoch, resumes, and compares with an unbroken run.

python examples/kill_and_resume.py [FOLDER_OF_PHOTOS]
"""

import hashlib
import multiprocessing
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from batonpipe import Checkpoint, fn, pipeline_def

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
EPOCHS = 2
MOST_STEPS = 60  # Keeps the demo short on a large dataset.
STEP_SECONDS = 0.03  # Stands in for the model.


@pipeline_def(seed=7)
def train(root: Path) -> Any:
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
    images = fn.random_resized_crop(fn.decoders.image(jpegs), size=(224, 224))
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip())
    return images, labels


def run(
    root: Path, batch_size: int, steps: int, folder: Path, title: str, stall_after: int = 0
) -> None:
    """What a training script does: continue from the checkpoint if there is one."""
    tqdm.set_lock(threading.RLock())  # Its default lock would outlive a killed process.
    folder.mkdir(exist_ok=True)
    saved = folder / "data.ckpt"
    checkpoint = Checkpoint.load(saved) if saved.exists() else None
    done = checkpoint.iteration if checkpoint else 0
    with (
        train(root, batch_size=batch_size, checkpoint=checkpoint) as pipe,
        tqdm(desc=f"{title:13}", total=steps, initial=done, unit="batch", ncols=88) as bar,
    ):
        for step in range(done, steps):
            images, labels = pipe.run()
            digest = hashlib.sha256(images.as_array().tobytes() + labels.as_array().tobytes())
            with open(folder / "digests.txt", "a") as log:
                print(digest.hexdigest(), file=log)
            pipe.checkpoint(saved)
            time.sleep(STEP_SECONDS)
            bar.update()
            if step + 1 == stall_after:
                bar.refresh()
                (folder / "stalled").touch()
                time.sleep(60)  # The kill finds it here, with later batches already prefetched.


def generate_photos(root: Path, count: int = 240) -> Path:
    rng = np.random.default_rng(0)
    for index in tqdm(range(count), desc=f"{'making photos':13}", unit="photo", ncols=88):
        path = root / f"class{index % 4}" / f"{index:03}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        blobs = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8))
        blobs.resize(tuple(rng.integers(300, 500, 2)), Image.Resampling.BICUBIC).save(path)
    return root


def main(scratch: Path) -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else generate_photos(scratch / "photos")
    size = train(root, batch_size=1).epoch_size("Reader")
    batch_size = max(1, min(16, size // 4))
    per_epoch = -(-size // batch_size)
    steps = min(EPOCHS * per_epoch, MOST_STEPS)
    killed_after = max(1, min(per_epoch, steps) // 2)
    job = (root, batch_size, steps)
    print(f"{size} photos, {per_epoch} batches of {batch_size} to an epoch", flush=True)

    print("Warming up. The very first run compiles the kernels, which takes a few seconds.")
    with train(root, batch_size=1) as pipe:
        pipe.run()
    run(*job, scratch / "unbroken", "unbroken")

    processes = multiprocessing.get_context("spawn")
    broken = scratch / "broken"
    victim = processes.Process(target=run, args=(*job, broken, "to be killed", killed_after))
    victim.start()
    while victim.is_alive() and not (broken / "stalled").exists():
        time.sleep(0.05)
    victim.kill()
    victim.join()
    print(f"\nKilled process {victim.pid} after batch {killed_after} (exit {victim.exitcode}).")

    heir = processes.Process(target=run, args=(*job, broken, "resumed"))
    heir.start()
    heir.join()

    expected, found = (
        (scratch / name / "digests.txt").read_text() for name in ("unbroken", "broken")
    )
    if found != expected or not (broken / "stalled").exists():
        print("The resumed run DIFFERS from the uninterrupted one.")
        return 1
    print(f"All {steps} batches are identical to the uninterrupted run, byte for byte.")
    return 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        try:
            sys.exit(main(Path(temporary)))
        except RuntimeError as error:
            sys.exit(f"{type(error).__name__}: {error}")
