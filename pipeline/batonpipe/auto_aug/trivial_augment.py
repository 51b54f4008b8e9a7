"""TrivialAugment (arXiv:2103.10158): each sample draws one augmentation and its magnitude."""

from collections.abc import Sequence
from typing import Any

from ..data_node import DataNode
from ..types import DALIInterpType
from . import augmentations as a
from . import schemes
from .magnitudes import Augmentation, whole_number
from .policies import require_augmentation
from .schemes import Limit, Shape, extras, translations, without

__all__ = ["apply_trivial_augment", "get_trivial_augment_wide_suite", "trivial_augment_wide"]


def trivial_augment_wide(
    data: DataNode,
    num_magnitude_bins: int = 31,
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Apply one of 14 augmentations, less the `excluded`, in any of `num_magnitude_bins` bins.

    Translations reach 32 pixels by default, or all of `shape`. The other arguments are those of
    `auto_augment`.
    """
    suite = get_trivial_augment_wide_suite(shape is not None, max_translate_abs, max_translate_rel)
    suite = without(suite, excluded)
    kwargs = extras(suite, shape, fill_value, interp_type)
    return apply_trivial_augment(suite, data, num_magnitude_bins, seed, **kwargs)


def apply_trivial_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """Apply one of these. Each gets those of `kwargs` that it names."""
    bins = whole_number("num_magnitude_bins", num_magnitude_bins, 1)
    for each in augmentations:
        require_augmentation(each)
    sequences = [[schemes.Step(each, 1, range(bins))] for each in augmentations]
    return schemes.apply(sequences, data, bins, seed, kwargs)


def get_trivial_augment_wide_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """The paper's wide ranges. With `use_shape`, the translations need `shape=`."""
    enhancing = a.brightness, a.contrast, a.color, a.sharpness
    return [
        *translations(use_shape, max_translate_abs, max_translate_rel, 32, 1.0),
        a.shear_x.augmentation((0, 0.99)),
        a.shear_y.augmentation((0, 0.99)),
        a.rotate.augmentation((0, 135)),
        *(each.augmentation((0.01, 0.99)) for each in enhancing),
        a.posterize.augmentation((8, 2)),
        *(a.solarize, a.equalize, a.auto_contrast, a.identity),
    ]
