"""Chooses a batch's crop windows, and moves its boxes into them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batonpipe_executor.data.batch import Array, Batch
from batonpipe_executor.data.rng import Random
from batonpipe_executor.errors import SampleError

from ..tensor.windows import Floats
from .boxes import check_labels, count_boxes, joined, parted

GIVE_UP_AFTER = 10_000_000
"""Attempts, where the user sets no limit. A hopeless sample would otherwise hang the run."""

_SLACK = 1e-6  # x + width may round to just over 1.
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
    """Whether a round goes on after a window that reaches the threshold but keeps no box."""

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
        from ..kernels import box_windows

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
        box_windows.search(self._corners, self._starts, keys, *demands, windows, kept, endings)
        self.unmet = endings >= box_windows.BEST
        if rules.total_num_attempts < 0 and self.unmet.any():
            raise SampleError(int(self.unmet.argmax())) from ValueError(
                f"no window met the demands in {GIVE_UP_AFTER:,} attempts. Pass total_num_attempts "
                "or allow_no_crop=True, or relax thresholds, scaling and aspect_ratio."
            )
        is_whole = (endings == box_windows.WHOLE) | (endings == box_windows.NONE)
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
    """A row per sample, in the order of width, height and depth."""
    for index, shape in enumerate(given):
        if len(shape) != len(layout) or not 0 < min(shape) <= max(shape) < 2**31:
            raise SampleError(index) from ValueError(
                f'{name} is {list(shape)}. Give a positive extent for each of "{layout}", '
                "and no channels."
            )
    return np.array(given, float).take([layout.index(n) for n in "WHD"[: len(layout)]], axis=1)
