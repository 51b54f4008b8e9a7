"""The public assertions pass on sound pipelines, and name the first difference of others."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonpipe import fn
from batonpipe.testing import (
    assert_pipelines_equal,
    assert_restores_exactly,
    assert_survives_resharding,
)
from batonpipe_executor.sampling.cursors import Cursor
from support.graphs import ours
from support.numbers import numbered, sourced
from support.pictures import training

small = st.integers(1, 5)


def rank(shard_id, num_shards, size=30, reader=(), **settings):
    shard = {"random_shuffle": True, "shard_id": shard_id, "num_shards": num_shards}
    return numbered(size, shard | dict(reader), **settings)


@given(
    st.integers(1, 25),
    small,
    st.lists(small, min_size=2, max_size=3),
    st.integers(0, 4),
    st.booleans(),
)
def test_any_shuffled_run_restores_and_reshards(size, batch_size, shards, stop, padded):
    make = partial(rank, size=size, reader={"pad_last_batch": padded}, batch_size=batch_size)
    assert_survives_resharding(make, shards, stop)
    assert_restores_exactly(partial(make, shards[0] - 1, shards[0]), steps=1 + stop)


def test_the_training_recipe_restores_and_reshards(photos):
    def make(shard_id, num_shards):
        reader = {"shard_id": shard_id, "num_shards": num_shards}
        return training(photos, reader, batch_size=12 // num_shards)

    assert_survives_resharding(make)
    assert_restores_exactly(partial(make, 0, 4))


def test_a_seed_per_rank_reshards_with_other_random_values():
    def make(shard_id, num_shards):
        return rank(shard_id, num_shards, seed=12 + shard_id)

    assert_survives_resharding(make, steps=1, compare_outputs=False)
    with pytest.raises(
        AssertionError, match=r"On 3 shards, iteration 1 differs .* output 1, sample"
    ):
        assert_survives_resharding(make, steps=1)


@pytest.mark.parametrize("slip, complaint", [(1, "has lost item"), (-1, "one too many")])
def test_a_lost_or_repeated_sample_is_found(monkeypatch, slip, complaint):
    def load(self, state, sound=Cursor.load_state_dict):
        sound(self, state | {"offset": state["offset"] and state["offset"] + slip})

    monkeypatch.setattr(Cursor, "load_state_dict", load)
    with pytest.raises(AssertionError, match=complaint):
        assert_survives_resharding(rank, (2, 1), steps=1)


def test_hidden_state_is_found():
    def graph(_):
        x, counter = fn.readers.dataset(range(9)), itertools.count()
        return x, fn.python_function(x, function=lambda _: next(counter))

    where = r"after 1 batches, .* iteration 1, output 1, sample 0 \(range\[4\]\).*: 0, not 4"
    with pytest.raises(AssertionError, match=where):
        assert_restores_exactly(lambda: ours(graph))
    firsts = iter([[0], [0], [5]])
    with pytest.raises(AssertionError, match=r"refuses: .*not reproducible"):
        assert_restores_exactly(lambda: sourced([next(firsts), [1]]), compare=1)


@pytest.mark.parametrize(
    "other, complaint",
    [
        ([[0.0, 1.0], [2.0, 3.5]], r"iteration 1, output 0, sample 1: .* 3.5, not 3.0"),
        ([[-0.0, 1.0]], "iteration 0, output 0, sample 0"),
        ([[0, 1]], "dtype is int64, not float64"),
        ([[[0.0], [1.0]]], r"shape is \(1,\), not \(\)"),
        ([[0.0]], "1 samples, not 2"),
        ([[0.0, 1.0]], "second pipeline ends after 1"),
    ],
)
def test_unequal_pipelines_are_told_apart(other, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_pipelines_equal(sourced([[0.0, 1.0], [2.0, 3.0]]), sourced(other))


def test_a_tolerance_and_equal_nans_pass():
    assert_pipelines_equal(sourced([[np.nan, 1.0]]), sourced([[np.nan, 1.5]]), atol=0.5)
    with pytest.raises(AssertionError):
        assert_pipelines_equal(sourced([[np.nan, 1.0]]), sourced([[np.nan, 1.5]]), atol=0.4)


def test_the_resharding_check_keeps_no_outputs():
    def make(shard_id, num_shards):
        def graph(_):
            shard = {"shard_id": shard_id, "num_shards": num_shards}
            x = fn.readers.dataset(range(400), random_shuffle=True, **shard)
            return fn.python_function(x, function=lambda x: np.full(100_000, x, np.uint8))

        return ours(graph)

    tracemalloc.start()
    try:
        assert_survives_resharding(make, shards=(2, 1), steps=1)
        assert tracemalloc.get_traced_memory()[1] < 400 * 100_000 / 2
    finally:
        tracemalloc.stop()
