"""The size that a resize produces, from what was asked of each axis and the mode."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from ..kernels.convert import single

Mode: TypeAlias = Literal["default", "stretch", "not_larger", "not_smaller"]


def output_sizes(
    asked: Sequence[float], extents: Sequence[float], mode: Mode, limits: Sequence[float] | None
) -> Sequence[float]:
    """Fractional sizes. In `asked`, 0 leaves an axis open and a negative size flips it."""
    if not any(asked):
        return [single(extent) for extent in extents]
    if limits is None and mode in ("default", "stretch") and all(asked):
        return [single(size) for size in asked]
    limits = [math.inf if limit <= 0 else limit for limit in limits or [0] * len(asked)]
    # Scales are float32 as in DALI, or a size that ends in .5 would round the other way.
    axes = [(abs(single(a)), n, cap) for a, n, cap in zip(asked, extents, limits, strict=True)]
    own = [single(size / extent) if extent else 0.0 for size, extent, _ in axes]
    scales = [scale for scale in own if scale]
    if mode in ("default", "stretch"):
        mean = math.prod(scales) ** (1 / len(scales)) if scales and mode == "default" else 1.0
        sizes = [min(size or extent * mean, cap) for size, extent, cap in axes]
    else:
        scale = (min if mode == "not_larger" else max)(scales, default=1.0)
        scale = min([scale, *(cap / extent for _, extent, cap in axes if extent)])
        sizes = [a[0] if s == scale else a[1] * scale for a, s in zip(axes, own, strict=True)]
    return [math.copysign(single(size), a or 1) for size, a in zip(sizes, asked, strict=True)]
