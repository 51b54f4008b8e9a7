"""The measurements of gpu.py, each of which it calls in a process of its own."""

import importlib
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from workloads import MEAN, STD

from batonpipe import cuda

BATCH_SIZE, SIZE, DEPTH = 256, 224, 4
WARM_UP_BATCHES, REPEATS, COPY_BYTES = 12, 20, 1 << 30


def card() -> str:
    device = cuda.open_device(None)
    name = device.xp.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
    return f"{name}, CuPy {device.xp.__version__}"


def write_photos(root: str, count: int = 256) -> None:
    """Of about the size, in pixels and in bytes, of ImageNet's."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for index in range(count):
        size = (500, 333 + index % 64)[:: -1 if index % 4 == 0 else 1]
        shapes = Image.fromarray(rng.integers(30, 226, (12, 16, 3), np.uint8)).resize(size)
        grain = rng.integers(-24, 25, (size[1], size[0], 1), np.int16)
        path = Path(root, f"class{index % 8}", f"{index:04}.jpg")
        path.parent.mkdir(exist_ok=True)
        pixels = (np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(path, quality=92, subsampling=(2, 2, 0)[index % 3])


def recipe(library: str, root: str, **settings: Any) -> Any:
    """The same source for batonpipe and for DALI."""
    lib = importlib.import_module(library)

    def graph() -> Any:
        fn = lib.fn
        jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
        images = fn.decoders.image_random_crop(jpegs, device="mixed", name="Decoder")
        images, mirror = fn.resize(images, size=(SIZE, SIZE)), fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=mirror), labels.gpu()

    common = {"batch_size": BATCH_SIZE, "device_id": 0, "seed": 7, "prefetch_queue_depth": DEPTH}
    return lib.pipeline_def(graph)(**common | settings)


def torchvision_step(root: str) -> Callable[[], Any]:
    """Its files are in memory already, and it converts whole batches, which both favour it."""
    import torch
    from PIL import Image
    from torchvision import io
    from torchvision.transforms import v2

    def suits_nvjpeg(path: Path) -> bool:
        with Image.open(path) as image:
            return image.format == "JPEG" and image.mode in ("RGB", "L")

    paths = (path for path in Path(root).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    paths = itertools.islice(filter(suits_nvjpeg, paths), 4096)
    files = itertools.cycle([io.read_file(str(path)) for path in paths])
    each = v2.Compose([v2.RandomResizedCrop(SIZE, antialias=True), v2.RandomHorizontalFlip()])
    whole = v2.Compose([v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD)])

    def step() -> Any:
        batch = list(itertools.islice(files, BATCH_SIZE))
        images = io.decode_jpeg(batch, io.ImageReadMode.RGB, device="cuda")
        return whole(torch.stack([each(image) for image in images]))

    return step


def rate(contestant: str, root: str, threads: int, seconds: float) -> float:
    """Finished images per second."""
    if contestant == "torchvision":
        step = torchvision_step(root)
    else:
        library = "nvidia.dali" if contestant == "DALI" else contestant
        step = recipe(library, root, num_threads=threads).run
    device = cuda.open_device(0)
    for _ in range(WARM_UP_BATCHES):
        step()
    device.synchronize()
    began, batches = time.perf_counter(), 0
    while not batches or time.perf_counter() - began < seconds:
        step()
        batches += 1
    device.synchronize()
    return batches * BATCH_SIZE / (time.perf_counter() - began)


def bandwidths(root: str) -> tuple[float, float]:
    """The bytes a second that the fused kernel reads and writes, and those of a plain copy."""
    device, spans = cuda.open_device(0), []
    launch = device.launch

    def repeatedly(stream: Any, work: Callable[[], Any]) -> None:
        work()  # Behind this one, the others are queued before their turn comes.
        start = stream.record()
        for _ in range(REPEATS):
            work()
        (end := stream.record()).synchronize()
        spans.append(device.seconds_between(start, end) / REPEATS)

    def timed_launch(kernel: Any, *rest: Any) -> None:
        if kernel.name != "resample":
            return launch(kernel, *rest)
        repeatedly(rest[-1], lambda: launch(kernel, *rest))

    device.launch, cuda.open_device, moved = timed_launch, lambda _: device, 0
    with recipe("batonpipe", root, num_threads=0) as pipe:
        for _ in range(3):
            pipe.run()
            windows = pipe.last_iteration.trace["Decoder"].shapes[0]
            moved += sum(map(math.prod, windows)) + len(windows) * SIZE * SIZE * 3 * 4
    kernel_seconds = sum(spans)
    with device.using(stream := device.new_stream()):
        source, target = (device.xp.zeros(COPY_BYTES, np.uint8) for _ in range(2))
        repeatedly(stream, lambda: target.__setitem__(..., source))
    return moved / kernel_seconds, 2 * COPY_BYTES / spans[-1]
