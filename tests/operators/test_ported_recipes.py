"""Graphs in the manner of DALI's public recipes, which mix the groups of operators."""

import numpy as np
import pytest

from batonpipe import fn, types
from support.cases import RGB, numbers, varying
from support.graphs import compute, content, dalis, ours

BOXES = numbers(
    "f4", [[0.1, 0.2, 0.5, 0.6], [0.3, 0.3, 0.9, 0.8]], np.zeros((0, 4)), [[0, 0, 1, 1]]
)


def agree(graph, *feeds):
    assert content(ours(graph, feeds).run()) == content(dalis(graph, feeds).run())


def mosaic(lib, images, boxes):
    """Two tiles side by side, each from another sample, with their boxes."""
    fn, others = lib.fn, varying(1, 2, 0, dtype=np.int32)(lib)
    cut = varying(8, 12, 20, dtype=np.int32)(lib)
    zero, side, share = cut * 0, cut * 0 + 30, cut / 30
    pasted = fn.multi_paste(
        images,
        in_ids=fn.stack(others, (others + 2) % 3),
        shapes=fn.stack(fn.stack(side, cut), fn.stack(side, side - cut)),
        out_anchors=fn.stack(fn.stack(zero, zero), fn.stack(zero, cut)),
        output_size=(30, 30),
    )
    moved = fn.permute_batch(boxes, indices=others) * fn.stack(share, 1.0, share, 1.0)
    return pasted, fn.pad(fn.cat(moved, boxes), fill_value=-1)


def test_a_mosaic_agrees_with_dalis():
    agree(mosaic, RGB, BOXES)


def test_fractions_of_integer_arguments_are_cut_off_with_a_warning():
    def graph(lib, images):
        pasted = lib.fn.paste(images, ratio=2, fill_value=(123.7, np.float32(116.3), 104))
        return pasted, lib.fn.zeros(shape=2.9), lib.fn.constant(idata=[1.7, -1.7])

    with pytest.warns(UserWarning, match=r"test_ported_recipes.py:\d+.* takes integers") as seen:
        agree(graph, RGB)
    assert sum("takes integers" in str(each.message) for each in seen) == 3
    with pytest.warns(UserWarning, match='"seed" takes integers'):
        drawn = compute(lambda _: fn.random.uniform(seed=3.5))
    assert drawn == compute(lambda _: fn.random.uniform(seed=3))
    with pytest.raises(TypeError, match="expected an integer"):
        fn.zeros(shape=float("nan"))


def test_numbers_can_be_cast_to_an_enumeration():
    def graph(lib, images, filters):
        chosen = lib.fn.cast(filters, dtype=lib.types.INTERP_TYPE)
        return lib.fn.resize(images, size=(9, 9), interp_type=chosen)

    expected = compute(
        lambda _, images: fn.resize(images, size=(9, 9), interp_type=types.INTERP_NN), RGB
    )
    np.testing.assert_array_equal(compute(graph, RGB, numbers("f4", 0, 0, 0)), expected)


def test_erase_without_fill_values_writes_zeros():
    agree(lambda lib, x: lib.fn.erase(x, anchor=(1, 2), shape=(4, 5), fill_value=[]), RGB)
