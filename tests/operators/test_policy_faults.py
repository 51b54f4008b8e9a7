"""Faults that ported scripts have met in the policies."""

import numpy as np

from batonpipe.auto_aug import augmentations as a
from batonpipe.auto_aug import auto_augment, core
from support.graphs import Feed, compute


def test_unsigned_magnitudes_are_negated_without_wrapping():
    shown = core.Augmentation(lambda _, angle: angle, np.array([7], np.uint8), True)

    def graph(_, signs):
        return shown(signs, magnitude_bin=core.signed_bin(0, signs))

    assert compute(graph, Feed([np.array(0), np.array(1)])) == [7, -7]


def test_a_policy_of_empty_sub_policies_changes_nothing():
    def graph(_, values):
        return auto_augment.apply_auto_augment(core.Policy("off", 11, [[], []]), values)

    assert compute(graph, Feed([np.array(5)])) == [5]
