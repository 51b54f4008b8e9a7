"""Turns a sample's boxes, in any of the graph's formats, into corners."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array
from batonpipe_executor.api.graph import Node

FORMATS = ("xyXY", "xyWH", "cxcyWH")
_MOST = 300


class Corners(NamedTuple):
    """A box's edges as fractions of the picture, and its label."""

    left: float
    top: float
    right: float
    bottom: float
    label: str = ""

    @property
    def is_visible(self) -> bool:
        xs, ys = sorted((self.left, self.right)), sorted((self.top, self.bottom))
        return xs[0] <= 1 and ys[0] <= 1 and xs[1] >= 0 and ys[1] >= 0


class Format(NamedTuple):
    """`order` is one of `FORMATS` or a `bbox_layout`. What the graph does not tell is None."""

    order: str | None = None
    is_relative: bool | None = None
    encoder: Node | None = None

    def settled(self, arrays: Sequence[Array]) -> "Format":
        """Return the format with what is unknown guessed from these samples."""
        rows = np.concatenate([self._rows(array) for array in arrays])
        rows = rows[np.isfinite(rows).all(axis=1)]
        order = self.order or ("xyXY" if (rows[:, 2:] >= rows[:, :2]).all() else "xyWH")
        is_small = bool(np.abs(rows).max(initial=0) <= 2)
        is_relative = is_small if self.is_relative is None else self.is_relative
        return Format(order, is_relative, self.encoder)

    def _rows(self, array: Array) -> Array:
        rows = np.asarray(array, np.float64).reshape(-1, 4)
        if self.encoder is None or not argument(self.encoder, "offset"):
            return rows
        anchors, means, stds = (
            np.reshape(argument(self.encoder, name), (-1, 4))
            for name in ("anchors", "means", "stds")
        )
        sizes, rows = anchors[:, 2:] - anchors[:, :2], rows * stds + means
        centres = (anchors[:, :2] + anchors[:, 2:]) / 2 + rows[:, :2] * sizes
        return np.hstack([centres, np.exp(rows[:, 2:]) * sizes])

    def corners(
        self, array: Array, labels: Array | None, width: int, height: int
    ) -> list[tuple[Corners, Any]]:
        """Return each box with its label or None, leaving out padding and unmatched anchors."""
        rows, order = self._rows(array), self.order or ""
        is_real = (rows != rows[:, :1]).any(axis=1) | (rows[:, 0] > 0)
        if self.encoder is not None:
            is_real = _matched(self.encoder, array) if labels is None else labels > 0
        if order == "cxcyWH":
            rows = np.hstack([rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2])
        else:
            rows = rows[:, [order.index(name) for name in ("xyWH" if "W" in order else "xyXY")]]
            rows[:, 2:] += rows[:, :2] * ("W" in order)
        rows = rows if self.is_relative else rows / ([width, height] * 2)
        (kept,) = np.nonzero(is_real & np.isfinite(rows).all(axis=1))
        found: list[tuple[Corners, Any]] = []
        for index in kept.tolist():
            box = Corners(*rows[index].tolist())
            label = None if labels is None else labels[index].item()
            # Many anchors hold the same object, each with its own rounding.
            if self.encoder is None or not any(_is_same(box, label, *other) for other in found):
                found.append((box, label))
            if len(found) == _MOST:
                break
        return found


def _is_same(box: Corners, label: Any, other: Corners, its_label: Any) -> bool:
    return label == its_label and all(
        abs(a - b) < 1e-4 for a, b in zip(box[:4], other[:4], strict=True)
    )


def _matched(encoder: Node, array: Array) -> Array:
    """Find the matched anchors without labels. An unmatched one holds zeros, or itself."""
    rows = np.reshape(array, (-1, 4))
    if argument(encoder, "offset"):
        return rows.any(axis=1)
    starts, ends = np.hsplit(np.reshape(argument(encoder, "anchors"), (-1, 4)), 2)
    return ~np.isclose(rows, np.hstack([(starts + ends) / 2, ends - starts]), atol=1e-6).all(axis=1)


def argument(node: Node, name: str) -> Any:
    """Return an argument as given or by default, or None if it varies or does not exist."""
    if name in node.varying or name not in node.operator.arguments:
        return None
    return node.constants.get(name, node.operator.arguments[name].default)
