"""Matches boxes and anchors on the host as `boxes.cu` does, and searches for crop windows."""

import math
from typing import Any

import numpy as np

from ..common.jit import inner_jit, jit
from ..common.simd import same_bits

_ZERO, _HALF = np.float32(0), np.float32(0.5)
_CLAIMED = np.float32(2)  # This is more than any overlap.
FOUND, WHOLE, BEST, NONE = range(4)
"""A search ends as asked, by choosing not to crop, with a lesser window, or with none."""

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_11, _27, _30, _31 = np.array([11, 27, 30, 31], "u8")


@inner_jit
def _claim(box: Any, number: int, corners: Any, overlaps: Any, best: Any, owners: Any) -> None:
    """Give the box its best anchor, and each that it overlaps no less than the boxes before."""
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    area, count = (right - left) * (bottom - top), len(best)
    # Maxima of integers vectorise, and floats from zero up are in the order of their bits.
    most = np.int32(0)
    for a in range(count):
        x0, y0, x1, y1 = corners[0, a], corners[1, a], corners[2, a], corners[3, a]
        width = (right if right < x1 else x1) - (left if left > x0 else x0)
        height = (bottom if bottom < y1 else y1) - (top if top > y0 else y0)
        shared = (width if width > 0 else _ZERO) * (height if height > 0 else _ZERO)
        overlap = shared / (area + corners[4, a] - shared)
        overlaps[a] = overlap = overlap if overlap > 0 else _ZERO
        most = max(most, same_bits(overlap))
    chosen = np.int32(0)
    for a in range(count):
        overlap, before, owner = overlaps[a], best[a], owners[a]
        owners[a] = np.int32(number) if overlap >= before else owner
        best[a] = overlap if overlap >= before else before
        chosen = max(chosen, np.int32(a) if same_bits(overlap) == most else np.int32(0))
    best[chosen], owners[chosen] = _CLAIMED, number


@jit
def encode(
    boxes: Any,
    labels: Any,
    counts: Any,
    corners: Any,
    centred: Any,
    settings: Any,
    scratch: Any,
    out_boxes: Any,
    out_labels: Any,
) -> None:
    criteria, offset, scale = settings[0], settings[1] != 0, settings[2]
    overlaps, best, first = scratch[0], scratch[1], 0
    for sample in range(len(counts)):
        target, owners = out_boxes[sample], out_labels[sample]
        for a in range(len(best)):
            best[a], owners[a] = 0, 0
        for box in range(first, first + counts[sample]):
            _claim(boxes[4 * box :], box, corners, overlaps, best, owners)
        first += counts[sample]
        for at in range(len(target)):
            own = centred[at]
            target[at] = _ZERO if offset else own
        for a in range(len(best)):
            if best[a] <= criteria:
                owners[a] = 0
                continue
            box = owners[a]
            owners[a] = labels[box]
            for axis in range(2):
                low, high, at = boxes[4 * box + axis], boxes[4 * box + axis + 2], 4 * a + axis
                centre, size = (low + high) * _HALF, high - low
                if offset:
                    unit = centred[at + 2] * scale
                    centre = (centre * scale - centred[at] * scale) / unit
                    size = np.float32(math.log(np.float64(size * scale / unit)))
                    centre = (centre - settings[3 + axis]) / settings[7 + axis]
                    size = (size - settings[5 + axis]) / settings[9 + axis]
                target[at], target[at + 2] = centre, size


# The kernels below search for a crop window. Boxes and windows are a start for each
# axis and then an end for each, as shares of the image. Checkpoints depend on the order in which
# random numbers are drawn here.


@inner_jit
def _uniform(keys: Any, sample: int) -> Any:
    """Draw a uniform number by SplitMix64, with the sample's key as its state."""
    keys[sample] = word = keys[sample] + _STEP
    word = (word ^ (word >> _30)) * _FIRST
    word = (word ^ (word >> _27)) * _SECOND
    return np.int64((word ^ (word >> _31)) >> _11) * 2.0**-53


@inner_jit
def _propose(keys: Any, sample: int, rules: Any, image: Any, fixed: Any, window: Any) -> bool:
    """Draw a window, and say whether its aspect ratios are allowed."""
    ndim = len(image)
    if fixed[0]:
        for d in range(ndim):
            room = image[d] - fixed[d]
            start = min(room, 0.0) + np.floor(_uniform(keys, sample) * (abs(room) + 1))
            window[d], window[ndim + d] = start / image[d], (start + fixed[d]) / image[d]
        return True
    longest = now = 0.0
    for d in range(ndim):  # Until the window is placed, its starts hold its extents in pixels.
        window[d] = (rules.least + _uniform(keys, sample) * (rules.most - rules.least)) * image[d]
        longest = max(longest, window[d])
    settled = 0  # A ratio that has only one value is set, as no draw would hit it.
    for a in range(ndim):
        for b in range(a + 1, ndim):
            ratio = rules.lows[a + b - 1]
            if ratio == rules.highs[a + b - 1]:
                if settled >> a & 1:
                    window[b] = window[a] / ratio
                else:
                    window[a] = window[b] * ratio
                settled |= 1 << a | 1 << b
    for a in range(ndim):
        now = max(now, window[a])
        for b in range(a + 1, ndim):
            low, high = rules.lows[a + b - 1], rules.highs[a + b - 1]
            if not low * (1 - 1e-6) <= window[a] / window[b] <= high * (1 + 1e-6):
                return False
    for d in range(ndim):
        extent = window[d] * (longest / now) / image[d]
        window[d] = _uniform(keys, sample) * (1 - extent)
        window[ndim + d] = window[d] + extent
    return True


@inner_jit
def _judge(boxes: Any, window: Any, rules: Any, kept: Any, floor: float) -> tuple[float, bool]:
    """Return the window's score and whether it keeps a box. Fill `kept` unless below `floor`."""
    ndim, lowest, highest, keeps_any = len(window) // 2, 1.0, 0.0, False
    for box in range(len(boxes)):
        shared = area = whole = 1.0
        is_inside = True
        for d in range(ndim):
            low, high, start, end = boxes[box, d], boxes[box, ndim + d], window[d], window[ndim + d]
            shared *= max(0.0, min(high, end) - max(low, start))
            area *= high - low
            whole *= end - start
            is_inside &= start <= (low + high) / 2 < end
        share = shared / area if shared > 0 else 0.0
        score = shared / (area + whole - shared) if rules.by_union and shared > 0 else share
        lowest, highest = min(lowest, score), max(highest, score)
        if rules.needs_all and lowest < floor:
            break
        kept[box] = is_inside if rules.prune < 0 else shared > 0 and share >= rules.prune
        keeps_any |= kept[box]
    return lowest if rules.needs_all else highest, keeps_any


@jit
def search(
    boxes: Any,
    starts: Any,
    keys: Any,
    thresholds: Any,
    all_rules: Any,
    images: Any,
    fixed: Any,
    windows: Any,
    kept: Any,
    endings: Any,
) -> None:
    """Fill `windows`, `kept` and `endings`. The last row of `windows` is scratch."""
    rules, trial = all_rules[0], windows[len(keys)]
    for sample in range(len(keys)):
        own, flags = boxes[starts[sample] : starts[sample + 1]], kept[starts[sample] :]
        ending, best, attempts = NONE, -1.0, 0
        while ending >= BEST and attempts < rules.total:
            choice = int(_uniform(keys, sample) * (len(thresholds) + rules.may_skip))
            if choice == len(thresholds):
                ending = WHOLE
                break
            attempts += rules.attempts
            floor = thresholds[choice] if rules.must_find else 0.0  # A lesser one is of no use.
            for _ in range(rules.attempts):
                if not _propose(keys, sample, rules, images[sample], fixed[sample], trial):
                    continue
                score, keeps_any = _judge(own, trial, rules, flags, floor)
                is_enough = score >= thresholds[choice]
                if is_enough or score > best:
                    ending, best = BEST, score
                    for d in range(len(trial)):
                        windows[sample, d] = trial[d]
                if is_enough and (keeps_any or not len(own)):
                    ending = FOUND
                if ending == FOUND or (is_enough and not rules.persists):
                    break
        endings[sample] = ending
        if ending == BEST:
            _judge(own, windows[sample], rules, flags, 0.0)
        if ending >= BEST and rules.must_find:
            return
