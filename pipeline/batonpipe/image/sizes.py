"""The size that a resize produces, from what was asked of each axis and the mode."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from ..kernels.convert import single

Mode: TypeAlias = Literal["default", "stretch", "not_larger", "not_smaller"]


def output_sizes(
    asked: Sequence[float], extents: Sequence[float], mode: Mode, limits: Sequence[float] | None
) -> Sequence[float]:
    """Sizes that may have fractions. In `asked`, 0 leaves an axis open and a negative size flips."""
    if limits is None and mode in ("default", "stretch") and all(asked):
        return [single(size) for size in asked]
    limits = [math.inf if limit <= 0 else limit for limit in limits or [0] * len(asked)]
    asked = [single(size) for size in asked]
    scales = [abs(a) / extent for a, extent in zip(asked, extents, strict=True) if a and extent]
    if mode in ("default", "stretch"):
        mean = math.prod(scales) ** (1 / len(scales)) if scales and mode == "default" else 1.0
        sizes = [
            min(abs(size) or extent * mean, limit)
            for size, extent, limit in zip(asked, extents, limits, strict=True)
        ]
    else:
        scale = (min if mode == "not_larger" else max)(scales, default=1.0)
        scale = min(
            scale, *(limit / n for limit, n in zip(limits, extents, strict=True) if n), math.inf
        )
        sizes = [extent * scale for extent in extents]
    return [math.copysign(single(size), a or 1) for size, a in zip(sizes, asked, strict=True)]
