"""SSD300's training input, from a folder that holds images/ and instances.json in COCO's format."""

import itertools
import math
import os
from typing import Any

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
GRIDS, STRIDES = (38, 19, 10, 5, 3, 1), (8, 16, 32, 64, 100, 300)
SIDES = (21, 45, 99, 153, 207, 261, 315)
RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))


def anchors() -> list[float]:
    """The 8,732 default boxes as left, top, right and bottom, in shares of the image."""
    corners = []
    for level, (grid, stride) in enumerate(zip(GRIDS, STRIDES, strict=True)):
        side = SIDES[level]
        shapes = [(side, side), (math.sqrt(side * SIDES[level + 1]),) * 2]
        for root in map(math.sqrt, RATIOS[level]):
            shapes += [(side * root, side / root), (side / root, side * root)]
        for (width, height), row, column in itertools.product(shapes, range(grid), range(grid)):
            x, y = (column + 0.5) * stride, (row + 0.5) * stride
            corners += [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return [min(max(value / 300, 0.0), 1.0) for value in corners]


ANCHORS = anchors()


def graph(lib: Any, root: str) -> Any:
    """`lib` is batonpipe, or nvidia.dali."""
    fn, uniform = lib.fn, lib.fn.random.uniform
    jpegs, boxes, labels = fn.readers.coco(
        file_root=os.path.join(root, "images"),
        annotations_file=os.path.join(root, "instances.json"),
        ratio=True,
        ltrb=True,
        skip_empty=True,
        random_shuffle=True,
        name="Reader",
    )
    start, extent, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        aspect_ratio=[0.5, 2.0],
        thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling=[0.3, 1.0],
        bbox_layout="xyXY",
        allow_no_crop=True,
        num_attempts=50,
    )
    images = fn.resize(fn.decoders.image_slice(jpegs, start, extent), size=(300, 300))
    images = fn.color_twist(
        images,
        brightness=uniform(range=[0.875, 1.125]),
        contrast=uniform(range=[0.5, 1.5]),
        saturation=uniform(range=[0.5, 1.5]),
        hue=uniform(range=[-18, 18]),
    )
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=mirror)
    boxes = fn.bb_flip(boxes, ltrb=True, horizontal=mirror)
    boxes, labels = fn.box_encoder(boxes, labels, criteria=0.5, anchors=ANCHORS)
    return images, boxes, labels


def tiles(image: Any, boxes: Any, labels: Any) -> list[Any]:
    """Each anchor that has a label holds its object's centre and size."""
    pairs = zip(boxes[labels > 0].tolist(), labels[labels > 0].tolist(), strict=True)
    found = {(x - w / 2, y - h / 2, x + w / 2, y + h / 2, label) for (x, y, w, h), label in pairs}
    return [(image, f"{len(found)} objects on {(labels > 0).sum()} anchors", sorted(found))]


if __name__ == "__main__":
    from showing import show

    show(__doc__, graph, tiles, MEAN, STD)
