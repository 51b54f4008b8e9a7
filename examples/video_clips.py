"""Clips for action recognition, from a folder of class folders of videos.

With --write, it first makes that folder, with videos of a ball that rolls one way in each class.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

MEAN, STD = [114.75] * 3, [57.375] * 3
WAYS = {"down": (1, 0), "right": (0, 1)}


def graph(lib: Any, root: str) -> Any:
    """`lib` is batonpipe, or nvidia.dali. Each random value holds for all frames of a clip."""
    fn = lib.fn
    clips, labels = fn.experimental.readers.video(
        file_root=root, sequence_length=8, stride=2, random_shuffle=True, name="Reader"
    )
    clips = fn.random_resized_crop(clips, size=(112, 112), random_area=[0.3, 1.0])
    clips = fn.color_twist(clips, saturation=fn.random.uniform(range=[0.6, 1.4]))
    flicker = fn.random.uniform(range=[0.95, 1.05], shape=[8])
    clips = fn.brightness(clips, brightness=fn.per_frame(flicker))  # Except for this one.
    mirror = fn.random.coin_flip()
    clips = fn.crop_mirror_normalize(clips, mean=MEAN, std=STD, mirror=mirror, output_layout="CFHW")
    return clips, labels


def write_video(
    path: Path,
    way: tuple[int, int],
    seed: int,
    frames: int = 48,
    size: tuple[int, int] = (96, 128),
    codec: str = "libvpx-vp9",
    key_every: int = 24,
) -> None:
    """A ball rolls over a rough ground, which the camera follows."""
    import av

    rng, (height, width) = np.random.default_rng(seed), size
    ground = rng.integers(40, 180, (height // 8 + 1, width // 8 + 1, 3), np.uint8)
    ground, (y, x) = ground.repeat(8, 0).repeat(8, 1), np.ogrid[:height, :width]
    speed = (
        {"preset": "veryfast"} if codec == "libx264" else {"cpu-used": "8", "deadline": "realtime"}
    )
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"g": str(key_every), "crf": "28", **speed})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.bit_rate = height, width, 0
        for n in range(frames):
            pixels = np.roll(ground, (-n * way[0], -n * way[1]), (0, 1))[:height, :width].copy()
            top, left = (height / 2 + 2 * n * way[0]) % height, (width / 2 + 2 * n * way[1]) % width
            pixels[(y - top) ** 2 + (x - left) ** 2 < (height / 6) ** 2] = 255, 240, 60
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())


def write_videos(root: Path, each: int = 2) -> None:
    root.mkdir(parents=True)
    for label, (name, way) in enumerate(WAYS.items()):
        (root / name).mkdir()
        for n in range(each):
            write_video(root / name / f"{n}.webm", way, seed=label * each + n)


def tiles(clip: Any, label: Any) -> list[Any]:
    return [(clip[:, n], f"class {label[0]}, frame {n}") for n in range(0, 8, 2)]


if __name__ == "__main__":
    from showing import show

    if "--write" in sys.argv:
        sys.argv.remove("--write")
        if len(sys.argv) < 2 or sys.argv[1].startswith("-") or Path(sys.argv[1]).exists():
            sys.exit("With --write, the first argument is a folder that does not exist yet.")
        write_videos(Path(sys.argv[1]))
    show(__doc__, graph, tiles, MEAN, STD)
