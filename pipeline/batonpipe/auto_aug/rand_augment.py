"""RandAugment (arXiv:1909.13719): each sample draws several augmentations of one magnitude."""

import warnings
from collections.abc import Sequence
from typing import Any

from ..data_node import DataNode
from ..types import DALIInterpType
from . import augmentations as a
from . import schemes
from .magnitudes import Augmentation, whole_number
from .policies import require_augmentation
from .schemes import Limit, Shape, extras, factors, translations, without

__all__ = [
    "apply_rand_augment",
    "get_rand_augment_non_monotonic_suite",
    "get_rand_augment_suite",
    "rand_augment",
]


def rand_augment(
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    monotonic_mag: bool = True,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Apply `n` of 14 augmentations, less the `excluded`, in bin `m` of `num_magnitude_bins`.

    Without `monotonic_mag` they have AutoAugment's ranges, where a higher bin is not always
    stronger. Translations reach 100 pixels by default, or 100/224 of `shape`. The other arguments
    are those of `auto_augment`.
    """
    get = get_rand_augment_suite if monotonic_mag else get_rand_augment_non_monotonic_suite
    suite = without(get(shape is not None, max_translate_abs, max_translate_rel), excluded)
    kwargs = extras(suite, shape, fill_value, interp_type)
    return apply_rand_augment(suite, data, n, m, num_magnitude_bins, seed, **kwargs)


def apply_rand_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """Apply `n` of these, drawn with repetition. Each gets those of `kwargs` that it names."""
    bins = whole_number("num_magnitude_bins", num_magnitude_bins, 1)
    n, m = whole_number("n", n, 0), whole_number("m", m, 0, bins)
    for each in augmentations:
        require_augmentation(each)
    if not n:
        warnings.warn("With n=0, RandAugment changes nothing.", stacklevel=2)
        return data
    sequences = [[schemes.Step(each, 1, [m])] for each in augmentations]
    return schemes.apply(sequences, data, bins, seed, kwargs, rounds=n)


def get_rand_augment_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """Augmentations that grow stronger with the bin. With `use_shape`, they need `shape=`."""
    return [
        *translations(use_shape, max_translate_abs, max_translate_rel, 100, 100 / 224),
        *(a.shear_x, a.shear_y, a.rotate, a.brightness, a.contrast, a.color, a.sharpness),
        a.posterize.augmentation((8, 4)),
        *(a.solarize, a.equalize, a.auto_contrast, a.identity),
    ]


def get_rand_augment_non_monotonic_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """The same augmentations, with AutoAugment's ranges for those of colour."""
    return [
        *translations(use_shape, max_translate_abs, max_translate_rel, 100, 100 / 224),
        *(a.shear_x, a.shear_y, a.rotate, *factors(), a.posterize),
        a.solarize.augmentation((0, 256)),
        *(a.equalize, a.auto_contrast, a.identity),
    ]
