"""Colour, tables, filters and noise."""

from typing import Any

import numpy as np

from . import Call

_SHARPEN = np.array([[-1, -1, -1], [-1, 21, -1], [-1, -1, -1]], np.float32) / 13
_LEVELS = list(range(256))
_GAMMA = [255 * (level / 255) ** 0.7 for level in _LEVELS]


def _factor(b: Any) -> Any:
    return b.fn.random.uniform(range=[0.6, 1.4])


def _conversion(source: str, target: str) -> Call:
    def graph(b: Any, x: Any) -> Any:
        spaces = {"image_type": getattr(b.types, source), "output_type": getattr(b.types, target)}
        return b.fn.color_space_conversion(x, **spaces)

    return Call("crops", graph)


CALLS = {
    "color_twist": Call(
        "crops", lambda b, x: b.fn.color_twist(x, hue=20.0, saturation=_factor(b), contrast=1.2)
    ),
    "hsv": Call("crops", lambda b, x: b.fn.hsv(x, hue=20.0, value=_factor(b))),
    "hue": Call("crops", lambda b, x: b.fn.hue(x, hue=20.0)),
    "saturation": Call("crops", lambda b, x: b.fn.saturation(x, saturation=_factor(b))),
    "brightness": Call("crops", lambda b, x: b.fn.brightness(x, brightness=_factor(b))),
    "contrast": Call("crops", lambda b, x: b.fn.contrast(x, contrast=_factor(b))),
    "brightness_contrast of floats": Call(
        "floats", lambda b, x: b.fn.brightness_contrast(x, brightness=1.1, contrast=_factor(b))
    ),
    "color_space_conversion to GRAY": _conversion("RGB", "GRAY"),
    "color_space_conversion to BGR": _conversion("RGB", "BGR"),
    "color_space_conversion to YCbCr": _conversion("RGB", "YCbCr"),
    "equalize": Call("crops", lambda b, x: b.fn.equalize(x)),
    "lookup_table": Call(
        "crops", lambda b, x: b.fn.lookup_table(x, keys=_LEVELS, values=_GAMMA, dtype=b.types.UINT8)
    ),
    "lookup_table of classes": Call(
        "classes", lambda b, x: b.fn.lookup_table(x, keys=_LEVELS, values=_GAMMA)
    ),
    "gaussian_blur": Call(
        "crops",
        lambda b, x: b.fn.gaussian_blur(
            x, sigma=b.fn.random.uniform(range=[0.1, 2]), window_size=23
        ),
    ),
    "gaussian_blur of 3 by 3": Call("crops", lambda b, x: b.fn.gaussian_blur(x, window_size=3)),
    "laplacian": Call("crops", lambda b, x: b.fn.laplacian(x, dtype=b.types.FLOAT)),
    "filter": Call("crops", lambda b, x: b.fn.filter(x, _SHARPEN)),
    "noise.gaussian": Call("crops", lambda b, x: b.fn.noise.gaussian(x, stddev=10.0)),
    "noise.salt_and_pepper": Call("crops", lambda b, x: b.fn.noise.salt_and_pepper(x)),
    "noise.shot": Call("crops", lambda b, x: b.fn.noise.shot(x)),
    "jpeg_compression_distortion": Call("crops", lambda b, x: b.fn.jpeg_compression_distortion(x)),
}
