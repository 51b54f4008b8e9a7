"""Runs the iterations in flight on a pool of threads.

A job is a generator of waves. The tasks of a wave may run at once; when the last has ended, its
worker resumes the generator for the next wave. The policy:

- A free worker takes a task from the oldest job that has one, so no barrier parts the iterations.
- A job's n-th ordered wave starts only after that of the job before it has ended.
- Workers never wait for a task, and jobs are handed out in the order of submission.

`Board` owns all of that state and knows no threads; `ThreadScheduler` adds the lock and workers.
"""

import atexit
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

Task: TypeAlias = Callable[[], None]


class Wave(NamedTuple):
    tasks: Sequence[Task]
    ordered: bool = False


@dataclass(eq=False)
class Job:
    waves: Iterator[Wave]
    tasks: deque[Task] = field(default_factory=deque)
    upcoming: Wave | None = None
    ordered: bool = False
    resuming: bool = False
    turns: int = 0
    running: int = 0
    error: BaseException | None = None
    done: bool = False

    def resume(self) -> None:
        self.upcoming = next(self.waves, None)


class Board:
    """Which task may run next."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()

    def add(self, waves: Iterator[Wave]) -> None:
        job = Job(waves, resuming=True)
        job.tasks.append(job.resume)
        self.jobs.append(job)

    def claim(self) -> tuple[Job, Task] | None:
        previous = None
        for job in self.jobs:
            if job.error is not None:
                return None  # What follows a failure will be thrown away.
            waits = job.ordered and previous is not None and previous.turns <= job.turns
            if job.tasks and not waits:
                job.running += 1
                return job, job.tasks.popleft()
            previous = job
        return None

    def finish(self, job: Job, error: BaseException | None) -> None:
        job.running -= 1
        if error is not None and job.error is None:
            job.error = error
            job.tasks.clear()
        if job.running or job.tasks:
            return
        if job.error is not None or (job.resuming and job.upcoming is None):
            job.done = True
            return
        job.turns += job.ordered
        wave, job.upcoming = job.upcoming, None
        job.resuming = wave is None or not wave.tasks
        job.ordered = wave is not None and wave.ordered
        job.tasks.extend([job.resume] if wave is None or job.resuming else wave.tasks)


class Scheduler(Protocol):
    def start(self) -> None:
        """Start the workers unless they run. After `stop`, they go on where they were."""

    def submit(self, waves: Iterator[Wave]) -> None: ...

    def wait(self) -> None:
        """Block until `collect` needs no other thread. Interrupting this loses nothing."""

    def collect(self) -> None:
        """Finish the oldest job, and raise its error if it had one."""

    def cancel(self) -> None:
        """Drop all jobs, and return when none of their tasks runs."""

    def stop(self) -> None:
        """Tell the workers to end. This never blocks, so a finaliser may call it."""

    def join(self) -> None: ...


class InlineScheduler:
    """Runs each job in the caller's thread when it is collected."""

    def __init__(self) -> None:
        self._jobs: deque[Iterator[Wave]] = deque()

    def submit(self, waves: Iterator[Wave]) -> None:
        self._jobs.append(waves)

    def collect(self) -> None:
        for wave in self._jobs.popleft():
            for task in wave.tasks:
                task()

    def cancel(self) -> None:
        self._jobs.clear()

    def wait(self) -> None:
        """There are no workers to start, await or stop."""

    start = stop = join = wait


class ThreadScheduler:
    """The workers refer to this object but not to the pipeline, which can thus be dropped."""

    def __init__(self, threads: int) -> None:
        self._board = Board()
        lock = threading.RLock()  # A finaliser can call `stop` in a thread that holds it.
        self._work = threading.Condition(lock)
        self._progress = threading.Condition(lock)
        self._stopped = True
        self._cancelling = False
        self._count = threads
        self._threads: list[threading.Thread] = []
        _live.add(self)

    def start(self) -> None:
        if self._stopped:
            self.join()
            self._stopped, self._threads = False, []
            for number in range(self._count):
                thread = threading.Thread(
                    target=self._serve, name=f"batonpipe-{number}", daemon=True
                )
                thread.start()
                self._threads.append(thread)

    def submit(self, waves: Iterator[Wave]) -> None:
        with self._work:
            self._board.add(waves)
            self._work.notify()

    def wait(self) -> None:
        with self._progress:
            while not self._stopped and not self._board.jobs[0].done:
                # Windows delivers Ctrl-C only between waits.
                self._progress.wait(0.2)
            if self._stopped:
                raise RuntimeError("The pipeline was closed while it waited for a batch.")

    def collect(self) -> None:
        with self._work:
            if (error := self._board.jobs[0].error) is not None:
                raise error  # The job stays, and holds back those behind it until `cancel`.
            self._board.jobs.popleft()

    def cancel(self) -> None:
        with self._progress:
            self._cancelling = True
            while any(job.running for job in self._board.jobs):
                self._progress.wait(0.2)
            self._board.jobs.clear()
            self._cancelling = False

    def stop(self) -> None:
        with self._work:
            self._stopped = True
            self._work.notify_all()
            self._progress.notify_all()

    def join(self, timeout: float | None = None) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(timeout)

    def _serve(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        with self._work:
            while not self._stopped and (self._cancelling or not (claim := self._board.claim())):
                self._work.wait()
            if self._stopped or not claim:
                return False
            job, task = claim
            # Each worker wakes one more while work remains, which avoids waking all for one task.
            if any(other.tasks for other in self._board.jobs):
                self._work.notify()
        error = None
        try:
            task()
        except BaseException as raised:
            error = raised
        with self._work:
            self._board.finish(job, error)
            if job.done or self._cancelling:
                self._progress.notify_all()
        return True


_live: weakref.WeakSet[ThreadScheduler] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A kernel must not still be writing when the interpreter frees its buffers."""
    schedulers = list(_live)
    for scheduler in schedulers:
        scheduler.stop()
    for scheduler in schedulers:
        scheduler.join(timeout=1.0)
