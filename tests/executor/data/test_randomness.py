"""Random operators: DALI's distributions, and values that depend on the position alone."""

import numpy as np
import pytest

from batonpipe_executor.data.rng import Random
from batonpipe_executor.sampling.permutation import permute
from support.graphs import Feed, arrays, compute, dalis, ours
from support.pictures import encode

pytestmark = pytest.mark.slow

COUNT = 3000


def assert_same_distribution(found, expected):
    """Two-sample Kolmogorov-Smirnov, at a level of one in a million."""
    found, expected = np.sort(np.ravel(found)), np.sort(np.ravel(expected))
    points = np.concatenate([found, expected])
    shares = [np.searchsorted(side, points, "right") / len(side) for side in (found, expected)]
    assert np.abs(shares[0] - shares[1]).max() < 2.7 * np.sqrt(2 / len(found))


@pytest.mark.parametrize(
    "draw",
    [
        lambda lib: lib.fn.random.uniform(shape=[8]),
        lambda lib: lib.fn.random.uniform(range=[3, 9]),
        lambda lib: lib.fn.random.uniform(range=[0, 3], dtype=lib.types.INT32, shape=[8]),
        lambda lib: lib.fn.random.uniform(range=[-2.5, 3.5], dtype=lib.types.INT32),
        lambda lib: lib.fn.random.uniform(values=[1, 5, 5, 7], shape=[8]),
        lambda lib: lib.fn.random.normal(shape=[8]),
        lambda lib: lib.fn.random.normal(mean=250.0, stddev=4.0, dtype=lib.types.UINT8),
        lambda lib: lib.fn.random.normal(mean=lib.fn.random.uniform(range=[0, 9]), stddev=0.5),
        lambda lib: lib.fn.random.coin_flip(shape=[8]),
        lambda lib: lib.fn.random.coin_flip(probability=0.2),
    ],
)
def test_numbers_have_dalis_distribution(draw):
    found, expected = (make(draw, batch_size=COUNT).run()[0].as_array() for make in (ours, dalis))
    assert_same_distribution(found, expected)


@pytest.mark.parametrize("shape", [(60, 80), (100, 14), (9, 200)])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"random_area": [0.5, 0.9], "num_attempts": 2},
        {"random_aspect_ratio": [0.4, 1.1], "random_area": [0.05, 0.3], "num_attempts": 100},
    ],
    ids=str,
)
def test_crop_windows_have_dalis_distribution(shape, arguments):
    coordinates = np.stack([*np.indices(shape), np.zeros(shape)], -1).astype(np.uint8)
    # DALI takes long to set up a large batch, and PPM is the quickest to decode.
    feeds = [Feed([encode(coordinates, "PPM")] * 100), Feed([coordinates] * 100, "HWC")]

    def graph(lib, files, images):
        nearest = {"size": [2, 2], "interp_type": lib.types.INTERP_NN}
        resized = lib.fn.random_resized_crop(images, **nearest, **arguments)
        return lib.fn.decoders.image_random_crop(files, **arguments), resized

    def features(make):
        pipe = make(graph, feeds)
        batches = (map(arrays, pipe.run()) for _ in range(COUNT // 100))
        pairs = (pair for batch in batches for pair in zip(*batch, strict=True))
        return np.array(
            [[*c.shape[:2], *c[0, 0, :2], *r[0, 0, :2], *r[1, 1, :2]] for c, r in pairs]
        )

    for found, expected in zip(features(ours).T, features(dalis).T, strict=True):
        assert_same_distribution(found, expected)


def uniform(lib):
    return lib.fn.random.uniform(shape=[2])


def test_the_batch_size_changes_no_value():
    small = ours(uniform, batch_size=3)
    pieces = np.concatenate([small.run()[0].as_array() for _ in range(4)])
    np.testing.assert_array_equal(pieces, compute(uniform, batch_size=12))


def test_samples_of_unequal_shape_draw_what_they_would_among_equals():
    shapes = Feed([np.array([2]), np.array([5])])
    ragged = compute(lambda lib, shape: lib.fn.random.uniform(shape=shape), shapes)
    dense = compute(uniform, batch_size=2)
    np.testing.assert_array_equal([sample[:2] for sample in ragged], dense)


def test_operators_differ_unless_they_share_their_own_seed():
    def graph(lib):
        return [lib.fn.random.uniform(seed=seed) for seed in (None, None, 5, 5)]

    a, b, c, d = (batch.as_array().tolist() for batch in ours(graph).run())
    assert a != b != c == d
    other = [batch.as_array().tolist() for batch in ours(graph, seed=2).run()]
    assert other[0] not in (a, b)
    assert other[2] == c


def test_a_named_operator_keeps_its_values_when_the_graph_grows():
    alone = compute(lambda lib: lib.fn.random.normal(name="noise"))
    later = compute(lambda lib: [lib.fn.random.normal(), lib.fn.random.normal(name="noise")][::-1])
    assert alone == later


def test_pipelines_without_a_seed_differ():
    assert not np.array_equal(compute(uniform, seed=None), compute(uniform, seed=None))


def test_the_upper_end_of_a_range_is_never_drawn():
    values = compute(lambda lib: lib.fn.random.uniform(range=[1, 1 + 2**-22], shape=[99]))
    assert set(np.ravel(values).tolist()) == {1, 1 + 2**-23}


def test_one_sample_draws_the_same_singly_or_as_an_array():
    single = Random(2**63 + 5)
    assert [single.uniform() for _ in range(6)] == Random(2**63 + 5).uniform(6).tolist()


def test_the_generator_is_splitmix64():
    # The published first output for the seed 0.
    assert Random(0).uniform() == (0xE220A8397B1DCDAF >> 11) / 2**53


@pytest.mark.parametrize("size", [1, 2, 1024, 1025, 5000, 70001])
def test_an_order_holds_every_item_once(size):
    assert np.array_equal(np.sort(permute(np.arange(size), size, 3)), np.arange(size))


@pytest.mark.parametrize("size", [5, 2000])
def test_any_item_is_as_likely_at_a_position_as_any_other(size):
    pairs = np.array([permute(np.arange(2), size, key) for key in range(COUNT)])
    rng = np.random.default_rng(0)
    assert_same_distribution(pairs[:, 0], rng.integers(0, size, COUNT))
    assert_same_distribution((pairs[:, 1] - pairs[:, 0]) % size, rng.integers(1, size, COUNT))
