"""A deferred resize along three axes. Both devices filter its height, its width, then its depth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, Shape
from batonpipe_executor.lazy import Renderer

from .resampled import Axis, Croppable, Resampled, with_contiguous_rows
from .tables import AXIS


@dataclass(slots=True, eq=False)
class ResampledVolume(Croppable):
    """`source` resized along three axes, of which `axis` is the first."""

    source: Any
    axis: int
    plans: Sequence[Axis]

    def window(self, starts: Shape, shape: Shape) -> "ResampledVolume | None":
        axis = self.axis
        if shape[:axis] != self.shape[:axis] or shape[axis + 3 :] != self.shape[axis + 3 :]:
            return None
        pairs = zip(self.plans, starts[axis : axis + 3], strict=True)
        plans = [plan._replace(start=plan.start + start) for plan, start in pairs]
        return ResampledVolume(shape, self.dtype, self.source, axis, plans, origin=self.origin)

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        if renderer.gpu:
            Resampled.render([item.in_two_passes() for item in items], into, renderer)
            return
        for item, target in zip(items, into, strict=True):
            if target.size:
                item.on_host(*renderer.compute([item.source]), target)

    def in_two_passes(self) -> Resampled:
        axis, (deep, down, across) = self.axis, self.plans
        shape = (*self.source.shape[: axis + 1], *self.shape[axis + 1 :])
        slices = Resampled(shape, np.dtype(np.float32), self.source, axis + 1, down, across)
        return Resampled(self.shape, self.dtype, slices, axis, deep, Axis())

    def on_host(self, source: Array, target: Array) -> None:
        from .volume_cpu import resample_volume

        axis, rows, reached = self.axis, [], []
        for number, plan in enumerate(self.plans, axis):
            count = self.shape[number]
            shift, extent = plan.reach(count, source.shape[number])
            rows.append((*plan[:4], plan.start, 1, count, shift, extent, 0, 0, 0))
            reached.append(slice(shift, shift + extent))
        axes, channels = np.array(rows, AXIS), math.prod(self.shape[axis + 3 :])
        for index in np.ndindex(self.shape[:axis]):
            part = source[(*index, *reached)]
            part = with_contiguous_rows(part, 1, len(part), channels, np)
            resample_volume(part, target[index], axes)
