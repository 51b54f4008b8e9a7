"""Divides a batch's samples into tasks."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from .flight import Flight
from .scheduler import Task

# Few enough that what one step makes is still in a cache when the next reads it.
_SAMPLES_PER_TASK = 8
_WORTH_A_TASK_SECONDS = 0.004


def chunks(flight: Flight, longest: int, size: int, pieces: int | None = None) -> list[range]:
    """Split `size` samples, by default finely enough that all threads stay busy to the end."""
    length = max(1, min(longest, size // (pieces or 4 * max(1, flight.runtime.settings.threads))))
    return [range(i, min(i + length, size)) for i in range(0, size, length)]


def tasks_for(
    flight: Flight, run: Callable[[Sequence[int]], None], samples: Sequence[int], work: Hashable
) -> list[Task]:
    """A task for each chunk. `work` names work that never blocks, or is None.

    Such work gets fewer tasks where it has been cheap, since each costs hand-offs of the GIL.
    """
    paces, size = flight.runtime.paces, len(samples)
    parts = chunks(flight, _SAMPLES_PER_TASK, size)
    if work in paces and (worth := int(paces[work] * size / _WORTH_A_TASK_SECONDS) or 1) < len(
        parts
    ):
        parts = [range(n * size // worth, (n + 1) * size // worth) for n in range(worth)]

    def timed(part: Sequence[int]) -> None:
        start = time.thread_time()
        run(part)
        pace = (time.thread_time() - start) / len(part)
        paces[work] = (pace + paces.get(work, pace)) / 2

    return [partial(run if work is None else timed, samples[p.start : p.stop]) for p in parts]
