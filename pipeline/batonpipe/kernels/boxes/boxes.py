"""Lazy boxes: mirrored on the device, and matched to anchors on either device."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Kernel, LazyArray, Renderer

from ..common import launch
from ..common.convert import contiguous

FLIP_JOB = np.dtype([(name, "i8") for name in ("source", "target", "count", "x", "y", "ltrb")])
_ENCODE_FIELDS = "boxes", "labels", "count", "anchors", "bids", "out_boxes", "out_labels"
ENCODE_JOB = np.dtype([(name, "i8") for name in _ENCODE_FIELDS])
LANES = 64
"""On the device, this many threads share the search for one box's best anchor."""

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


def _kernel(name: str) -> Kernel:
    return launch.kernel("boxes/boxes.cu", name, _FLOAT32, _FLOAT32)


@dataclass(slots=True, eq=False)
class Flipped(LazyArray):
    """One sample's boxes on the device. `flags` are the last three fields of its job."""

    source: Array
    flags: tuple[bool, bool, bool]

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        gpu = renderer.gpu
        assert gpu is not None
        sources, address = [contiguous(item.source, gpu.xp) for item in items], gpu.device.address
        rows = [
            (address(source), address(target), source.size // 4, *item.flags)
            for item, source, target in zip(items, sources, into, strict=True)
        ]
        jobs = np.array(rows, FLIP_JOB)
        launch.launch(gpu, _kernel("flip_boxes"), int(jobs["count"].max()), jobs)


@dataclass(slots=True, eq=False)
class Encoding:
    """A batch's boxes and labels: flat arrays on the host, and lists of samples on the device."""

    boxes: Any
    labels: Any
    counts: list[int]
    corners: Array
    centred: Array
    settings: Array
    """This holds the criteria, the offset, the scale, four means and four stds."""


@dataclass(slots=True, eq=False)
class EncodedBoxes(LazyArray):
    """A whole batch. Rendering it also gives the labels, which wait in `labels`."""

    encoding: Encoding
    labels: Array | None = None

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        for item, target in zip(items, into, strict=True):
            labels = renderer.space.empty([item.shape[:2]], _INT32).arrays()[0]
            encode = _encode_on_device if renderer.gpu else _encode_on_host
            encode(item.encoding, target, labels, renderer)
            item.labels = labels


@dataclass(slots=True, eq=False)
class EncodedLabels(LazyArray):
    boxes: EncodedBoxes

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        renderer.compute([item.boxes for item in items if item.boxes.labels is None])
        for item, target in zip(items, into, strict=True):
            target[...] = item.boxes.labels


def _encode_on_host(job: Encoding, boxes: Array, labels: Array, _: Renderer) -> None:
    from .boxes_cpu import encode

    counts, floats = np.array(job.counts, np.int64), np.empty((2, len(job.centred)), np.float32)
    anchors = job.corners, job.centred.reshape(-1)
    flat = boxes.reshape(len(counts), -1)
    encode(job.boxes, job.labels, counts, *anchors, job.settings, floats, flat, labels)


def _encode_on_device(job: Encoding, boxes: Array, labels: Array, renderer: Renderer) -> None:
    gpu = renderer.gpu
    assert gpu is not None
    address, anchors, most = gpu.device.address, len(job.centred), max(job.counts)
    sources = [[contiguous(a, gpu.xp) for a in arrays] for arrays in (job.boxes, job.labels)]
    bid_bytes = 8 * LANES
    bids = gpu.empty([(max(1, sum(job.counts)), bid_bytes)], np.dtype(np.uint8)).flat
    jobs, samples = np.zeros(len(job.counts), ENCODE_JOB), np.arange(len(job.counts))
    jobs["boxes"], jobs["labels"] = (list(map(address, arrays)) for arrays in sources)
    jobs["count"], jobs["anchors"] = job.counts, anchors
    firsts = np.array([0, *itertools.accumulate(job.counts[:-1])])
    jobs["bids"] = address(bids) + bid_bytes * firsts
    jobs["out_boxes"] = address(boxes) + 16 * anchors * samples
    jobs["out_labels"] = address(labels) + 4 * anchors * samples
    # Each launch needs all results of the one before, and blocks cannot wait for one another.
    launch.launch(gpu, _kernel("bid_for_anchors"), most * LANES, jobs, job.corners)
    launch.launch(gpu, _kernel("settle_bids"), most, jobs)
    launch.launch(gpu, _kernel("encode_boxes"), anchors, jobs, job.corners, job.settings)
