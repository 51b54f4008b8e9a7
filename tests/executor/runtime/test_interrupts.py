"""Wherever an interrupt lands, it leaves no lock held and no thread waiting for ever."""

import contextlib
import itertools
import re
import signal
import sys
import threading
import time
from inspect import CO_GENERATOR
from pathlib import Path

import numpy as np
import pytest

import batonpipe
import batonpipe_executor
from batonpipe import fn
from batonpipe_executor.locks import Future, Lock, ThreadPool
from support.graphs import ours

PATIENCE = 30


def interrupted(count, function, *arguments):
    """The call's result, or None if it reaches the `count`-th place where Ctrl-C can land."""

    def profile(frame, event, _):
        nonlocal count
        # Python ignores exceptions in finalisers, and in generators that are being closed.
        ignores = frame.f_code.co_name == "__del__" or frame.f_code.co_flags & CO_GENERATOR
        ignores = ignores or frame.f_code.co_filename.endswith(("weakref.py", "_weakrefset.py"))
        if event in ("call", "c_return") and not ignores and (count := count - 1) == 0:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        return function(*arguments)
    except KeyboardInterrupt:
        return None
    finally:
        count = -1
        sys.setprofile(None)


def returns_in_another_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return not thread.is_alive()


def numbers_despite_interrupts(pipe, before_each=lambda: None):
    """Interrupt a run at each call in turn, until twenty runs in a row have ended before it."""
    numbers, unbroken = [], 0
    for count in itertools.count(1):
        before_each()
        numbers.append(pipe.run()[0].at(0).item())
        outputs = interrupted(count, pipe.run)
        numbers += [] if outputs is None else [outputs[0].at(0).item()]
        if (unbroken := 0 if outputs is None else unbroken + 1) == 20:
            return numbers


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_a_real_signal_leaves_no_lock_held():
    before, lock = signal.signal(signal.SIGVTALRM, signal.default_int_handler), Lock()
    try:
        for _ in range(50):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                while True:
                    with lock:
                        pass
            with pytest.raises(RuntimeError, match="un-acquired"):
                lock.release()
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("action", [Future.cancel, lambda future: future.wait(0.001)])
def test_a_future_can_be_finished_after_an_interrupt(action):
    for count in range(1, 40):
        future = Future()
        interrupted(count, action, future)
        assert returns_in_another_thread(future.run, int)
        assert future.is_done


def test_an_interrupted_pool_closes_and_threads_still_start():
    for count in range(1, 120):
        pool = ThreadPool(2, "interrupted")
        interrupted(count, lambda pool: pool.submit(int).result(), pool)
        assert returns_in_another_thread(pool.close)


def test_a_single_worker_is_still_woken():
    def graph(_):
        return fn.readers.file(files=[__file__] * 9999)[1]

    settings = {"num_threads": 1, "prefetch_queue_depth": 1, "timeout": PATIENCE}
    with ours(graph, batch_size=1, **settings) as pipe:
        # The pause lets the worker fall asleep, so that it needs waking.
        numbers = numbers_despite_interrupts(pipe, lambda: time.sleep(0.002))
    assert numbers == list(range(len(numbers)))


@pytest.mark.parametrize("parallel, timeout", [(True, None), (False, PATIENCE)])
def test_a_source_in_a_process_or_a_thread_goes_on(parallel, timeout):
    def graph(_):
        number = lambda info: np.array(info.idx_in_epoch)  # noqa: E731
        return fn.external_source(number, batch=False, parallel=parallel)

    with ours(graph, batch_size=1, num_threads=1, timeout=timeout) as pipe:
        numbers = numbers_despite_interrupts(pipe)
    assert numbers == list(range(len(numbers)))


def test_another_thread_can_still_feed():
    fed = itertools.count()
    with ours(lambda _: fn.external_source(name="x", blocking=True), batch_size=1) as pipe:

        def feed_two():
            for _ in range(2):
                assert returns_in_another_thread(pipe.feed_input, "x", np.array([next(fed)]))

        numbers = numbers_despite_interrupts(pipe, feed_two)
    assert numbers == list(range(len(numbers)))


def test_no_module_takes_the_standard_librarys_locks():
    unsafe = re.compile(
        r"threading\.(R?Lock|Event|\w*Semaphore|Condition)\(\)"
        r"|from concurrent\.futures import .*\b(Future|ThreadPoolExecutor)\b"
    )
    folders = [Path(package.__file__).parent for package in (batonpipe, batonpipe_executor)]
    paths = [path for folder in folders for path in folder.rglob("*.py")]
    found = [path.name for path in paths if unsafe.search(path.read_text("utf-8"))]
    # These two use their thread pools only on workers, which take no interrupts.
    assert sorted(found) == ["streams.py", "worker.py"]
