"""An AutoAugment policy as data."""

import warnings
from collections.abc import Sequence

from .magnitudes import Augmentation, whole_number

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
