"""Assertions about your own pipelines, for any test runner. They compare to the bit.

A failure is an `AssertionError` that names the first iteration, output and sample that differ.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array
from batonpipe_executor.api.running import IterationData
from batonpipe_executor.errors import CheckpointError, CheckpointMismatchError

from . import checks
from .pipeline import Pipeline

__all__ = ["assert_pipelines_equal", "assert_restores_exactly", "assert_survives_resharding"]


class _RefusalError(AssertionError, CheckpointMismatchError):
    """A test fails because a pipeline refuses a checkpoint. Either base class catches it."""


class _Batch(NamedTuple):
    """An iteration on the host. `ends` counts the epochs that sources ended just before it."""

    iteration: IterationData
    outputs: list[list[Array]]
    ends: int

    def name(self, sample: int) -> str:
        record = self.iteration.samples[sample]
        return f"sample {sample}" + (f" ({record.source})" if record.source else "")


def _batches(pipe: Pipeline, limit: int) -> Iterator[_Batch]:
    """Yield up to `limit` batches across the ends of epochs, or as many as a finite source has."""
    ends = 0
    while limit > 0 and ends < 2:
        try:
            outputs = pipe.run()
        except StopIteration:
            pipe.reset()
            ends += 1
            continue
        assert pipe.last_iteration is not None
        arrays = [[np.asarray(sample) for sample in batch.as_cpu()] for batch in outputs]
        yield _Batch(pipe.last_iteration, arrays, ends)
        limit, ends = limit - 1, 0


def _array_difference(found: Array, expected: Array, atol: float) -> str | None:
    for aspect in ("dtype", "shape"):
        if getattr(found, aspect) != getattr(expected, aspect):
            return f"its {aspect} is {getattr(found, aspect)}, not {getattr(expected, aspect)}"
    if found.tobytes() == expected.tobytes():
        return None
    if atol:
        wrong = ~np.isclose(found, expected, rtol=0, atol=atol, equal_nan=True)
    else:
        bits = f"u{found.dtype.itemsize}"
        wrong = found.view(bits) != expected.view(bits)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum():,} of its {wrong.size:,} values differ, "
        f"first at {list(first)}: {found[first]}, not {expected[first]}"
    )


def _difference(found: _Batch, expected: _Batch, atol: float) -> str | None:
    if len(found.outputs) != len(expected.outputs):
        return f": it has {len(found.outputs)} outputs, not {len(expected.outputs)}"
    for output, (ours, theirs) in enumerate(zip(found.outputs, expected.outputs, strict=True)):
        for sample, pair in enumerate(zip(ours, theirs, strict=False)):
            if problem := _array_difference(*pair, atol):
                return f", output {output}, {expected.name(sample)}: {problem}"
        if len(ours) != len(theirs):
            return f", output {output}: it has {len(ours)} samples, not {len(theirs)}"
        layouts = [each.iteration.outputs[output].layout() for each in (found, expected)]
        if layouts[0] != layouts[1]:
            return ', output {}: its layout is "{}", not "{}"'.format(output, *layouts)
    return None


def _account(batch: _Batch) -> dict[str, Any]:
    """Return what an iteration says about itself, apart from where its files lie."""
    iteration = batch.iteration
    return {
        "index": iteration.index,
        "epoch": iteration.epoch,
        "count of epoch ends before it": batch.ends,
        "samples": [(each.epoch, each.index, each.padding) for each in iteration.samples],
        "skipped": [(each.epoch, each.index) for each in iteration.skipped],
    }


def assert_pipelines_equal(
    first: Pipeline, second: Pipeline, steps: int = 10, *, atol: float = 0
) -> None:
    """Run both for `steps` batches from where they stand, and compare their outputs.

    With `atol`, values may differ by that much.
    """
    steps = checks.at_least(1, "steps", steps)
    expected, found = _batches(first, steps), _batches(second, steps)
    for step in range(steps):
        theirs, ours = next(expected, None), next(found, None)
        if theirs is None or ours is None:
            if theirs is not ours or not step:
                which = "first" if theirs is None else "second"
                raise AssertionError(f"The {which} pipeline ends after {step} batches.")
            return
        if problem := _difference(ours, theirs, atol):
            index = theirs.iteration.index
            raise AssertionError(f"The second pipeline differs in iteration {index}{problem}.")


def assert_restores_exactly(
    make: Callable[[], Pipeline], steps: int = 10, *, compare: int = 3
) -> None:
    """Check that a new pipeline continues from the checkpoint before each of `steps` batches.

    `make()` returns a new pipeline with new sources, as after a restart. Each checkpoint goes
    through its bytes, and the next `compare` batches must equal those of one unbroken run.
    """
    steps, compare = checks.at_least(1, "steps", steps), checks.at_least(1, "compare", compare)
    with closing(make()) as pipe:
        checkpoints, unbroken = [pipe.checkpoint()], []
        for batch in _batches(pipe, steps + compare - 1):
            unbroken.append(batch)
            checkpoints.append(pipe.checkpoint())
    if not unbroken:
        raise AssertionError("The pipeline gives no batch.")
    for step in range(min(steps, len(unbroken))):
        expected, context = unbroken[step : step + compare], f"Restored after {step} batches,"
        with closing(make()) as pipe:
            _restore(pipe, checkpoints[step], context)
            found = list(_batches(pipe, len(expected)))
        for ours, theirs in zip(found, expected, strict=False):
            problem, wanted = _difference(ours, theirs, 0), _account(theirs)
            for name, value in _account(ours).items():
                if not problem and value != wanted[name]:
                    problem = f": it has {name} {value}, not {wanted[name]}"
            if problem:
                where = f"iteration {theirs.iteration.index}{problem}"
                raise AssertionError(f"{context} the pipeline differs in {where}.")
        if len(found) < len(expected):
            raise AssertionError(f"{context} the pipeline ends after {len(found)} more.")


def _restore(pipe: Pipeline, checkpoint: bytes, context: str) -> None:
    try:
        pipe.restore(checkpoint)
    except CheckpointError as error:
        raise _RefusalError(f"{context} the pipeline refuses: {error}") from error


def assert_survives_resharding(
    make: Callable[[int, int], Pipeline],
    shards: Sequence[int] = (4, 3, 1),
    steps: int = 2,
    *,
    compare_outputs: bool = True,
) -> None:
    """Check that a run loses and repeats nothing while its number of shards changes.

    `make(shard_id, num_shards)` returns one rank's new pipeline. The run takes `steps` batches on
    each of `shards` in turn, passing on the last rank's checkpoint, and then ends its epoch. Every
    epoch must have the samples of an unbroken run on the first of `shards`, each as often, with the
    same outputs. Where each rank has its own seed, pass `compare_outputs=False`.
    """
    steps = checks.at_least(0, "steps", steps)
    if len(shards) < 2:
        raise ValueError("shards needs at least two numbers of shards.")
    seen: list[_SeenSample] = []
    checkpoint = start = None
    for stage, count in enumerate(shards):
        with ExitStack() as stack:
            ranks = _world(make, count, checkpoint, stack)
            start = start or ranks[-1].checkpoint()
            for pipe in ranks:
                seen += _seen_samples(_batches(pipe, steps), count)
            if stage == len(shards) - 1:
                last = max((each.item[0] for each in seen), default=0)
                for pipe in ranks:
                    seen += _seen_samples(_through(pipe, last), count)
            checkpoint = ranks[-1].checkpoint()

    expected: dict[tuple[int, int], list[_SeenSample]] = {}
    with ExitStack() as stack:
        for pipe in _world(make, shards[0], start, stack):
            for each in _seen_samples(_through(pipe, last), shards[0]):
                if each.item[0] <= last:
                    expected.setdefault(each.item, []).append(each)
    counts: Counter[tuple[int, int]] = Counter()
    for each in (each for each in seen if each.item[0] <= last):
        counts[each.item] += 1
        where = f"On {each.shards} shards, iteration {each.iteration}"
        if counts[each.item] > len(expected.get(each.item, ())):
            raise AssertionError(f"{where}, {each.name} is one too many in its epoch.")
        # A weighted reader can give an item twice in an epoch, with other random values.
        problems = [each.difference(other) for other in expected[each.item]]
        if compare_outputs and all(problems):
            raise AssertionError(f"{where} differs from the unbroken run in {problems[0]}.")
    for (epoch, index), wanted in sorted(expected.items()):
        if counts[epoch, index] < len(wanted):
            raise AssertionError(f"Epoch {epoch} has lost item {index} ({wanted[0].source}).")


class _SeenSample(NamedTuple):
    """One sample that a run gave. It holds digests, since a whole epoch of them is kept."""

    item: tuple[int, int]
    """This is the sample's epoch, and its index in the dataset."""
    source: str | None
    shards: int
    iteration: int
    name: str
    digests: tuple[bytes, ...]

    def difference(self, other: "_SeenSample") -> str | None:
        for output, (ours, theirs) in enumerate(zip(self.digests, other.digests, strict=True)):
            if ours != theirs:
                return f"output {output}, {self.name}"
        return None


def _seen_samples(batches: Iterator[_Batch], shards: int) -> Iterator[_SeenSample]:
    for batch in batches:
        for row, record in enumerate(batch.iteration.samples):
            if not record.padding:
                digests = tuple(_digest(samples[row]) for samples in batch.outputs)
                item, index = (record.epoch, record.index), batch.iteration.index
                yield _SeenSample(item, record.source, shards, index, batch.name(row), digests)


def _digest(array: Array) -> bytes:
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).digest()[:16]


def _world(
    make: Callable[[int, int], Pipeline], count: int, checkpoint: bytes | None, stack: ExitStack
) -> list[Pipeline]:
    count = checks.at_least(1, "Each of shards", count)
    ranks = [stack.enter_context(closing(make(rank, count))) for rank in range(count)]
    for rank, pipe in enumerate(ranks):
        meta: dict[str, Any] = next(iter(pipe.reader_meta().values()), {})
        if (meta.get("shard_id"), meta.get("number_of_shards")) != (rank, count):
            raise AssertionError("make() must pass shard_id and num_shards to the first reader.")
        if checkpoint is not None:
            _restore(pipe, checkpoint, f"As shard {rank} of {count},")
    return ranks


def _through(pipe: Pipeline, epoch: int) -> Iterator[_Batch]:
    while pipe._built().epoch <= epoch and (batch := next(_batches(pipe, 1), None)):
        yield batch
