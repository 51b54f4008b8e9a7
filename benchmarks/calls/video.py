"""Operators on sequences. Each image is taken for a clip of four frames."""

from typing import Any

from . import Call


def _clips(b: Any, x: Any) -> Any:
    return b.fn.reshape(x, shape=[4, 56, 224, 3], layout="FHWC")


def _factors(b: Any) -> Any:
    return b.fn.per_frame(b.fn.random.uniform(range=[0.6, 1.4], shape=[4]))


CALLS = {
    "sequence_rearrange": Call(
        "crops", lambda b, x: b.fn.sequence_rearrange(_clips(b, x), new_order=[3, 1, 2, 0])
    ),
    "element_extract": Call(
        "crops", lambda b, x: b.fn.element_extract(_clips(b, x), element_map=2)
    ),
    "color_twist by frame": Call(
        "crops", lambda b, x: b.fn.color_twist(_clips(b, x), saturation=_factors(b))
    ),
    "gaussian_blur by frame": Call(
        "crops", lambda b, x: b.fn.gaussian_blur(_clips(b, x), sigma=_factors(b))
    ),
}
