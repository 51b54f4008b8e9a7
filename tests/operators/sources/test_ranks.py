"""Sources in a job of several ranks, and sources that change when they start again."""

from functools import partial

import numpy as np
import pytest

from batonpipe import CheckpointMismatchError, OperatorError, fn
from batonpipe.testing import assert_restores_exactly
from support.graphs import ours, take
from support.numbers import play, sourced, values


class Strided:
    def __init__(self, rank, world):
        self.rank, self.world = rank, world

    def __call__(self, info):
        if (index := info.idx_in_epoch * self.world + self.rank) >= 48:
            raise StopIteration
        return np.int32(index)


class Counting:
    count = 0

    def __call__(self):
        self.count += 1
        return np.int32(self.count)

    def state_dict(self):
        return self.count

    def load_state_dict(self, count):
        self.count = count


@pytest.fixture(params=["declared", "launched"])
def rank(request, monkeypatch):
    """Builds one rank's pipeline, which learns of its shard in either of the two ways."""

    def make(number, world, source=None, **settings):
        shard = {"shard_id": number, "num_shards": world}
        with monkeypatch.context() as patch:
            if request.param == "launched":
                patch.setenv("RANK", str(number))
                patch.setenv("WORLD_SIZE", str(world))
                shard = {}
            pipe = sourced(source or Strided(number, world), settings, batch=False, **shard)
            pipe.build()
        return pipe

    return make


@pytest.mark.parametrize("world", [1, 3])
def test_a_source_that_shards_itself_changes_its_world_only_between_epochs(rank, world):
    pipe = rank(0, 2)
    pipe.run()
    with pytest.raises(CheckpointMismatchError, match=r'"Source" .* was shard 0 of 2'):
        rank(0, world, checkpoint=pipe.checkpoint())
    list(pipe)
    ranks = [rank(number, world, checkpoint=pipe.checkpoint()) for number in range(world)]
    seen = [(it.epoch, x) for each in ranks for it in each for x in values(it.outputs)]
    assert sorted(seen) == [(1, index) for index in range(48)]


def test_a_rank_keeps_its_own_augmentations_with_rank_zeros_checkpoint(rank):
    zero, one = rank(0, 2, seed=10), rank(1, 2, seed=11)
    zero.run(), one.run()
    assert take(rank(1, 2, seed=11, checkpoint=zero.checkpoint()), 3) == take(one, 3)
    unseeded = [rank(number, 2, seed=None, checkpoint=zero.checkpoint()) for number in (0, 1)]
    first, second = (take(pipe, 1)[0][1] for pipe in unseeded)
    assert take(zero, 1)[0][1] == first != second


def test_another_ranks_state_is_refused(rank):
    zero = rank(0, 2, Counting())
    zero.run()
    assert values(rank(0, 2, Counting(), checkpoint=zero.checkpoint()).run()) == [3, 4]
    with pytest.raises(CheckpointMismatchError, match="Source"):
        rank(1, 2, Counting(), checkpoint=zero.checkpoint())


def test_declared_shards_with_one_seed_get_different_random_values():
    def noise(number):
        pipe = sourced(lambda rng: rng.random(), batch=False, shard_id=number, num_shards=2)
        return [x for batch in pipe.run() for x in batch.as_array().tolist()]

    assert len({*noise(0), *noise(1)}) == 8


def test_a_source_declared_unsharded_restores_in_any_job(monkeypatch):
    pipe = sourced(Counting(), batch=False, num_shards=1)
    pipe.run()
    checkpoint, expected = pipe.checkpoint(), take(pipe, 2)
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    restored = sourced(Counting(), {"checkpoint": checkpoint}, batch=False, num_shards=1)
    assert take(restored, 2) == expected


def test_another_ranks_batch_replays_in_a_single_process(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("RANK", "1")
        patch.setenv("WORLD_SIZE", "2")
        pipe = sourced(Strided(1, 2), batch=False)
        pipe.run()
    replayed = sourced(Strided(1, 2), {"seed": 9}, batch=False).replay(pipe.checkpoint())
    assert np.array_equal(replayed["random.uniform"], pipe.run()[1].as_array())


def test_ranks_that_each_read_everything_keep_their_own_orders(monkeypatch):
    def make(number, **settings):
        monkeypatch.setenv("RANK", str(number))
        monkeypatch.setenv("WORLD_SIZE", "2")
        graph = lambda _: fn.readers.dataset(range(50), random_shuffle=True)  # noqa: E731
        pipe = ours(graph, seed=number, **settings)
        pipe.run()
        return pipe

    zero, one = make(0), make(1)
    one.run()
    assert take(make(1, checkpoint=zero.checkpoint()), 2) == take(one, 2)


@pytest.mark.parametrize(
    "shard", [{"shard_id": 1}, {"num_shards": 2}, {"shard_id": 2, "num_shards": 2}]
)
def test_half_a_shard_is_refused(shard):
    with pytest.raises((TypeError, ValueError), match=r"external_source.*(shard_id|num_shards)"):
        sourced(Strided(0, 1), **shard)


def spoilt(kind, bad, **settings):
    """Ten samples in five batches, of which an operator fails on the bad ones."""

    def indexed(info):
        if info.idx_in_epoch >= 10:
            raise StopIteration
        return np.int32(
            info.idx_in_epoch + 0 // (kind == "indexed" or info.idx_in_epoch not in bad)
        )

    def graph(_):
        source = np.arange(10, dtype="i4") if kind == "iterable" else indexed
        cycle = "raise" if kind == "iterable" else None
        x = fn.external_source(source, batch=False, cycle=cycle, **settings.pop("shard", {}))
        return fn.python_function(x, function=lambda x: x + 0 // (int(x) not in bad))

    return ours(graph, batch_size=2, **{k: v for k, v in settings.items() if k != "shard"})


@pytest.mark.parametrize("kind", ["indexed", "failing", "iterable"])
@pytest.mark.parametrize("bad", [{0, 1}, {2, 3, 4, 5, 6}, {8, 9}])
@pytest.mark.parametrize(
    "how",
    [{"on_error": "replace"}, {"on_error": "skip", "shard": {"shard_id": 1, "num_shards": 2}}],
)
def test_a_sources_wholly_bad_batch_keeps_its_step(kind, bad, how):
    iterations = list(spoilt(kind, bad, **how))
    assert [each.index for each in iterations] == list(range(5))
    rows = [row for it in iterations for row in zip(values(it.outputs), it.samples, strict=True)]
    assert [x for x, sample in rows if not sample.padding] == sorted(set(range(10)) - bad)
    assert not bad.intersection(x for x, _ in rows)
    assert how["on_error"] == "skip" or len(rows) == 10
    assert sorted(sample.index for it in iterations for sample in it.skipped) == sorted(bad)
    assert_restores_exactly(partial(spoilt, kind, bad, **how), steps=7)


@pytest.mark.parametrize("kind", ["indexed", "failing", "iterable"])
def test_a_shard_of_nothing_but_bad_samples_raises(kind):
    pipe = spoilt(kind, range(10), on_error="replace", shard={"shard_id": 0, "num_shards": 2})
    with pytest.raises(OperatorError, match="whole batch was bad"):
        pipe.run()


class Reshuffling:
    def __init__(self):
        self.items, self.rng = np.arange(12).reshape(6, 2), np.random.default_rng(0)

    def __iter__(self):
        self.rng.shuffle(self.items)
        return iter(self.items)


@pytest.mark.parametrize("steps", [0, 1, 7])
def test_an_iterable_that_reshuffles_itself_is_not_rewound_and_goes_on(steps):
    pipe, untouched = (sourced(Reshuffling(), {"num_threads": 0}, cycle=True) for _ in "12")
    take(pipe, steps)
    checkpoint = pipe.checkpoint()
    take(pipe, 2)
    with pytest.raises(CheckpointMismatchError, match="not reproducible"):
        pipe.restore(checkpoint)
    assert take(pipe, 12) == take(untouched, steps + 14)[-12:]
    assert sourced(Reshuffling(), cycle=True).restore(checkpoint) == []


def test_a_generator_function_that_a_rewind_may_have_disturbed_does_not_go_on():
    shared = Reshuffling()

    def batches():
        yield from shared

    pipe = sourced(batches, {"num_threads": 0})
    start, _ = pipe.checkpoint(), pipe.run()
    with pytest.raises(CheckpointMismatchError, match="not reproducible"):
        pipe.restore(start)
    with pytest.raises(OperatorError, match="Create a new pipeline"):
        pipe.run()


class Curriculum:
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter([np.full(2, self.passes > 4)])


def test_an_object_whose_first_passes_agree_is_still_run_through_all():
    pipe = sourced(Curriculum(), cycle=True)
    take(pipe, 4)
    restored = sourced(Curriculum(), {"checkpoint": pipe.checkpoint()}, cycle=True)
    assert play(restored, "rr") == play(pipe, "rr") == [[True, True]] * 2
