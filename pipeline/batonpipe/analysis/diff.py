"""Finds where recordings first part: of runs that should be equal, or of the ranks of a job."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from batonpipe_executor.api.running import Recording, RecordingError

from .compare import Difference, Pair, Run


class Verdict(NamedTuple):
    differences: list[Difference]
    """This has the first divergence, if there is one, and then the faults of the whole job."""
    compared: list[int]
    are_ranks: bool
    has_digests: bool
    remarks: list[str]
    """These caveats are shown even if the recordings agree."""


def compare(recordings: Mapping[str, Recording]) -> Verdict:
    runs = _by_rank(list(itertools.starmap(Run, recordings.items())))
    are_ranks = len({run.rank for run in runs}) > 1
    pairs = [Pair(_reference(runs, run), run) for run in runs[1:]]
    pairs += [Pair(runs[0], pair.other) for pair in pairs if pair.one is not runs[0]]
    # After a restart, the first rank's later recordings hold the iterations that its first lacks.
    later = [run for run in runs[1:] if run.rank == runs[0].rank]
    across = [Pair(each, run) for each in later for run in runs if run.rank != each.rank]
    every = [*pairs, *across, *_repeats(pairs)]
    common = {pair: pair.one.iterations.keys() & pair.other.iterations.keys() for pair in every}
    compared = sorted(set().union(*common.values()))
    found = (_blame(p, index, runs) for index in compared for p in every if index in common[p])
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
    remarks = [f"{run.name} then failed: {run.failure['message']}" for run in runs if run.failure]
    if not all(run.body["checkpoints"] for run in runs):
        remarks.append("Seeds and states were not compared: that needs checkpointing in all.")
    return Verdict(differences, compared, are_ranks, has_digests and not are_ranks, remarks)


def _by_rank(runs: list[Run]) -> list[Run]:
    """Sort by rank. Where one process reads several shards, those count as the ranks."""
    processes = {(run.rank, run.shards) for run in runs}
    if len({(run.rank, run.shards, run.shard) for run in runs}) > len(processes):
        for run in runs:
            run.rank = run.shard
    return sorted(runs, key=lambda run: run.rank)


def _repeats(pairs: Sequence[Pair]) -> Iterator[Pair]:
    for pair in (pair for pair in pairs if pair.same_data):
        yield from (Pair(run, pair.other) for run in pair.one.earlier())
        yield from (Pair(pair.one, run) for run in pair.other.earlier())


def _blame(pair: Pair, index: int, runs: Sequence[Run]) -> Difference | None:
    """Return the first difference, blamed on the second run unless most ranks agree with it."""
    found = pair.first_difference(index)
    if found is None or pair.one.rank == pair.other.rank:
        return found
    rest = [run for run in runs if run not in (pair.one, pair.other) and index in run.iterations]
    ours, theirs = (
        sum(not Pair(side, run).first_difference(index) for run in rest)
        for side in (pair.one, pair.other)
    )
    turned = Pair(pair.other, pair.one).first_difference(index) if theirs > ours else None
    return turned or found


def _reference(runs: Sequence[Run], run: Run) -> Run:
    """Return an earlier run that should have the same data, or else the first."""
    duplicates = (each for each in runs[: runs.index(run)] if Pair(each, run).same_data)
    return next(duplicates, runs[0])


def _failures(pairs: Sequence[Pair]) -> Iterator[Difference]:
    for pair in pairs:
        for run, other in ((pair.one, pair.other), (pair.other, pair.one)):
            if not (failure := run.failure):
                continue
            theirs = other.failure or failure
            is_same_step = theirs["index"] == failure["index"]
            is_another = is_same_step and theirs["message"] != failure["message"]
            if failure["index"] in other.iterations or run.rank != other.rank or is_another:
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
    """Report unequal step counts. Of a rank's several recordings, the furthest counts."""
    ends = {run.rank: run for run in sorted(runs, key=lambda run: run.steps)}.values()
    fewest, most = min(ends, key=lambda run: run.steps), max(ends, key=lambda run: run.steps)
    if fewest.steps != most.steps:
        what = f"rank {fewest.rank} took {fewest.steps} batches, and rank {most.rank} {most.steps}"
        yield Difference("step counts", what, fewest.steps, rank=fewest.rank)


def _overlaps(runs: Sequence[Run]) -> Iterator[Difference]:
    """Report items read twice. Ranks may share a shard, unless that leaves another unread."""
    first, read = runs[0], {run.shard for run in runs}
    is_whole = len({run.rank for run in runs}) >= max(run.body["world"] or 0 for run in runs)
    may_share = first.shards > 1 and (len(read) == first.shards or not is_whole)
    owners: dict[tuple[str, int, int], Run] = {}
    for index in sorted(set().union(*(run.iterations for run in runs))):
        for run in (run for run in runs if index in run.iterations):
            reader = run.body["leader"]
            if not reader:
                continue
            samples = run.iterations[index]["samples"][reader]
            dataset = "{size} {sha256}".format_map(run.body["datasets"][reader])
            for n, item in enumerate(zip(samples["epoch"], samples["index"], strict=True)):
                owner = run if samples["padding"][n] else owners.setdefault((dataset, *item), run)
                is_same_shard = (owner.shard, owner.shards) == (run.shard, run.shards)
                is_meant = may_share if is_same_shard else run.body["readers"][reader]["repeats"]
                if owner.rank != run.rank and not is_meant:
                    cause = (
                        f"Both read shard {run.shard} of {run.shards}: pass shard_id and num_shards"
                        if is_same_shard
                        else "Give all ranks one shuffle_seed and one num_shards"
                    )
                    what = f"ranks {owner.rank} and {run.rank} both read {samples['source'][n]} "
                    what += f"in epoch {item[0]}. {cause}"
                    yield Difference("overlapping shards", what, index, reader, run.rank)
