"""Policies that choose each sample's augmentations at random, as in `nvidia.dali.auto_aug`.

The five modules in `__all__` are public. Behind them, `schemes` turns a policy into a table of
steps and draws from it, and `pixels` carries out whichever built-in step a sample has drawn.
"""

from . import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
