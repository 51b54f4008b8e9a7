"""Calls on volumes, and of the operators that choose by a mask."""

import numpy as np

from ..graphs import Feed
from . import FLOAT, add, named, numbers, varying


def volumes(layout, dtype="f4", channels=2, extents=((9, 14, 37), (6, 21, 35), (12, 11, 40))):
    """Noise, in which a wrong tap shows."""
    rng, samples = np.random.default_rng(0), []
    for each in extents:
        sides = {"F": 2, "C": channels, **dict(zip("DHW", each, strict=True))}
        least = -255 if np.dtype(dtype).kind == "i" else 0
        samples.append(rng.uniform(least, 255, [sides[name] for name in layout]).astype(dtype))
    return Feed(samples, layout)


PLANAR, INTERLEAVED, LABELS = volumes("CDHW"), volumes("DHWC", channels=4), volumes("CDHW", "u1", 1)
SIZES = varying([9, 14, 37], [-18, 7, 50], [5, -33, -9])
REGION = {"roi_start": [1.5, 0.0, 4.0], "roi_end": [5.0, 9.5, 30.0]}
NEAREST = {"size": SIZES, "interp_type": named("INTERP_NN")}

for kind in ("CUBIC", "LANCZOS3", "GAUSSIAN"):
    add("resize", [PLANAR], {"size": SIZES, "interp_type": named(f"INTERP_{kind}")}, tolerance=0.03)
add("resize", [INTERLEAVED], {"size": (4, 20, 33), **REGION}, tolerance=0.01)
add("resize", [volumes("FDHWC", "i2", 5)], {"size": SIZES}, tolerance=0.05)
add("resize", [volumes("DHWC", "u2", 1)], {"resize_longer": 20, "dtype": FLOAT}, tolerance=0.01)
for source in (LABELS, INTERLEAVED, volumes("DHWC", "u2", 3)):
    add("resize", [source], NEAREST)

FLIPS = {"horizontal": varying(1, 1, 0, dtype="i4"), "depthwise": varying(0, 1, 1, dtype="i4")}
for source in (volumes("CDHW", channels=3), INTERLEAVED, volumes("DHWC", "u1", 3)):
    add("flip", [source], FLIPS)
WINDOW = {"crop": (8, 16, 36), "crop_pos_z": varying(0, 1, 0.4), "out_of_bounds_policy": "pad"}
add("crop", [PLANAR], WINDOW | {"fill_values": [1, 2]}, WINDOW | {"out_of_bounds_policy": "wrap"})
NORMALIZED = {"mean": [9, 99], "std": [2, 4], "mirror": FLIPS["horizontal"]}
add("crop_mirror_normalize", [PLANAR], WINDOW | NORMALIZED | {"output_layout": "CDHW"})
SLICE = {"start": varying([-1, 2], [0, 0], [7, 9], dtype="i4"), "shape": [8, 30]}
add("slice", [LABELS], SLICE | {"axis_names": "DW", "out_of_bounds_policy": "pad"})
UNNAMED = {"axes": [0, 2], "out_of_bounds_policy": "pad", "fill_values": [1, 2, 3, 4]}
add("slice", [INTERLEAVED._replace(layout="")], SLICE | UNNAMED)
add("gaussian_blur", [PLANAR], {"sigma": varying(0.5, 1, 1.5)}, tolerance=1e-4)

MASKS = Feed([(each > 240).astype("u1") * (1 + each % 3) for each in LABELS.samples], "CDHW")
LARGEST = {"k_largest": 1, "output_class": True}
add(
    "segmentation.random_object_bbox",
    [MASKS],
    LARGEST | {"classes": varying([1], [3], [9], dtype="i4"), "format": "start_end"},
    LARGEST | {"class_weights": [0, 1], "threshold": [1, 2, 1, 1], "format": "box"},
    {"foreground_prob": 0.0},
)
add("segmentation.random_object_bbox", [MASKS], {"cache_objects": True}, is_random=True)
add("segmentation.random_mask_pixel", [MASKS], {}, {"foreground": 1, "value": 2}, is_random=True)
ROI = {"roi_start": varying([1, 2], [0, 5], [3, 0], dtype="i4"), "crop_shape": [4, 6]}
add("roi_random_crop", [], ROI | {"roi_shape": [4, 6]})
add("roi_random_crop", [INTERLEAVED], ROI | {"roi_end": [5, 8]}, is_random=True)
add("random_crop_generator", [numbers("i8", [30, 40, 3], [9, 90, 3], [0, 4, 1])], is_random=True)

POLYGONS = Feed([np.array([[0, 0, 3], [1, 3, 7], [4, 7, 10]], "i4")] * 3)
VERTICES = Feed([np.arange(20, dtype="f4").reshape(10, 2)] * 3)
CHOSEN = numbers("i4", [4, 0], [], [1])
add("segmentation.select_masks", [CHOSEN, POLYGONS, VERTICES], {}, {"reindex_masks": True})
