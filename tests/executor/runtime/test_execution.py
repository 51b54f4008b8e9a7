"""Pipelining, errors in order, bounded work ahead, and threads that end."""

import contextlib
import gc
import os
import sys
import threading
import tracemalloc
import warnings
from inspect import CO_GENERATOR

import numpy as np
import pytest

from batonpipe import Batch, Context, OperatorError, Pipeline, Sample, fn, per_batch, per_sample
from batonpipe_executor.runtime.scheduler import RunQueue, TaskGroup
from support.graphs import content, ours, take
from support.pictures import training, write_photos

PATIENCE = 30


def numbered(lib, size=100):
    return lib.fn.readers.file(files=[__file__] * size)[1]


def workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("batonpipe")}


@per_sample
def visit(label: Sample, *, action) -> Sample:
    action(label.data.item())
    return label


def test_a_later_iteration_runs_while_an_earlier_one_is_stuck():
    later_ran = threading.Event()

    def action(number):
        if number == 0:
            assert later_ran.wait(PATIENCE)
        if number == 5:
            later_ran.set()

    graph = lambda lib: visit(numbered(lib), action=action)  # noqa: E731
    with ours(graph, batch_size=2, num_threads=2, prefetch_queue_depth=3) as pipe:
        assert [pipe.run()[0].as_array().ravel().tolist() for _ in range(2)] == [[0, 1], [2, 3]]


def test_the_samples_of_a_batch_run_on_all_threads_at_once():
    meeting = threading.Barrier(4, timeout=PATIENCE)
    graph = lambda lib: visit(numbered(lib), action=lambda n: n < 4 and meeting.wait())  # noqa: E731
    with ours(graph, batch_size=4, num_threads=4, prefetch_queue_depth=1) as pipe:
        assert pipe.run()[0].as_array().ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("depth", [1, 3])
def test_work_runs_ahead_by_the_depth_and_no_further(depth):
    seen, caught_up = [], threading.Event()

    def action(number):
        seen.append(number)
        if len(seen) == 1 + depth:
            caught_up.set()

    graph = lambda lib: visit(numbered(lib), action=action)  # noqa: E731
    with ours(graph, batch_size=1, num_threads=2, prefetch_queue_depth=depth) as pipe:
        pipe.run()
        assert caught_up.wait(PATIENCE)
        threading.Event().wait(0.05)
    assert sorted(seen) == list(range(1 + depth))


def test_no_threads_means_the_callers_thread_and_no_work_ahead():
    calls = []
    pipe = ours(
        lambda lib: visit(numbered(lib), action=lambda _: calls.append(threading.get_ident()))
    )
    pipe.run()
    assert calls == [threading.get_ident()] * 4


def test_the_board_serves_the_oldest_job_and_keeps_ordered_waves_in_turn():
    def job(name):
        yield TaskGroup([lambda: log.append(f"{name} ordered")], ordered=True)
        yield TaskGroup([lambda: log.append(f"{name} free")])

    def run(claimed):
        claimed[1]()
        queue.finish(claimed[0], None)

    log, queue = [], RunQueue()
    queue.add(job("old"), []), queue.add(job("new"), [])
    slow_start = queue.claim()
    run(queue.claim())
    assert (
        queue.claim() is None
    )  # The new job is at its ordered group, and the old one is not past.
    run(slow_start)
    while claimed := queue.claim():
        run(claimed)
    assert log == ["old ordered", "old free", "new ordered", "new free"]
    assert all(job.done for job in queue.jobs)


@pytest.mark.parametrize("threads", [0, 1, 4])
def test_an_error_comes_after_all_earlier_batches_and_loses_nothing(tmp_path, threads):
    root, reader = write_photos(tmp_path), {"random_shuffle": False}
    expected = take(training(root, reader, batch_size=2, num_threads=0), 5)
    victims = {path: path.read_bytes() for path in sorted(root.glob("*/*"))[5:8]}
    with training(root, reader, batch_size=2, num_threads=threads, prefetch_queue_depth=4) as pipe:
        pipe.build()
        for path in victims:
            path.unlink()
        assert take(pipe, 2) == expected[:2]
        for _ in range(2):
            with pytest.raises(
                OperatorError, match=r'"Reader" \(readers.file, pictures.py:\d+'
            ) as info:
                pipe.run()
            assert (info.value.iteration, info.value.sample) == (2, 1)
            assert info.value.source == str(next(iter(victims))) in str(info.value)
        last_good = pipe.checkpoint()
        for path, data in victims.items():
            path.write_bytes(data)
        assert take(pipe, 3) == expected[2:]
    assert take(training(root, reader, batch_size=2, checkpoint=last_good), 3) == expected[2:]


@pytest.mark.parametrize("threads", [0, 3])
def test_of_several_bad_samples_the_first_is_reported_with_its_cause(threads):
    graph = lambda lib: visit(numbered(lib), action=lambda n: 1 / (n < 13))  # noqa: E731
    with (
        ours(graph, batch_size=40, num_threads=threads) as pipe,
        pytest.raises(OperatorError) as info,
    ):
        pipe.run()
    assert info.value.sample == 13
    assert isinstance(info.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("threads", [0, 2])
def test_an_interrupt_loses_no_batch(threads):
    interrupts = [KeyboardInterrupt()]

    def action(number):
        if number == 6 and interrupts:
            raise interrupts.pop()

    with ours(lambda lib: visit(numbered(lib), action=action), num_threads=threads) as pipe:
        pipe.run()
        with pytest.raises(KeyboardInterrupt):
            pipe.run()
        assert pipe.run()[0].as_array().ravel().tolist() == [4, 5, 6, 7]


def test_close_and_with_join_all_threads_and_keep_what_was_delivered(photos):
    before = workers()
    with training(photos, num_threads=3) as pipe:
        outputs = pipe.run()
        expected = content(outputs)
        assert len(workers() - before) == 3
    assert not workers() - before
    pipe.close()
    assert content(outputs) == expected
    assert pipe.checkpoint() == pipe.last_iteration.checkpoint.to_bytes()
    with pytest.raises(RuntimeError, match="closed"):
        pipe.run()


def test_a_block_that_writes_the_graph_joins_its_threads_but_leaves_the_pipeline_usable():
    before = workers()
    with Pipeline(batch_size=2, num_threads=2) as pipe:
        pipe.set_outputs(fn.readers.file(files=[__file__] * 9)[1])
        pipe.run()
    assert not workers() - before
    assert pipe.run()[0].as_array().ravel().tolist() == [2, 3]


def test_a_dropped_pipeline_ends_its_threads(photos):
    before = workers()
    pipe = training(photos)
    pipe.run()
    started = workers() - before
    del pipe
    for thread in started:
        thread.join(PATIENCE)
    assert started
    assert not started & workers()


def test_a_forked_child_gets_an_error_instead_of_a_deadlock(photos):
    with training(photos) as pipe, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pipe.run()
        if (child := os.fork()) == 0:
            try:
                pipe.run()
            except RuntimeError as error:
                os._exit(0 if "forked" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


def test_buffers_are_reused_without_the_garbage_collector(photos):
    training(photos, num_threads=0).run()  # Loads the kernels.
    # CPython can crash if tracing stops while another thread allocates, so none may be running.
    gc.collect()
    for thread in workers():
        thread.join(PATIENCE)
    gc.disable()
    tracemalloc.start()
    try:
        # The batches are too large to take turns in the same blocks with the decoder's scratch.
        with training(photos, size=416) as pipe:
            addresses = {pipe.run()[0].data_ptr() for _ in range(50)}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert len(addresses) <= 6
    assert peak < 8 * 4 * 3 * 416 * 416 * 4


def test_changing_a_delivered_batch_changes_no_later_one():
    pipe = ours(lambda lib: lib.types.Constant([1, 2]))
    pipe.run()[0].as_array()[...] = 9
    assert pipe.run()[0].at(0).tolist() == [1, 2]


def test_each_iteration_has_its_own_trace_of_the_operators_as_written(photos):
    with training(photos) as pipe:
        first, second, _ = pipe
    crop = "decoders.image_random_crop"
    assert list(first.trace) == [
        "Reader",
        crop,
        "resize",
        "random.coin_flip",
        "crop_mirror_normalize",
    ]
    assert first.trace[crop].shapes != second.trace[crop].shapes
    assert first.trace[crop].shapes == (
        tuple((*w[2:], 3) for w in first.trace[crop].values["window"]),
    )
    resize = first.trace["resize"]
    assert (resize.shapes, resize.dtypes) == ((((16, 16, 3),) * 4,), (np.uint8,))
    assert first.trace["Reader"].dtypes == (np.uint8, np.int32)
    for entry in first.trace.values():
        assert entry.device == "cpu"
        assert entry.seconds > 0
        assert entry.start < entry.end
        assert entry.location.startswith("pictures.py:")


def test_unused_nodes_do_not_run_unless_preserved():
    calls = []

    @per_batch
    def probe(*, tag: str, context: Context) -> Batch:
        calls.append(tag)
        return Batch(np.zeros(context.batch_size))

    def graph(lib):
        probe(tag="unused"), probe(tag="kept", preserve=True)
        lib.fn.readers.file(file_root="no/such/folder"), lib.fn.random.uniform().gpu()
        return probe(tag="output")

    ours(graph).run()
    assert calls == ["kept", "output"]


def test_a_dropped_pipeline_ends_its_threads_after_an_error_too():
    before = workers()
    pipe = ours(lambda lib: lib.fn.readers.file(files=["no such file"]), num_threads=2)
    with contextlib.suppress(OperatorError):
        pipe.run()
    started = workers() - before
    del pipe
    gc.collect()
    for thread in started:
        thread.join(PATIENCE)
    assert started
    assert not started & workers()


@pytest.mark.parametrize("threads", [0, 2])
def test_an_interrupt_at_any_call_inside_run_loses_nothing_and_blocks_nothing(threads):
    def interrupt_at(count):
        def profile(frame, event, _):
            nonlocal count
            # Python ignores exceptions in finalisers, and in generators that are being closed.
            ignores = frame.f_code.co_name == "__del__" or frame.f_code.co_flags & CO_GENERATOR
            if event in ("call", "c_return") and not ignores and (count := count - 1) == 0:
                raise KeyboardInterrupt

        return profile

    numbers, interrupted = [], 0
    with ours(lambda lib: numbered(lib, 9999), batch_size=1, num_threads=threads) as pipe:
        for count in range(2, 400):
            numbers.append(pipe.run()[0].at(0).item())
            sys.setprofile(interrupt_at(count))
            try:
                outputs = pipe.run()
            except KeyboardInterrupt:
                outputs = None
            finally:
                sys.setprofile(None)
            interrupted += outputs is None
            numbers += [] if outputs is None else [outputs[0].at(0).item()]
    assert numbers == list(range(len(numbers)))
    assert interrupted > 40


def test_an_error_names_the_file_of_each_reader_that_feeds_it():
    def graph(lib):
        photo, other = (lib.fn.readers.file(files=[f])[0] for f in (__file__, np.__file__))
        return photo + other

    with pytest.raises(OperatorError, match=r"test_execution\.py and .*__init__\.py"):
        ours(graph).run()
