"""Subscripts, mathematical functions, joins, reductions, fills and random picks."""

from typing import Any

import numpy as np

from . import Call

PATH = np.frombuffer(__file__.encode(), np.uint8).copy()


def mixup(lib: Any, images: Any) -> Any:
    share = lib.fn.random.beta(alpha=0.2, beta=0.2)
    others = lib.fn.permute_batch(images, indices=lib.fn.batch_permutation())
    return share * images + (1 - share) * others


def reduction(name: str, inputs: str, **arguments: Any) -> Call:
    return Call(inputs, lambda b, x: getattr(b.fn.reductions, name)(x, **arguments))


def spread(name: str) -> Call:
    centre = np.float32([120, 115, 100])
    return Call("crops", lambda b, x: getattr(b.fn.reductions, name)(x, centre, axis_names="HW"))


CALLS = {
    "subscript": Call("photos", lambda b, x: x[10:-10, 10:-10]),
    "subscript of channels": Call("crops", lambda b, x: x[:, :, ::-1]),
    "subscript of boxes": Call("boxes", lambda b, x: x[:, 2:]),
    "subscript by node": Call("vectors classes", lambda b, x, i: x[i[0] % 16]),
    "arithmetic of MixUp": Call("floats", mixup),
    "arithmetic in a chain": Call("crops", lambda b, x: (x / 255 - 0.5) * 2),
    "arithmetic by channel": Call("floats", lambda b, x: x - np.float32([1, 2, 3])),
    "arithmetic on boxes": Call("boxes", lambda b, x: x * 2),
    "math.sqrt": Call("floats", lambda b, x: b.math.sqrt(x)),
    "math.clamp": Call("floats", lambda b, x: b.math.clamp(x, 16, 235)),
    "cat": Call("photos", lambda b, x: b.fn.cat(x, x, axis=1)),
    "cat of channels": Call("crops", lambda b, x: b.fn.cat(x, x, axis=2)),
    "cat of boxes": Call("boxes", lambda b, x: b.fn.cat(x, x)),
    "stack": Call("crops", lambda b, x: b.fn.stack(x, x)),
    "squeeze": Call("classes", lambda b, x: b.fn.squeeze(x, axes=[0])),
    "expand_dims": Call("crops", lambda b, x: b.fn.expand_dims(x, axes=[0])),
    "reinterpret": Call("vectors", lambda b, x: b.fn.reinterpret(x, dtype=b.types.UINT8)),
    "cast_like": Call("crops vectors", lambda b, x, y: b.fn.cast_like(x, y)),
    "copy": Call("photos", lambda b, x: b.fn.copy(x)),
    "one_hot": Call("classes", lambda b, x: b.fn.one_hot(x, num_classes=1000)),
    "normalize": Call("crops", lambda b, x: b.fn.normalize(x, axis_names="HW")),
    "normalize a batch": Call("floats", lambda b, x: b.fn.normalize(x, batch=True)),
    "reductions.min": reduction("min", "crops"),
    "reductions.max": reduction("max", "photos", axis_names="HW"),
    "reductions.sum": reduction("sum", "crops"),
    "reductions.sum of boxes": reduction("sum", "boxes", axes=[1]),
    "reductions.mean": reduction("mean", "photos", axis_names="HW"),
    "reductions.mean of channels": reduction("mean", "crops", axis_names="C"),
    "reductions.mean_square": reduction("mean_square", "floats"),
    "reductions.rms": reduction("rms", "vectors"),
    "reductions.variance": spread("variance"),
    "reductions.std_dev": spread("std_dev"),
    "shapes": Call("boxes", lambda b, x: x.shape()),
    "get_property": Call("vectors", lambda b, x: x.property("layout")),
    "constant": Call("", lambda b: b.fn.constant(fdata=[1, 2, 3])),
    "zeros": Call("", lambda b: b.fn.zeros(shape=[16])),
    "ones": Call("", lambda b: b.fn.ones(shape=[224, 224])),
    "full": Call("vectors", lambda b, x: b.fn.full(x, shape=[4, 16])),
    "zeros_like": Call("crops", lambda b, x: b.fn.zeros_like(x)),
    "ones_like": Call("box_labels", lambda b, x: b.fn.ones_like(x)),
    "full_like": Call("crops", lambda b, x: b.fn.full_like(x, np.uint8([1, 2, 3]))),
    "random.choice": Call("", lambda b: b.fn.random.choice(3, p=[0.5, 0.3, 0.2])),
    "random.beta": Call("", lambda b: b.fn.random.beta(alpha=0.2, beta=0.2)),
    "batch_permutation": Call("", lambda b: b.fn.batch_permutation()),
    "permute_batch": Call(
        "crops", lambda b, x: b.fn.permute_batch(x, indices=b.fn.batch_permutation())
    ),
    "io.file.read": Call("", lambda b: b.fn.io.file.read(PATH)),
}
