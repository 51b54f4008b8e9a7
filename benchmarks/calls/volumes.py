"""The operators on volumes and their masks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import BATCH_SIZE, Call

SIDES, PATCH = (56, 60, 56), [64, 64, 64]


def _sample(kind: str) -> Any:
    if kind == "mask":
        z, y, x = np.indices((140, 170, 140), sparse=True)
        balls = (z % 70 - 35) ** 2 + (y % 85 - 40) ** 2 + (x - 50) ** 2 < 20**2
        return (balls * (1 + y // 85)).astype(np.uint8)[None]
    scan = np.random.default_rng(0).random((4, *SIDES), np.float32)
    return np.ascontiguousarray(np.moveaxis(scan, 0, -1)) if kind == "DHWC" else scan


@functools.cache
def _batch(kind: str) -> Any:
    return np.stack([_sample(kind)] * BATCH_SIZE)


def on(kind: str, graph: Callable[[Any, Any], Any]) -> Call:
    """A call on a scan of this layout, or on a "mask"."""

    def fed(lib: Any) -> Any:
        batch, layout = _batch(kind), "CDHW" if kind == "mask" else kind
        return graph(lib, lib.fn.external_source(lambda _: batch, layout=layout, no_copy=True))

    return Call("", fed)


def _selected(lib: Any, points: Any) -> Any:
    polygons = np.array([[0, 0, 1], [1, 0, 1], [2, 0, 1]], np.int32)
    return lib.fn.segmentation.select_masks(np.array([2, 0], np.int32), polygons, points)


_GEOMETRY: dict[str, Callable[[Any, Any], Any]] = {
    "resize": lambda b, x: b.fn.resize(x, size=PATCH, interp_type=b.types.INTERP_CUBIC),
    "nearest": lambda b, x: b.fn.resize(x, size=PATCH, interp_type=b.types.INTERP_NN),
    "crop": lambda b, x: b.fn.crop(x, crop=[48, 64, 48], out_of_bounds_policy="pad"),
    "flip": lambda b, x: b.fn.flip(x, horizontal=b.fn.random.coin_flip(), depthwise=1),
    "blur": lambda b, x: b.fn.gaussian_blur(x, sigma=1.0),
    "normalize": lambda b, x: b.fn.crop_mirror_normalize(
        x, crop=[48] * 3, mean=[1.0, 2, 3, 4], mirror=b.fn.random.coin_flip(), output_layout="CDHW"
    ),
}
_REGION = {"roi_start": [20, 30], "roi_end": [90, 200], "crop_shape": [128, 128]}

CALLS = {
    f"volume {name} {layout}": on(layout, graph)
    for name, graph in _GEOMETRY.items()
    for layout in ("CDHW", "DHWC")
} | {
    "volume normal": on("CDHW", lambda b, x: b.fn.random.normal(x)),
    "random_object_bbox": on("mask", lambda b, x: b.fn.segmentation.random_object_bbox(x)),
    "random_object_bbox cached": on(
        "mask", lambda b, x: b.fn.segmentation.random_object_bbox(x, cache_objects=True)
    ),
    "random_mask_pixel": on(
        "mask", lambda b, x: b.fn.segmentation.random_mask_pixel(x, foreground=1)
    ),
    "roi_random_crop": Call("crops", lambda b, x: b.fn.roi_random_crop(x, **_REGION)),
    "random_crop_generator": Call("photos", lambda b, x: b.fn.random_crop_generator(x.shape())),
    "select_masks": Call("points", _selected),
}
