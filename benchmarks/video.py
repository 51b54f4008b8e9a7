"""Clips per second of processor time, beside DALI's CPU reader, on videos that it writes."""

import argparse
import importlib
import os
import runpy
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/video_clips.py"))
CODECS = {"VP9": ("libvpx-vp9", "webm"), "H.264": ("libx264", "mp4")}
BATCH_SIZE = 4


def pipeline(library: str, root: Path, work: str) -> Any:
    lib = importlib.import_module(library)

    @lib.pipeline_def(batch_size=BATCH_SIZE, num_threads=1, device_id=None, seed=1)
    def clips() -> Any:
        if work == "the example":
            return EXAMPLE["graph"](lib, str(root))
        return lib.fn.experimental.readers.video(
            file_root=str(root), sequence_length=16, stride=2, random_shuffle=work == "shuffled"
        )[0]

    return clips()


def rate(library: str, root: Path, work: str, batches: int) -> float:
    """The rest before and after lets prefetching end, so that as many are made as are taken."""
    pipe = pipeline(library, root, work)
    pipe.run()
    time.sleep(1)
    start = time.process_time()
    for _ in range(batches):
        pipe.run()
    time.sleep(1)
    return batches * BATCH_SIZE / (time.process_time() - start)


def listing(root: Path, video: Path, count: int = 1000) -> float:
    """Videos per CPU second."""
    (root / "many").mkdir()
    for n in range(count):
        os.link(video, root / "many" / f"{n}{video.suffix}")
    start = time.process_time()
    pipeline("batonpipe", root / "many", "in order").build()
    return count / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=9)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name, (codec, extension) in CODECS.items():
        with tempfile.TemporaryDirectory() as folder:
            (place := Path(folder, "class")).mkdir()
            for n in range(4):
                path = place / f"{n}.{extension}"
                EXAMPLE["write_video"](path, (1, 1), n, 300, (256, 340), codec, key_every=120)
            # DALI decodes H.264 only on a GPU.
            libraries = ["batonpipe", "nvidia.dali"][: 1 + (name == "VP9")]
            for work in ("in order", "shuffled", "the example"):
                rounds = [
                    [rate(each, Path(folder), work, options.batches) for each in libraries]
                    for _ in range(options.rounds)
                ]
                rates = map(statistics.median, zip(*rounds, strict=True))
                found = ", ".join(f"{a} {b:.1f}" for a, b in zip(libraries, rates, strict=True))
                print(f"{name}, {work}: {found} clips per CPU second", flush=True)
            print(f"{name}, listing: {listing(Path(folder), path):.0f} videos per CPU second")


if __name__ == "__main__":
    main()
