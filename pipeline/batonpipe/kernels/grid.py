"""A deferred image with a grid of black squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array
from batonpipe_executor.lazy import LazyArray, Renderer

from . import launch
from .geometry_jobs import GRID_JOB
from .places import place

_BYTE = np.dtype(np.uint8)


@dataclass(slots=True, eq=False)
class Gridded(LazyArray):
    """The grid lies along the axes `axis` and `axis + 1`. `grid` is the end of a `GRID_JOB`."""

    source: Any
    axis: int
    grid: tuple[float, ...]

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        placed, rows = place(items, into, renderer), []
        if not placed:
            return
        for item, _, addresses in placed:
            shape, axis = item.shape, item.axis
            pixel_bytes = math.prod(shape[axis + 2 :]) * item.dtype.itemsize
            sizes = math.prod(shape[:axis]), *shape[axis : axis + 2], pixel_bytes
            rows.append((*addresses, *sizes, *item.grid))
        jobs = np.array(rows, GRID_JOB)
        if renderer.gpu:
            most = int((jobs["planes"] * jobs["height"] * jobs["width"]).max())
            launch.launch(
                renderer.gpu, launch.kernel("geometry.cu", "mask_grid", _BYTE, _BYTE), most, jobs
            )
        else:
            from .grid_cpu import mask_grid

            mask_grid(jobs, np.empty(jobs["width"].max(), bool))
