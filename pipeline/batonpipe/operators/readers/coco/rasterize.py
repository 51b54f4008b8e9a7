"""Turns COCO's polygons and run lengths into pixels.

Both become *turns*: the positions where a mask begins or ends, counting pixels down each column.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

_FINE = 5  # COCO defines a polygon's pixels by tracing its outline on a grid this much finer.


def run_lengths(counts: Any) -> Array | None:
    """Return the runs in a list or in COCO's compressed string, or None if it is neither."""
    if isinstance(counts, str) and counts and counts.isascii():
        runs = _expand(np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48)
    elif isinstance(counts, list) and counts and set(map(type, counts)) <= {int, float}:
        runs = np.array(counts, float)
    else:
        return None
    if runs is None or not ((runs >= 0) & (runs < 2**32) & (runs == np.floor(runs))).all():
        return None
    return runs.astype(np.uint32)


def _expand(codes: Array) -> Array | None:
    """Decode runs whose codes each hold five bits, lowest first, and a sixth if more follow."""
    lasts = np.flatnonzero(codes < 32)
    lengths = np.diff(lasts, prepend=-1)
    if codes.min() < 0 or codes.max() > 63 or codes[-1] >= 32 or lengths.max() > 7:
        return None
    firsts = lasts + 1 - lengths
    shifts = 5 * (np.arange(len(codes)) - firsts.repeat(lengths))
    runs = np.add.reduceat((codes & 31) << shifts, firsts) - ((codes[lasts] >> 4) << 5 * lengths)
    for start in (1, 2):  # From the fourth on, each is a difference from the one two before.
        runs[start::2] = runs[start::2].cumsum()
    return runs


def polygon_turns(vertices: Array, height: int, width: int) -> Array:
    if len(vertices) < 3:
        return np.empty(0, np.int64)
    points = np.trunc(vertices.astype(float).clip(-1e8, 1e8) * _FINE + 0.5)
    ends = np.concatenate([points[1:], points[:1]])
    spans = np.abs(ends - points)
    is_flat = spans[:, 0] >= spans[:, 1]
    # An edge is traced along its longer axis, upwards.
    is_reversed = np.where(is_flat, points[:, 0] > ends[:, 0], points[:, 1] > ends[:, 1])[:, None]
    starts, ends = np.where(is_reversed, ends, points), np.where(is_reversed, points, ends)

    # The middle of column c lies between the fine positions 5c + 2 and 5c + 3.
    sides = np.ceil((np.sort([starts[:, 0], ends[:, 0]], axis=0) - 2) / _FINE)
    first, stop = sides.clip(0, width).astype(np.int64)
    counts = stop - first
    edges = np.arange(len(points)).repeat(counts)
    columns = np.arange(len(edges)) + (stop - counts.cumsum())[edges]
    (x, y), (dx, dy), left = starts[edges].T, (ends - starts)[edges].T, _FINE * columns + 2

    with np.errstate(all="ignore"):
        along_x = np.trunc(y + dy / dx * (left - x + (dy < 0)) + 0.5)
        slope = dx / dy
        steps = np.rint((left + 0.5 - x) / slope)
        along_y = y + steps - ((x + slope * steps + 0.5 >= left + 1) == (dx > 0))
    rows = np.ceil((np.where(is_flat[edges], along_x, along_y) - 2) / _FINE).clip(0, height)
    return np.sort(columns * height + rows.astype(np.int64))


def paint(masks: Iterable[tuple[int, Array]], height: int, width: int) -> Array:
    """Paint each mask's label into an HWC image, from its turns. The highest label is on top."""
    ordered = sorted(masks, key=lambda mask: mask[0])
    # Bytes stay in the cache while the columns are turned into rows.
    is_narrow = all(0 <= label < 256 for label, _ in ordered)
    columns = np.zeros(height * width, np.uint8 if is_narrow else np.int32)
    for label, turns in ordered:
        if len(turns) > 1:
            is_inside = (np.arange(len(turns) - 1) % 2 == 0).repeat(np.diff(turns))
            np.copyto(columns[turns[0] : turns[-1]], label, where=is_inside)
    return columns.reshape(width, height, 1).transpose(1, 0, 2).astype(np.int32, order="C")
