"""The operators that crop at random, and keep the boxes in step."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from batonpipe_executor.data.batch import Batch
from batonpipe_executor.data.rng import Random
from batonpipe_executor.errors import SampleError
from batonpipe_executor.graph.arguments import PerSample, Unrecorded

from ..operators import front_of, per_batch
from ..tensor.windows import Floats, Ints
from .windows import Crops, Rules, extents

_log = logging.getLogger("batonpipe")


def _count(arguments: Mapping[str, Any]) -> int:
    return 3 + sum(bool(arguments.get(name)) for name in ("_labelled", "output_bbox_indices"))


@per_batch(
    name="random_bbox_crop",
    devices=["cpu"],
    independent=True,
    outputs=_count,
    exclusive=["crop_shape | scaling aspect_ratio", "ltrb | bbox_layout"],
)
def _random_bbox_crop(
    boxes: Batch,
    labels: Batch | None = None,
    *,
    thresholds: Floats = (0.0,),
    threshold_type: Literal["iou", "overlap"] = "iou",
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    scaling: Floats = (1.0, 1.0),
    aspect_ratio: Floats = (1.0, 1.0),
    crop_shape: PerSample[Ints] | None = None,
    input_shape: PerSample[Ints] | None = None,
    shape_layout: str = "",
    bbox_layout: str = "",
    ltrb: bool = True,
    num_attempts: int = 1,
    total_num_attempts: int = -1,
    bbox_prune_threshold: float | None = None,
    output_bbox_indices: bool = False,
    quiet: Unrecorded[bool] = False,
    _labelled: bool = False,
    rng: Random,
) -> tuple[Batch, ...]:
    """Choose a random window that overlaps the boxes enough, and move the boxes into it.

    The boxes are float32 rows of 4 numbers, or 6 in a volume, as shares of the image's size. The
    outputs are the window's anchor [x, y] and shape [width, height], for `slice` or
    `decoders.image_slice`; the boxes that stay, clipped and as shares of the window; their labels,
    if given; and their indices, if asked for.

    Each round picks one of `thresholds` and tries up to `num_attempts` windows. The first that
    reaches the threshold is taken if it keeps a box, or if the sample has none.

    Args:
        thresholds: The least overlaps, from 0 to 1, that a round picks from.
        threshold_type: The area that box and window share counts over their union ("iou"), or
            over the box ("overlap").
        all_boxes_above_threshold: Every box must reach the threshold, and not only one.
        allow_no_crop: A round may also pick the whole image. It never does with `crop_shape`.
        scaling: The range of each of the window's extents, as a share of the image's.
        aspect_ratio: The range of width over height. In a volume it also bounds width over depth
            and height over depth, unless two more ranges follow. It counts pixels if
            `input_shape` is given, and else shares. A range of one value keeps the longer
            extent and sets the other, which can then exceed the image's.
        crop_shape: A fixed size in pixels, which needs `input_shape`. Anchor and shape are then
            in pixels too.
        input_shape: The image's size in pixels.
        shape_layout: The order of these two shapes, by default "WH" or "WHD".
        bbox_layout: A box's numbers: x, y, z for its start, and X, Y, Z for its end or W, H, D
            for its size. By default "xyXY" or "xyzXYZ".
        ltrb: An older way to choose between "xyXY" and, if False, "xyWH".
        num_attempts: The windows that one round tries.
        total_num_attempts: After the round that reaches this many, the best window is taken, or
            the whole image if none had a valid aspect ratio. Without it, a search raises after
            ten million attempts.
        bbox_prune_threshold: A box stays if this share of its area, and more than none, is in
            the window. By default it stays if its centre is.
        output_bbox_indices: Also give the place that each remaining box had in the input.
        quiet: Log no warning when `total_num_attempts` runs out.
    """
    widest = max(boxes.shapes, key=lambda shape: shape[-1:])
    ndim = len(bbox_layout) // 2 or (3 if widest[1:] == (6,) else 2)
    _check_rows(boxes, 2 * ndim)
    layouts = ["xyz"[:ndim] + others[:ndim] for others in ("XYZ", "WHD")]
    bbox_layout = bbox_layout or layouts[not ltrb]
    if ndim < 2 or sorted(bbox_layout) not in map(sorted, layouts):
        raise ValueError(
            f'bbox_layout is "{bbox_layout}". Give "xyXY", "xyWH", "xyzXYZ" or "xyzWHD", '
            "in any order."
        )
    shape_layout = shape_layout or "WHD"[:ndim]
    if sorted(shape_layout) != sorted("WHD"[:ndim]):
        raise ValueError(f'shape_layout is "{shape_layout}". Give "{"WHD"[:ndim]}" in any order.')
    images, fixed = np.ones((len(boxes), ndim)), np.zeros((len(boxes), ndim))
    if input_shape is not None:
        images = extents("input_shape", input_shape, shape_layout)
    if crop_shape is not None:
        if input_shape is None:
            raise ValueError("crop_shape counts pixels. Pass the image's size as input_shape.")
        fixed = extents("crop_shape", crop_shape, shape_layout)
    rules = Rules(
        thresholds,
        scaling,
        aspect_ratio,
        num_attempts,
        total_num_attempts,
        allow_no_crop and crop_shape is None,
        threshold_type,
        all_boxes_above_threshold,
        bbox_prune_threshold,
    )
    crops = Crops(boxes, bbox_layout, rules, images, fixed, rng)
    if not quiet and crops.unmet.any():
        _log.warning(
            "random_bbox_crop found no valid window for %d of %d samples in %d attempts, and "
            "takes the best. Pass quiet=True if that is expected.",
            *(crops.unmet.sum(), len(boxes), total_num_attempts),
        )
    window = crops.anchors, crops.extents
    if crop_shape is not None:
        window = np.rint(crops.anchors * images), fixed
    return (
        *(Batch(part.astype(np.float32)) for part in window),
        crops.boxes(),
        *([] if labels is None else [crops.labels(labels)]),
        *([crops.indices()] if output_bbox_indices else []),
    )


@front_of(_random_bbox_crop)
def random_bbox_crop(*inputs: Any, **arguments: Any) -> Any:
    # An operator's number of outputs can follow its arguments, but not its inputs.
    return _random_bbox_crop(*inputs, **arguments, _labelled=len(inputs) > 1)


random_bbox_crop.__doc__ = _random_bbox_crop.__doc__
vars(random_bbox_crop)["__signature__"] = inspect.Signature(
    [p for p in _random_bbox_crop.__signature__.parameters.values() if p.name != "_labelled"]
)


@per_batch(devices=["cpu"], independent=True)
def ssd_random_crop(
    images: Batch, boxes: Batch, labels: Batch, *, num_attempts: int = 1, rng: Random
) -> tuple[Batch, Batch, Batch]:
    """Crop HWC images, their relative [left, top, right, bottom] boxes and labels, as SSD does.

    This is `random_bbox_crop` and `slice` with thresholds of 0, 0.1, 0.3, 0.5, 0.7 and 0.9, a
    scaling from 0.3 to 1 and aspect ratios from 0.5 to 2. An image without boxes stays whole.

    Args:
        num_attempts: The windows that are tried before another threshold is picked.
    """
    if len(images.shapes[0]) != 3 or images.layout not in ("", "HWC"):
        raise ValueError(
            f'the images have shape {images.shapes[0]} and layout "{images.layout}". '
            'Give decoded "HWC" images.'
        )
    _check_rows(boxes, 4)
    thresholds = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    rules = Rules(thresholds, (0.3, 1.0), (0.5, 2.0), num_attempts, persists=True)
    rows = (len(images), 2)
    crops = Crops(boxes, "xyXY", rules, np.ones(rows), np.zeros(rows), rng)
    sizes = np.array(images.shapes)[:, 1::-1]
    edges = np.hstack([crops.anchors * sizes, (crops.anchors + crops.extents) * sizes]) + 0.5
    samples = zip(images.arrays, boxes.shapes, edges.astype(int).tolist(), strict=True)
    cropped = [
        image[top:bottom, left:right] if count else image
        for image, (count, *_), (left, top, right, bottom) in samples
    ]
    flat = Batch([each.reshape(-1) for each in labels.arrays])
    return images.with_data(cropped), crops.boxes(), crops.labels(flat)


def _check_rows(boxes: Batch, width: int) -> None:
    for index, shape in enumerate(boxes.shapes):
        if shape[1:] != (width,) and shape[:1] != (0,):
            raise SampleError(index) from ValueError(
                f"the boxes have shape {shape}. Give a row of {width} numbers for each box."
            )
