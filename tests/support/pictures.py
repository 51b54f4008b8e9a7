"""Generated pictures, and the training recipe that runs on them."""

import io

import numpy as np
from PIL import Image

import batonpipe

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def picture(height, width, seed=0, channels=3):
    """Waves with some noise: detailed enough that a shift by one pixel shows."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x * a + y * b + c) for a, b, c in rng.uniform(-0.6, 0.6, (channels, 3))]
    noise = rng.normal(0, 12, (height, width, channels))
    return (128 + 110 * np.stack(waves, -1) + noise).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", mode=None, orientation=None, **options):
    image = Image.fromarray(pixels)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    stream = io.BytesIO()
    (image.convert(mode) if mode else image).save(stream, format, **options)
    return np.frombuffer(stream.getvalue(), np.uint8)


def write_photos(root, count=10, classes=3):
    """Sorted by name, file i is photo i."""
    for index in range(count):
        path = root / f"class{index * classes // count}" / f"{index:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = picture(40 + 7 * (index % 5), 70 - 5 * (index % 7), index)
        path.write_bytes(encode(pixels, subsampling=index % 3).tobytes())
    return root


def training_graph(lib, root, size=16, decode_on="cpu", **reader):
    fn = lib.fn
    reader = {"random_shuffle": True, "name": "Reader"} | reader
    jpegs, labels = fn.readers.file(file_root=str(root), **reader)
    images = fn.resize(fn.decoders.image_random_crop(jpegs, device=decode_on), size=(size, size))
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip())
    return images, labels


def training(root, reader=(), size=16, decode_on="cpu", **settings):
    settings = {"batch_size": 4, "seed": 7, "num_threads": 2} | settings
    define = batonpipe.pipeline_def(training_graph, **settings)
    return define(batonpipe, root, size, decode_on, **dict(reader))
