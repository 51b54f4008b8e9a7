"""The operators that crop at random and keep the boxes in step, and how they choose windows."""

import inspect
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Random
from batonpipe_executor.api.operators import Floats, Ints, PerSample, Unrecorded
from batonpipe_executor.errors import SampleError

from ...frontend.operator import front_of, per_batch
from .boxes import check_labels, count_boxes, joined, parted

GIVE_UP_AFTER = 10_000_000
"""Without `total_num_attempts`, a search stops here, so that no sample can hang the run."""
_SLACK = 1e-6  # x + width may round to just over 1.
_log = logging.getLogger("batonpipe")


_RULES = np.dtype(
    [(name, "f8") for name in ("least", "most", "prune")]
    + [(name, "f8", 3) for name in ("lows", "highs")]
    + [(name, "i8") for name in ("attempts", "total", "may_skip")]
    + [(name, "?") for name in ("must_find", "by_union", "needs_all", "persists")],
    align=True,
)


class Rules(NamedTuple):
    """What a window must satisfy, under the names of `random_bbox_crop`'s arguments."""

    thresholds: Floats
    scaling: Floats
    aspect_ratio: Floats
    num_attempts: int
    total_num_attempts: int = -1
    allow_no_crop: bool = True
    threshold_type: str = "iou"
    all_boxes_above_threshold: bool = True
    bbox_prune_threshold: float | None = None
    persists: bool = False
    """If set, a round goes on after a window that reaches the threshold but keeps no box."""

    def check(self) -> None:
        scaling, ratios, prune = self.scaling, self.aspect_ratio, self.bbox_prune_threshold
        ranges = zip(ratios[::2], ratios[1::2], strict=False)
        demands = {
            "thresholds": (
                self.thresholds and all(0 <= each <= 1 for each in self.thresholds),
                "one or more numbers from 0 to 1",
            ),
            "scaling": (
                len(scaling) == 2 and 0 <= scaling[0] <= scaling[1] < np.inf,
                "a lowest and a highest number, from 0 up",
            ),
            "aspect_ratio": (
                len(ratios) in (2, 6) and all(0 < low <= high for low, high in ranges),
                "one or three pairs of a lowest and a highest number, above 0",
            ),
            "num_attempts": (0 < self.num_attempts < 2**31, "a positive int32"),
            "total_num_attempts": (
                0 < self.total_num_attempts < 2**31 or self.total_num_attempts == -1,
                "a positive int32, or -1 for no limit",
            ),
            "bbox_prune_threshold": (prune is None or 0 <= prune <= 1, "a number from 0 to 1"),
        }
        for name, (is_met, demand) in demands.items():
            if not is_met:
                raise ValueError(f"{name} must be {demand}, not {getattr(self, name)}.")

    def table(self) -> Array:
        ratios, prune = (self.aspect_ratio * 3)[:6], self.bbox_prune_threshold
        must_find = self.total_num_attempts < 0
        total = self.total_num_attempts
        if must_find:  # A search that may choose not to crop ends by itself.
            total = 2**62 if self.allow_no_crop else GIVE_UP_AFTER
        row = (
            *(*self.scaling, -1 if prune is None else prune, ratios[::2], ratios[1::2]),
            *(self.num_attempts, total, self.allow_no_crop),
            *(must_find, self.threshold_type == "iou", self.all_boxes_above_threshold),
            self.persists,
        )
        return np.array([row], _RULES)


class Crops:
    """The windows of one batch, as shares of the images, and the boxes that stay in them.

    `images` and `fixed` have a row of extents per sample. `fixed` is zeros for random extents.
    """

    def __init__(
        self, boxes: Batch, layout: str, rules: Rules, images: Array, fixed: Array, rng: Random
    ) -> None:
        from ...kernels.boxes import boxes_cpu

        rules.check()
        size, ndim = images.shape
        self._counts = count_boxes(boxes, 2 * ndim)
        self._starts = np.array([0, *itertools.accumulate(self._counts)], np.int64)
        self._has_extents = "W" in layout
        names = "xyz"[:ndim] + ("WHD" if self._has_extents else "XYZ")[:ndim]
        self._columns = [names.index(name) for name in layout]
        self._corners = self._read(joined(boxes).reshape(-1, 2 * ndim), layout)

        keys = (rng.uniform() * 2**53).astype(np.uint64)
        windows, endings = np.zeros((size + 1, 2 * ndim)), np.zeros(size, np.int64)
        kept = np.ones(len(self._corners), bool)
        demands = np.array(rules.thresholds), rules.table(), images, fixed
        boxes_cpu.search(self._corners, self._starts, keys, *demands, windows, kept, endings)
        self.unmet = endings >= boxes_cpu.BEST
        if rules.total_num_attempts < 0 and self.unmet.any():
            raise SampleError(int(self.unmet.argmax())) from ValueError(
                f"no window met the demands in {GIVE_UP_AFTER:,} attempts. Pass total_num_attempts "
                "or allow_no_crop=True, or relax thresholds, scaling and aspect_ratio."
            )
        is_whole = (endings == boxes_cpu.WHOLE) | (endings == boxes_cpu.NONE)
        windows = windows[:size]
        windows[is_whole] = [0] * ndim + [1] * ndim
        self.anchors, self.extents = windows[:, :ndim], windows[:, ndim:] - windows[:, :ndim]
        self._rows = np.flatnonzero(kept | is_whole.repeat(self._counts))
        self._kept = np.diff(self._rows.searchsorted(self._starts)).tolist()

    def _read(self, given: Array, layout: str) -> Array:
        ndim, corners = len(layout) // 2, np.empty(given.shape)
        with np.errstate(all="ignore"):
            corners[:, self._columns] = given
            if self._has_extents:
                corners[:, ndim:] += corners[:, :ndim]
        if not (is_inside := np.abs(corners - 0.5) <= 0.5 + _SLACK).all():
            row = int(is_inside.all(axis=1).argmin())
            sample = int(self._starts.searchsorted(row, "right")) - 1
            raise SampleError(sample) from ValueError(
                f'box {row - self._starts[sample]}, {given[row]} as "{layout}", reaches outside '
                "the image, which spans 0 to 1. Read the boxes with ratio=True, check ltrb and "
                "bbox_layout, and clamp those that overhang."
            )
        return corners

    def boxes(self) -> Batch:
        ndim = self.anchors.shape[1]
        anchors, extents = (a.repeat(self._kept, 0)[:, None] for a in (self.anchors, self.extents))
        corners = self._corners[self._rows].reshape(-1, 2, ndim)
        with np.errstate(all="ignore"):
            moved = np.fmin(np.fmax((corners - anchors) / extents, 0), 1)
        if self._has_extents:
            moved[:, 1] -= moved[:, 0]
        values = moved.reshape(-1, 2 * ndim).take(self._columns, axis=1).astype(np.float32)
        return parted(values, [(count, 2 * ndim) for count in self._kept])

    def labels(self, labels: Batch) -> Batch:
        shapes = labels.shapes
        if not shapes[0] or len({shape[1:] for shape in shapes}) > 1:
            raise ValueError(
                f"the labels have shapes {sorted(set(shapes))}. Give one label, or one row of "
                "the same length, for each box."
            )
        check_labels([shape[0] for shape in shapes], self._counts)
        values = joined(labels).reshape(len(self._corners), *shapes[0][1:])
        return parted(values[self._rows], [(count, *shapes[0][1:]) for count in self._kept])

    def indices(self) -> Batch:
        values = (self._rows - self._starts[:-1].repeat(self._kept)).astype(np.int32)
        return parted(values, [(count,) for count in self._kept])


def extents(name: str, given: Sequence[Sequence[int]], layout: str) -> Array:
    """Check the shapes, and return a row of width, height and any depth for each sample."""
    for index, shape in enumerate(given):
        if len(shape) != len(layout) or not 0 < min(shape) <= max(shape) < 2**31:
            raise SampleError(index) from ValueError(
                f'{name} is {list(shape)}. Give a positive extent for each of "{layout}", '
                "and no channels."
            )
    return np.array(given, float).take([layout.index(n) for n in "WHD"[: len(layout)]], axis=1)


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
        output_bbox_indices: Also give the index that each remaining box had in the input.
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
