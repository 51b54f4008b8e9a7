"""Where a kernel finds its sources and targets, on either device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array
from batonpipe_executor.lazy import Renderer

from .convert import contiguous


def address(array: Array, renderer: Renderer) -> int:
    return renderer.gpu.device.address(array) if renderer.gpu else int(array.ctypes.data)


def place(
    items: Sequence[Any], into: Sequence[Array], renderer: Renderer
) -> list[tuple[Any, Array, tuple[int, int]]]:
    """Each item that is not empty, its contiguous source, and where source and target lie.

    A source may be a copy, so hold the list until the kernel has been called.
    """
    xp, placed = renderer.gpu.xp if renderer.gpu else np, []
    sources = renderer.compute([item.source for item in items])
    for item, source, target in zip(items, sources, into, strict=True):
        if 0 not in item.shape:
            source = contiguous(source, xp)
            placed.append((item, source, (address(source, renderer), address(target, renderer))))
    return placed
