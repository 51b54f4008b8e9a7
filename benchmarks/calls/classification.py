"""Decoders, crops, resizes, random numbers and arithmetic."""

from . import Call

CALLS = {
    "decoders.image": Call("files", lambda b, x: b.fn.decoders.image(x)),
    "decoders.image_crop": Call("files", lambda b, x: b.fn.decoders.image_crop(x, crop=(64, 64))),
    "decoders.image_random_crop": Call("files", lambda b, x: b.fn.decoders.image_random_crop(x)),
    "decoders.image_slice": Call(
        "files", lambda b, x: b.fn.decoders.image_slice(x, rel_shape=[0.5, 0.5])
    ),
    "peek_image_shape": Call("files", lambda b, x: b.fn.peek_image_shape(x)),
    "resize": Call("photos", lambda b, x: b.fn.resize(x, size=(224, 224))),
    "random_resized_crop": Call("photos", lambda b, x: b.fn.random_resized_crop(x, size=224)),
    "crop": Call("crops", lambda b, x: b.fn.crop(x, crop=(192, 192))),
    "crop_mirror_normalize": Call("crops", lambda b, x: b.fn.crop_mirror_normalize(x, std=57.0)),
    "flip": Call("photos", lambda b, x: b.fn.flip(x)),
    "slice": Call("photos", lambda b, x: b.fn.slice(x, rel_shape=[0.8, 0.8])),
    "cast": Call("crops", lambda b, x: b.fn.cast(x, dtype=b.types.FLOAT)),
    "cast to uint8": Call("floats", lambda b, x: b.fn.cast(x, dtype=b.types.UINT8)),
    "transpose": Call("crops", lambda b, x: b.fn.transpose(x, perm=[2, 0, 1])),
    "reshape": Call("crops", lambda b, x: b.fn.reshape(x, shape=[-1, 3])),
    "random.uniform": Call("", lambda b: b.fn.random.uniform()),
    "random.normal": Call("", lambda b: b.fn.random.normal(shape=[16])),
    "random.coin_flip": Call("", lambda b: b.fn.random.coin_flip()),
    "arithmetic": Call("floats crops", lambda b, x, y: 0.3 * x + 0.7 * y),
}
