"""Finds where recordings first part: of runs that should be equal, or of the ranks of a job."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from batonpipe_executor.recording import Recording, RecordingError

from .checks import Difference, Pair
from .run import Run


class Verdict(NamedTuple):
    differences: list[Difference]
    """The first divergence, if there is one, and then the faults of the job as a whole."""
    compared: list[int]
    are_ranks: bool
    has_digests: bool


def compare(recordings: Mapping[str, Recording]) -> Verdict:
    runs = sorted(itertools.starmap(Run, recordings.items()), key=lambda run: run.rank)
    are_ranks = len({run.rank for run in runs}) > 1
    pairs = [Pair(_reference(runs, run), run) for run in runs[1:]]
    pairs += [Pair(runs[0], run) for run in runs[1:] if _reference(runs, run) is not runs[0]]
    common = {pair: pair.one.iterations.keys() & pair.other.iterations.keys() for pair in pairs}
    compared = sorted(set().union(*common.values()))
    found = (p.first_difference(index) for index in compared for p in pairs if index in common[p])
    first = [*itertools.islice(filter(None, found), 1), *_failures(pairs)]
    differences = sorted(first, key=lambda each: each.iteration or 0)[:1]
    if are_ranks:
        differences += [*_missing(runs), *_unequal(runs), *itertools.islice(_overlaps(runs), 1)]
    for pair in pairs if not differences else ():
        if not common[pair]:
            one, other = (f"{r.name} has {recordings[r.name]!r}" for r in (pair.one, pair.other))
            raise RecordingError(
                f"There is nothing to compare: {one}, and {other}. "
                "Dump both after the same batch, or raise record_iterations."
            )
    has_digests = all(each["digests"] for run in runs for each in run.iterations.values())
    return Verdict(differences, compared, are_ranks, has_digests and not are_ranks)


def _reference(runs: Sequence[Run], run: Run) -> Run:
    """An earlier run that should have the same data, or else the first."""
    twins = (each for each in runs[: runs.index(run)] if Pair(each, run).same_data)
    return next(twins, runs[0])


def _failures(pairs: Sequence[Pair]) -> Iterator[Difference]:
    for pair in pairs:
        for run, other in ((pair.one, pair.other), (pair.other, pair.one)):
            failure = run.failure
            if failure and (failure["index"] in other.iterations or run.rank != other.rank):
                what = f"{run.name} failed here: {failure['message']}"
                yield Difference("failure", what, failure["index"], failure["operator"], run.rank)


def _missing(runs: Sequence[Run]) -> Iterator[Difference]:
    world = max(max(run.body["world"] or 0, run.shards) for run in runs)
    present = {run.rank for run in runs}
    if lacking := list(itertools.islice((r for r in range(world) if r not in present), 17)):
        ranks = ", ".join(map(str, lacking[:16])) + " and more" * (len(lacking) > 16)
        what = f"the job has {world} ranks, and there is no recording of rank {ranks}"
        yield Difference("missing rank", what, rank=lacking[0])


def _unequal(runs: Sequence[Run]) -> Iterator[Difference]:
    fewest, most = min(runs, key=lambda run: run.steps), max(runs, key=lambda run: run.steps)
    if fewest.steps != most.steps:
        what = f"rank {fewest.rank} took {fewest.steps} batches, and rank {most.rank} {most.steps}"
        yield Difference("step counts", what, fewest.steps, rank=fewest.rank)


def _overlaps(runs: Sequence[Run]) -> Iterator[Difference]:
    """Ranks may share a shard, as under tensor parallelism, unless that leaves another unread."""
    first, read = runs[0], {run.shard for run in runs}
    is_whole = len({run.rank for run in runs}) >= max(run.body["world"] or 0 for run in runs)
    may_share = first.shards > 1 and (len(read) == first.shards or not is_whole)
    owners: dict[tuple[int, int], Run] = {}
    for index in sorted(set().union(*(run.iterations for run in runs))):
        for run in (run for run in runs if index in run.iterations):
            leader = run.body["leader"]
            if not leader:
                continue
            samples = run.iterations[index]["samples"][leader]
            for n, item in enumerate(zip(samples["epoch"], samples["index"], strict=True)):
                owner = run if samples["padding"][n] else owners.setdefault(item, run)
                is_same_shard = (owner.shard, owner.shards) == (run.shard, run.shards)
                is_meant = may_share if is_same_shard else run.body["readers"][leader]["repeats"]
                if owner.rank != run.rank and not is_meant:
                    cause = (
                        f"Both read shard {run.shard} of {run.shards}: pass shard_id and num_shards"
                        if is_same_shard
                        else "Give all ranks one shuffle_seed and one num_shards"
                    )
                    what = f"ranks {owner.rank} and {run.rank} both read {samples['source'][n]} "
                    what += f"in epoch {item[0]}. {cause}"
                    yield Difference("overlapping shards", what, index, leader, run.rank)
