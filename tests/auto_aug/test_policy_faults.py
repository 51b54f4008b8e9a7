"""Faults that ported scripts have met in the policies."""

import numpy as np
import pytest

from batonpipe.auto_aug import augmentations as a
from batonpipe.auto_aug import auto_augment, core, rand_augment, trivial_augment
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


@pytest.mark.parametrize("name", ["auto_contrast", "equalize", "sharpness", "solarize"])
def test_planar_images_get_the_pixels_of_interleaved_ones(name):
    def graph(_, images):
        each = getattr(a, name).augmentation(randomly_negate=False)
        return each(images, magnitude_bin=2, num_magnitude_bins=5)

    image = (np.arange(90).reshape(5, 6, 3) ** 2 % 97 + [0, 50, 120]).astype(np.uint8)
    (wanted,) = compute(graph, Feed([image], "HWC"))
    (planes,) = compute(graph, Feed([image.transpose(2, 0, 1).copy()], "CHW"))
    (grey,) = compute(graph, Feed([image[..., 1].copy()], "HW"))
    assert np.array_equal(planes.transpose(1, 2, 0), wanted)
    assert np.array_equal(grey, wanted[..., 1])


@pytest.mark.parametrize("module", [a, auto_augment, rand_augment, trivial_augment])
def test_a_star_import_brings_no_internals(module):
    names = {}
    exec(f"from {module.__name__} import *", names)
    assert names.keys().isdisjoint({"a", "drawing", "extras", "KINDS", "np"})
    assert any(map(callable, names.values()))
