"""`for iteration in pipe` takes as many steps on every rank, and drops what it safely can."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonpipe import OperatorError, fn
from batonpipe.testing import assert_restores_exactly
from support.graphs import content, ours, take
from support.numbers import numbered, values

orders = st.sets(st.sampled_from(["random_shuffle", "stick_to_shard", "pad_last_batch"]))


@given(st.integers(5, 60), st.integers(1, 5), st.integers(1, 12), orders, st.integers(0, 3))
def test_ranks_loop_in_step_over_the_batches_of_run(size, shards, batch_size, order, start):
    def make(rank, **settings):
        reader = dict.fromkeys(order, True) | {"shard_id": rank, "num_shards": shards}
        return numbered(size, reader, batch_size=batch_size, **settings)

    lengths, seen = set(), set()
    for rank in range(shards):
        pipe, loops = make(rank), []
        for _ in range(4):
            loops.append(list(pipe))
            pipe = make(rank, checkpoint=pipe.checkpoint())
        lengths.add(tuple(map(len, loops)))
        iterations = [each for loop in loops for each in loop]
        assert [content(each.outputs) for each in iterations] == take(make(rank), len(iterations))
        seen |= {(s.epoch, s.index) for each in iterations for s in each.samples}
    assert len(lengths) == 1
    assert seen >= {(epoch, index) for epoch in range(4) for index in range(size)}

    if size // shards >= batch_size:
        ranks = [make(rank) for rank in range(shards)]
        for pipe in ranks:
            pipe.seek(start)
        assert len({(len(list(pipe)), len(list(pipe))) for pipe in ranks}) == 1


def failing(bad, size=8, **settings):
    def graph(_):
        x = fn.readers.dataset(range(size))
        return fn.python_function(x, function=lambda x: x + 0 // (int(x) not in bad))

    return ours(graph, **{"batch_size": 2, "on_error": "skip"} | settings)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("bad", [{0, 1}, {2, 3, 4, 5}, {6, 7}])
def test_a_pipeline_that_runs_alone_drops_a_wholly_bad_batch(bad, threads):
    pipe = failing(bad, num_threads=threads)
    loops = [list(pipe) for _ in "12"]
    for epoch, loop in enumerate(loops):
        assert [x for each in loop for x in values(each.outputs)] == sorted(set(range(8)) - bad)
        assert {each.epoch for each in loop} == {epoch}
    skipped = [s.index for loop in loops for each in loop for s in each.skipped if s.epoch == 0]
    assert skipped == sorted(bad)
    assert_restores_exactly(lambda: failing(bad, num_threads=threads))


def test_a_long_run_of_bad_files_is_passed_and_a_dataset_of_them_raises():
    assert values(failing(range(100), size=300, batch_size=1).run()) == [100]
    with pytest.raises(OperatorError, match="whole batch was bad"):
        list(failing(range(8)))


def test_a_rank_of_a_job_keeps_its_step_although_its_reader_is_unsharded(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [each.samples[0].padding for each in failing({2, 3})] == [False, True, False, False]
