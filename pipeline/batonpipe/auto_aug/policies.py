"""AutoAugment policies as data, with those that Cubuk et al. found (arXiv:1805.09501)."""

import warnings
from collections.abc import Sequence

from .magnitudes import Augmentation, whole_number

# AutoAugment's search found these. A line is a sub-policy, and commas separate its steps. A step
# is a name, a probability, and a bin of 11 where there is a magnitude.
IMAGE_NET = """
equalize 0.8, shear_y 0.8 4
color 0.4 9, equalize 0.6
color 0.4 1, rotate 0.6 8
solarize 0.8 3, equalize 0.4
solarize 0.4 2, solarize 0.6 2
color 0.2 0, equalize 0.8
equalize 0.4, solarize_add 0.8 3
shear_x 0.2 9, rotate 0.6 8
color 0.6 1, equalize 1.0
invert 0.4, rotate 0.6 0
equalize 1.0, shear_y 0.6 3
color 0.4 7, equalize 0.6
posterize 0.4 6, auto_contrast 0.4
solarize 0.6 8, color 0.6 9
solarize 0.2 4, rotate 0.8 9
rotate 1.0 7, translate_y 0.8 9
solarize 0.8 4
shear_y 0.8 0, color 0.6 4
color 1.0 0, rotate 0.6 2
equalize 0.8
equalize 1.0, auto_contrast 0.6
shear_y 0.4 7, solarize_add 0.6 7
posterize 0.8 2, solarize 0.6 10
solarize 0.6 8, equalize 0.6
color 0.8 6, rotate 0.4 5
"""
REDUCED_IMAGE_NET = """
posterize 0.4 8, rotate 0.6 9
solarize 0.6 5, auto_contrast 0.6
equalize 0.8, equalize 0.6
posterize 0.6 7, posterize 0.6 6
equalize 0.4, solarize 0.2 4
equalize 0.4, rotate 0.8 8
solarize 0.6 3, equalize 0.6
posterize 0.8 5, equalize 1.0
rotate 0.2 3, solarize 0.6 8
equalize 0.6, posterize 0.4 6
rotate 0.8 8, color 0.4 0
rotate 0.4 9, equalize 0.6
equalize 0.8
invert 0.6, equalize 1.0
color 0.6 4, contrast 1.0 8
rotate 0.8 8, color 1.0 2
color 0.8 8, solarize 0.8 7
sharpness 0.4 7, invert 0.6
shear_x 0.6 5, equalize 1.0
color 0.4 0, equalize 0.6
equalize 0.4, solarize 0.2 4
solarize 0.6 5, auto_contrast 0.6
invert 0.6, equalize 1.0
color 0.6 4, contrast 1.0 8
equalize 0.8, equalize 0.6
"""
REDUCED_CIFAR10 = """
invert 0.1, contrast 0.2 6
rotate 0.7 2, translate_x 0.3 9
sharpness 0.8 1, sharpness 0.9 3
shear_y 0.5 8, translate_y 0.7 9
auto_contrast 0.5, equalize 0.9
shear_y 0.2 7, posterize 0.3 7
color 0.4 3, brightness 0.6 7
sharpness 0.3 9, brightness 0.7 9
equalize 0.6, equalize 0.5
contrast 0.6 7, sharpness 0.6 5
color 0.7 7, translate_x 0.5 8
equalize 0.3, auto_contrast 0.4
translate_y 0.4 3, sharpness 0.2 6
brightness 0.9 6, color 0.2 8
solarize 0.5 2
equalize 0.2, auto_contrast 0.6
equalize 0.2, equalize 0.6
color 0.9 9, equalize 0.6
auto_contrast 0.8, solarize 0.2 8
brightness 0.1 3, color 0.7 0
solarize 0.4 5, auto_contrast 0.9
translate_y 0.9 9, translate_y 0.7 9
auto_contrast 0.9, solarize 0.8 3
equalize 0.8, invert 0.1
translate_y 0.7 9, auto_contrast 0.9
"""

SVHN = """
shear_x 0.9 4, invert 0.2
shear_y 0.9 8, invert 0.7
equalize 0.6, solarize 0.6 6
invert 0.9, equalize 0.6
equalize 0.6, rotate 0.9 3
shear_x 0.9 4, auto_contrast 0.8
shear_y 0.9 8, invert 0.4
shear_y 0.9 5, solarize 0.2 6
invert 0.9, auto_contrast 0.8
equalize 0.6, rotate 0.9 3
shear_x 0.9 4, solarize 0.3 3
shear_y 0.8 8, invert 0.7
equalize 0.9, translate_y 0.6 6
invert 0.9, equalize 0.6
contrast 0.3 3, rotate 0.8 4
invert 0.8
shear_y 0.7 6, solarize 0.4 8
invert 0.6, rotate 0.8 4
shear_y 0.3 7, translate_x 0.9 3
shear_x 0.1 6, invert 0.6
solarize 0.7 2, translate_y 0.6 7
shear_y 0.8 4, invert 0.8
shear_x 0.7 9, translate_y 0.8 3
shear_y 0.8 5, auto_contrast 0.7
shear_x 0.7 2, invert 0.1
"""


SubPolicy = Sequence[tuple[Augmentation, float, int | None]]


def require_augmentation(value: object) -> None:
    if not isinstance(value, Augmentation):
        raise TypeError(f"{value!r:.60} is no augmentation. Decorate it with @augmentation.")


class Policy:
    """Sequences of steps, of which each sample draws one.

    A step is an augmentation, the probability that it is applied, and its bin among
    `num_magnitude_bins`, or None if it has no magnitude. Different augmentations of one name are
    told apart by a number before it.
    """

    def __init__(
        self, name: str, num_magnitude_bins: int, sub_policies: Sequence[SubPolicy]
    ) -> None:
        self.name = name
        self.num_magnitude_bins = whole_number("num_magnitude_bins", num_magnitude_bins, 1)
        for steps in sub_policies:
            if not isinstance(steps, list | tuple):
                raise TypeError(f"A sub-policy is a list of steps, not {steps!r:.60}.")
            for step in steps:
                self._check(step)
        used = list(dict.fromkeys(step[0] for steps in sub_policies for step in steps))
        are_distinct = len({each.name for each in used}) == len(used)
        named = {
            each: each if are_distinct else each.augmentation(name=f"{number}__{each.name}")
            for number, each in enumerate(used)
        }
        self.sub_policies = tuple(
            tuple((named[each], chance, level) for each, chance, level in steps)
            for steps in sub_policies
        )

    def _check(self, step: tuple[Augmentation, float, int | None]) -> None:
        if not isinstance(step, list | tuple) or len(step) != 3:
            raise TypeError(f"A step is (augmentation, probability, bin), not {step!r:.60}.")
        each, chance, level = step
        require_augmentation(each)
        if not 0 <= chance <= 1:
            raise ValueError(f"The probability of {each.name} must be from 0 to 1, not {chance}.")
        if each.mag_range is not None:
            whole_number(f"The magnitude bin of {each.name}", level, 0, self.num_magnitude_bins)
        elif level is not None:
            warnings.warn(f"{each.name} has no magnitude. Give None as its bin.", stacklevel=3)

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        """Those that occur, by name."""
        found = {step[0].name: step[0] for steps in self.sub_policies for step in steps}
        return dict(sorted(found.items()))

    def __repr__(self) -> str:
        rows = [[(a.name, *rest) for a, *rest in steps] for steps in self.sub_policies]
        text = "".join(f"\n    {row}," for row in rows)
        return f"Policy({self.name!r}, {self.num_magnitude_bins}, [{text}\n])"
