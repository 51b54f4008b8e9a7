"""Light iterations move to the consumer's thread and back, and nothing else changes."""

import numpy as np
import pytest

from batonpipe import fn, types
from batonpipe_executor.runtime import prefetch
from support.graphs import compute, ours, take


def graph(_):
    return fn.random.uniform(shape=3) * 2


def test_moving_between_threads_keeps_the_order_and_the_checkpoints(monkeypatch):
    pipe, oracle, seen = ours(graph, num_threads=2, prefetch_queue_depth=3), ours(graph), set()
    for limit in (1e9, 0, 1e9, 0, 0, 1e9):
        monkeypatch.setattr(prefetch, "_INLINE_SECONDS", limit)
        assert take(pipe, 2) == take(oracle, 2)
        seen.add(tuple(each.runs_inline for each in pipe._executor._queue.iterations))
        assert pipe.checkpoint() == oracle.checkpoint()
    pipe.seek(0, 1), oracle.seek(0, 1)
    assert take(pipe, 5) == take(oracle, 5)
    assert any(len(set(each)) == 2 for each in seen)


@pytest.mark.parametrize("more", [lambda x: fn.python_function(x, function=abs), None])
def test_what_may_block_stays_with_the_workers(monkeypatch, photos, more):
    monkeypatch.setattr(prefetch, "_INLINE_SECONDS", 1e9)
    own = lambda _: more(graph(_)) if more else fn.readers.file(file_root=photos)[1]  # noqa: E731
    with ours(own, num_threads=1) as pipe:
        take(pipe, 4)
        assert [each.runs_inline for each in pipe._executor._queue.iterations] == [False] * 2


def test_the_callers_numpy_settings_do_not_reach_the_operators():
    with np.errstate(all="raise"):
        assert compute(lambda _: fn.cast(graph(_) * 1e-30, dtype=types.FLOAT16))[0].max() == 0


@pytest.mark.parametrize("settings", [{"on_error": "skip"}, {"enable_checkpointing": False}])
def test_no_iteration_is_light_where_an_interrupt_could_cost_a_sample(monkeypatch, settings):
    monkeypatch.setattr(prefetch, "_INLINE_SECONDS", 1e9)
    with ours(graph, num_threads=1, **settings) as pipe:
        take(pipe, 4)
        assert not any(each.runs_inline for each in pipe._executor._queue.iterations)
