"""The operator that picks a connected object of a mask, and how it finds and remembers those."""

import bisect
import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np

from batonpipe_executor.api.data import Array, Random, Sample
from batonpipe_executor.api.operators import Floats, Ints, Unrecorded, Varying
from batonpipe_executor.locks import Lock

from ...frontend.operator import per_sample
from ...kernels.common.convert import contiguous

_MOST_BYTES, _ENTRY_BYTES = 64 << 20, 700


def find_objects(mask: Array, background: int) -> tuple[Array, Array]:
    """Return each object's label, and its box as a row of starts and a row of ends."""
    from ...kernels.boxes.blobs_cpu import join_runs

    if not mask.size:
        return np.empty(0, np.int64), np.empty((0, 2, mask.ndim), np.int32)
    # The kernel sees only runs of equal values, which NumPy finds in any type at full speed.
    shape, flat = list(mask.shape), mask.ravel()
    while len(shape) > 1 and shape[-1] == 1:  # A last axis of one channel would end every run.
        shape.pop()
    begins = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    begins[:: shape[-1]] = True
    edges = np.flatnonzero(begins)
    values = flat[edges[:-1]]
    labels = (values.view(np.int32) if mask.dtype == np.uint32 else values).astype(np.int64)
    runs = np.flatnonzero(labels != background)
    labels, boxes = labels[runs], np.empty((len(runs), 2, mask.ndim), np.int32)
    count = join_runs(
        edges[runs], edges[runs + 1], labels, np.array(shape), np.arange(len(runs)), boxes
    )
    labels, boxes = labels[:count], boxes[:count]
    boxes[:, :, len(shape) :] = [[0], [1]]
    if mask.itemsize == 8 and (labels != labels.astype(np.int32)).any():
        raise ValueError("the mask has a label that does not fit int32. Number them from 0.")
    return labels, boxes


class _ObjectCache:
    """A cache of the objects in masks. Pipelines share it, as an entry depends only on its key."""

    def __init__(self) -> None:
        self._objects: dict[Hashable, tuple[Array, Array]] = {}
        self._bytes, self._lock = 0, Lock()

    def find(self, mask: Array, background: int) -> tuple[Array, Array]:
        """Return what `find_objects` does, from the cache if possible. Do not change it."""
        from ...kernels.io.checksums import digests

        mask = contiguous(mask)
        # Digest the mask in two parts, because a single part would be digested under the GIL.
        start, half = mask.ctypes.data, mask.nbytes // 128 * 64
        parts = np.array([(start, half), (start + half, mask.nbytes - half)], np.int64)
        key = (*digests(parts), mask.shape, mask.dtype, background)
        if (found := self._objects.get(key)) is None:
            labels, boxes = find_objects(mask, background)
            found, size = (labels.copy(), boxes.copy()), labels.nbytes + boxes.nbytes + _ENTRY_BYTES
            with self._lock:
                if self._bytes + size > _MOST_BYTES:
                    self._objects, self._bytes = {}, 0
                if size <= _MOST_BYTES:
                    self._objects[key] = found
                    self._bytes += size
        return found


known = _ObjectCache()


def _count(arguments: Mapping[str, Any]) -> int:
    return 1 + (arguments.get("format") != "box") + bool(arguments.get("output_class"))


@per_sample(name="segmentation.random_object_bbox", devices=["cpu"], outputs=_count)
def random_object_bbox(
    mask: Sample,
    *,
    foreground_prob: Varying[float] = 1.0,
    background: Varying[int | None] = None,
    classes: Varying[Ints | None] = None,
    class_weights: Varying[Floats | None] = None,
    ignore_class: bool = False,
    threshold: Varying[Ints | None] = None,
    k_largest: int | None = None,
    format: Literal["anchor_shape", "start_end", "box"] = "anchor_shape",
    output_class: bool = False,
    cache_objects: Unrecorded[bool] = False,
    rng: Random,
) -> Any:
    """Pick a class of a mask of integers, then one of its objects, and give that object's box.

    An object is a set of pixels of one label that touch along an axis, not only diagonally. Boxes
    are int32 and have a value for every axis, channels included. Where no object qualifies, the
    box is the whole mask, and its class the background.

    Args:
        foreground_prob: The chance of looking for an object at all.
        background: The label of no object. It is 0, or the one below all `classes` if they hold 0.
        classes: The labels to pick from; by default all but the background.
        class_weights: Their relative chances. Without `classes`, these are for the labels from 0
            upwards, leaving out the background.
        ignore_class: Give all objects the same chance, whatever their class.
        threshold: The least extent of a box, for all axes or for each.
        k_largest: Of the boxes that pass `threshold`, pick among this many of the greatest volume.
        format: The outputs are the box's start and its shape ("anchor_shape"), its start and end
            ("start_end"), or start and end in one array ("box").
        output_class: Add the class as a last output.
        cache_objects: Remember each mask's objects by a digest of its bytes. Results are the same.
    """
    ndim = len(mask.shape)
    if mask.dtype.kind == "f" or not ndim:
        raise TypeError(
            f"the mask is {mask.dtype} of shape {mask.shape}, and must hold integers along at "
            "least one axis. Convert it with fn.cast."
        )
    if ignore_class and (output_class or classes is not None or class_weights is not None):
        raise ValueError("ignore_class excludes classes, class_weights and output_class.")
    if k_largest is not None and k_largest < 1:
        raise ValueError(f"k_largest must be at least 1, not {k_largest}.")
    if threshold is not None and len(threshold) not in (1, ndim):
        raise ValueError(
            f"threshold has {len(threshold)} values. Give one, or one for each of the {ndim} axes."
        )
    label, chances = _classes(background, classes, class_weights)
    box = np.array([(0,) * ndim, mask.shape], np.int32)
    if rng.uniform() < foreground_prob:
        labels, boxes = (known.find if cache_objects else find_objects)(mask.data, label)
        if threshold is not None:
            passes = (boxes[:, 1] - boxes[:, 0] >= threshold).all(axis=1)
            labels, boxes = labels[passes], boxes[passes]
        if not ignore_class:
            label = _pick_class(set(labels.tolist()), chances, label, rng)
            boxes = boxes[labels == label]
        if k_largest is not None and k_largest < len(boxes):
            volumes = (boxes[:, 1] - boxes[:, 0]).prod(axis=1, dtype=np.int64)
            boxes = boxes[np.argsort(-volumes, kind="stable")[:k_largest]]
        if len(boxes):
            box = boxes[int(rng.uniform() * len(boxes))].copy()
    if format == "anchor_shape":
        box[1] -= box[0]
    outputs = [box.ravel()] if format == "box" else [*box]
    return (*outputs, np.array(label, np.int32)) if output_class else (*outputs,)


def _classes(
    background: int | None, classes: Ints | None, weights: Floats | None
) -> tuple[int, list[tuple[int, float]] | None]:
    """Return the background, and the classes with their weights or None if any class will do."""
    if background is None:
        background = min(classes) - 1 if classes and 0 in classes else 0
    if classes is None:
        if weights is None:
            return background, None
        classes = tuple(n + (0 <= background <= n) for n in range(len(weights)))
    if background in classes:
        raise ValueError(f"{background} is among classes, and also the background. Change one.")
    weights = (1.0,) * len(classes) if weights is None else weights
    if len(weights) != len(classes) or not all(0 <= weight < math.inf for weight in weights):
        raise ValueError(
            f"class_weights is {list(weights)}, and must have a finite number that is not negative "
            f"for each of the {len(classes)} classes."
        )
    return background, list(zip(classes, weights, strict=True))


def _pick_class(
    present: set[int], chances: list[tuple[int, float]] | None, background: int, rng: Random
) -> int:
    if chances is None:
        chances = [(label, 1.0) for label in sorted(present)]
    chances = [(label, weight) for label, weight in chances if weight and label in present]
    if not chances:
        return background
    ends = list(itertools.accumulate(weight for _, weight in chances))
    return chances[bisect.bisect(ends, rng.uniform() * ends[-1], hi=len(ends) - 1)][0]
