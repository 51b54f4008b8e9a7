"""What the three schemes share in choosing their augmentations and the arguments of those."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..data_node import DataNode
from ..types import DALIInterpType
from . import augmentations as a
from .magnitudes import Augmentation

Shape = DataNode | tuple[int, int] | None
Limit = float | tuple[float, float] | None


def translations(
    use_shape: bool, pixels: Limit, share: Limit, default_pixels: int, default_share: float
) -> list[Augmentation]:
    """Along x and along y, up to a share of the image's sides or else up to a number of pixels."""
    if (pixels if use_shape else share) is not None:
        raise ValueError(
            "max_translate_rel goes with a shape, and max_translate_abs without one. "
            "Pass only the one that fits."
        )
    limit, default = (share, default_share) if use_shape else (pixels, default_pixels)
    if np.shape(limit) not in ((), (2,)):  # type: ignore[arg-type]
        raise ValueError(f"A translation's limit is a number or (height, width), not {limit!r}.")
    down, right = np.broadcast_to(default if limit is None else limit, 2).tolist()
    x = a.translate_x if use_shape else a.translate_x_no_shape
    y = a.translate_y if use_shape else a.translate_y_no_shape
    return [x.augmentation((0, right)), y.augmentation((0, down))]


def factors() -> list[Augmentation]:
    """Brightness, contrast, color and sharpness, with magnitudes that are the factors."""
    return [
        *(
            each.augmentation((0.1, 1.9), False, None)
            for each in (a.brightness, a.contrast, a.color)
        ),
        a.sharpness.augmentation((0.1, 1.9), False, a.sharpness_kernel_shifted),
    ]


def without(suite: list[Augmentation], excluded: Sequence[str] | None) -> list[Augmentation]:
    names = [each.name for each in suite]
    if isinstance(excluded, str) or not set(excluded or ()) <= set(names):
        raise ValueError(f"excluded must be a list of names from {names}, not {excluded!r}.")
    return [each for each in suite if each.name not in (excluded or ())]


def extras(
    suite: Iterable[Augmentation],
    shape: Shape,
    fill_value: int | None,
    interp_type: DALIInterpType | None,
) -> dict[str, Any]:
    """Those of the arguments that the augmentations take."""
    given = {"shape": shape, "fill_value": fill_value, "interp_type": interp_type}
    return {name: value for each in suite for name, value in each._accepted(given).items()}
