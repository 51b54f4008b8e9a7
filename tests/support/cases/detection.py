"""Calls of the operators on bounding boxes."""

import itertools

import numpy as np

from ..graphs import Feed
from . import RGB, add, varying


def random_boxes(count, seed, ndim=2):
    corners = np.random.default_rng(seed).random((count, 2, ndim), np.float32)
    return np.sort(corners, axis=1).reshape(count, 2 * ndim)


def ssd_anchors(sides=(38, 19, 10, 5, 3, 1)):
    """Anchors laid out as in SSD300, which has 8,732. Many tie for a small box."""
    rows = []
    for side, size, count in zip(
        sides, np.linspace(0.07, 0.87, 6), (4, 6, 6, 6, 4, 4), strict=True
    ):
        ratios = np.sqrt([1, 1, 2, 1 / 2, 3, 1 / 3])[:count]
        halves = np.stack([ratios, 1 / ratios], axis=1) * size / 2
        halves[1] *= 1.3
        for half, y, x in itertools.product(halves, range(side), range(side)):
            centre = (np.array([x, y]) + 0.5) / side
            rows.append([*(centre - half), *(centre + half)])
    return np.clip(rows, 0, 1).ravel().tolist()


BOXES = Feed([random_boxes(5, 0), random_boxes(0, 1), random_boxes(23, 2)])
LABELS = Feed([np.arange(1, 1 + len(each), dtype=np.int32) for each in BOXES.samples])
NO_BOXES = Feed([random_boxes(0, 0)] * 3)
NO_LABELS = Feed([np.zeros(0, np.int32)] * 3)
DENSE = Feed([random_boxes(2, seed).ravel() for seed in range(3)])
# Equal boxes, a box of no area, one that is inside out, and an overlap of exactly a half.
TIES = Feed(
    [
        np.array([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.5]], np.float32),
        np.array([[0.2, 0.2, 0.2, 0.2], [0.5, 0.1, 0.4, 0.5]], np.float32),
        np.array([[0, 0, 0.5, 0.25], [0.6, 0.6, 1.4, 0.7]], np.float32),
    ]
)
PAIRS = Feed([np.array([[3], [4]], np.int32)] * 3)
FEW = [0, 0, 0.5, 0.5, 0.5, 0.5, 1, 1, 0, 0, 1, 1, 0, 0, 0.5, 0.5]
SSD = ssd_anchors((7, 5, 4, 3, 2, 1))
FLAGS = varying(1, 1, 0, dtype=np.int32), varying(0, 1, 1, dtype=np.int32)

add(
    "bb_flip",
    [BOXES],
    {},
    {"ltrb": True, "vertical": 1},
    {"horizontal": FLAGS[0], "vertical": FLAGS[1]},
    tolerance=3e-8,
)
add("bb_flip", [DENSE], {"ltrb": True, "horizontal": FLAGS[0]})
add("bb_flip", [NO_BOXES])

add(
    "bbox_paste",
    [BOXES],
    {"ratio": 2.7},
    {"ratio": 3.0, "ltrb": True, "paste_x": 1.0, "paste_y": 2.0},
    {"ratio": varying(1, 2, 3.3), "paste_x": varying(0, 1, 0.3), "paste_y": varying(1, 0, 0.9)},
)
add("bbox_paste", [NO_BOXES], {"ratio": 2.0})

add("box_encoder", [BOXES, LABELS], {"anchors": SSD}, {"anchors": SSD, "criteria": 0.0})
add("box_encoder", [TIES, PAIRS], {"anchors": FEW}, {"anchors": FEW, "criteria": 1.0})
add("box_encoder", [NO_BOXES, NO_LABELS], {"anchors": FEW}, {"anchors": FEW, "offset": True})
add(
    "box_encoder",
    [BOXES, LABELS],
    {"anchors": SSD, "offset": True, "scale": 300.0, "means": [0.1, 0.2, 0.3, 0.4]}
    | {"stds": [0.1, 0.15, 0.2, 0.25]},
    tolerance=1e-7,
    gpu_tolerance=1e-5,
)

# With the default scaling, the only window is the whole image.
add("random_bbox_crop", [BOXES, LABELS], {}, {"output_bbox_indices": True, "bbox_layout": "yxYX"})
add("random_bbox_crop", [TIES._replace(samples=TIES.samples[:1] * 3), PAIRS], {"ltrb": False})
add("random_bbox_crop", [Feed([random_boxes(n, n, ndim=3) for n in (2, 0, 3)])])
add(
    "random_bbox_crop",
    [BOXES],
    {"scaling": [0.3, 1], "aspect_ratio": [0.5, 2], "thresholds": [0, 0.1], "num_attempts": 5},
    {"crop_shape": [20, 30], "input_shape": varying([40, 50], [20, 30], [90, 35], dtype=np.int32)},
    is_random=True,
    same_shapes=False,
)
add("ssd_random_crop", [RGB, NO_BOXES, NO_LABELS])
add(
    "ssd_random_crop",
    [RGB, Feed([np.array([[0, 0, 1, 1]] * 2, np.float32)] * 3), PAIRS],
    {"num_attempts": 5},
    is_random=True,
    same_shapes=False,
)
