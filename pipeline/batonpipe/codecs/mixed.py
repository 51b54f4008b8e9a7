"""Renders encoded images on the device: by the card where it can, or else on host threads."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array
from batonpipe_executor.device.streams import DeviceSpace
from batonpipe_executor.lazy import RenderError

from ..kernels.gather import Arrangement, gather_on_device
from ..types import BGR, RGB
from .card import CPU, NAMES, Card, Jpegs, window_array
from .encoded import Encoded, decode_on_host


def decode_on_device(items: Sequence[Encoded], into: Sequence[Array], space: DeviceSpace) -> None:
    decoders, pixels = np.full(len(items), CPU), list[Any]([None] * len(items))
    groups: dict[object, list[int]] = {}  # After a conditional, they can come from two operators.
    for index, item in enumerate(items):
        if _suits_the_card(item):
            groups.setdefault((item.request.space, item.request.hardware_share), []).append(index)
    for chosen in groups.values():
        placed = space.gpu.attached(Card).decode(space, *_as_jpegs([items[i] for i in chosen]))
        decoders[chosen] = placed.decoders
        for number, index in enumerate(chosen):
            if decoders[index] != CPU:
                pixels[index] = window_array(space, placed, number, *items[index].shape[:2])
    if rest := np.flatnonzero(decoders == CPU).tolist():
        pinned = space.empty_pinned([items[index].shape for index in rest], items[0].dtype)
        tasks = [partial(_try, items[i], a) for i, a in zip(rest, pinned.arrays(), strict=True)]
        if errors := list(filter(None, space.parallel(tasks))):
            errors[0].others = errors[1:]
            raise errors[0]
        for index, array in zip(rest, space.upload(pinned).arrays(), strict=True):
            pixels[index] = array
    copy_windows(pixels, into, space)
    for item, name in zip(items, NAMES[decoders], strict=True):
        if item.origin is not None:
            item.origin.record.note_rows("decoder", [(item.origin.row, name)])


def copy_windows(windows: Sequence[Array], into: Sequence[Array], space: DeviceSpace) -> None:
    """In one launch."""
    pairs = zip(windows, into, strict=True)
    gather_on_device([(w, Arrangement.identity(w.shape), t) for w, t in pairs], space)


def _suits_the_card(item: Encoded) -> bool:
    request, header = item.request, item.request.header
    is_regular = header.is_progressive or (header.scan_end and not header.is_suspect)
    is_plain = header.is_plain_jpeg and is_regular and not header.fault and header.reduction == 1
    as_stored = request.space in (RGB, BGR) and request.orientation == 1 and not request.indices
    return bool(is_plain and as_stored and item.dtype == np.uint8 and 0 not in item.shape)


def _as_jpegs(items: Sequence[Encoded]) -> tuple[Jpegs, float]:
    files, first = [item.request.data for item in items], items[0].request
    headers = np.array([(*i.request.header[:2], i.request.header.is_progressive) for i in items])
    lengths, windows = np.array(list(map(len, files))), np.array([item.stored for item in items])
    jpegs = Jpegs(files, lengths, headers[:, :2], windows, headers[:, 2], first.space is BGR)
    return jpegs, first.hardware_share


def _try(item: Encoded, target: Array) -> RenderError | None:
    try:
        decode_on_host([item], [target])
    except RenderError as error:
        return error
    return None
