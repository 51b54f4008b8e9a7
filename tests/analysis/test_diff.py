"""`batonpipe diff` names the first place where runs or ranks part."""

import functools
import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

from batonpipe import OperatorError, fn, pipeline_def, types
from batonpipe.command import main
from support.graphs import take

ITEMS = [np.arange(2 + n % 5, dtype=np.int32) + n for n in range(24)]


@pipeline_def(batch_size=2, seed=1, num_threads=0, record_digests=True)
def graph(items=ITEMS, width=8, dtype=types.FLOAT, then=fn.copy, hidden=None, name=None, **reader):
    rows = fn.readers.dataset(
        items, name=name, fingerprint="x", **{"random_shuffle": True} | reader
    )
    rows = then(fn.cast(fn.pad(rows, shape=[width]), dtype=dtype))
    return fn.python_function(
        rows * fn.random.uniform(), function=lambda x: x + next(hidden or ZERO)
    )


ZERO = itertools.repeat(0)


@pytest.fixture
def record(tmp_path, monkeypatch):
    numbers = itertools.count()

    def run(steps=5, rank=None, world=None, **arguments):
        for name, value in ("RANK", rank), ("WORLD_SIZE", world):
            monkeypatch.setenv(name, str(value))
        pipe = graph(**arguments)
        try:
            take(pipe, steps)
        except OperatorError:
            assert "items" in arguments
        return pipe.dump_recording(tmp_path / f"{next(numbers)}.recording")

    return run


def diff(*paths):
    result = CliRunner().invoke(main, ["diff", "--json", *map(str, paths)], catch_exceptions=False)
    found = json.loads(result.stdout)["differences"]
    assert result.exit_code == bool(found)
    return [(each["check"], each["iteration"], each["operator"], each["rank"]) for each in found]


def test_equal_runs_and_a_resumed_twin_agree(record):
    take(pipe := graph(), 2)
    twin = record(3, checkpoint=pipe.checkpoint(), num_threads=2, optimize=False)
    paths = record(), twin, record(name="Renamed")
    assert diff(*paths) == []
    assert "down to the bytes" in CliRunner().invoke(main, ["diff", *paths]).stdout


@pytest.mark.parametrize(
    "change, expected",
    [
        ({"then": lambda x: x[:]}, ("type", 0)),
        ({"width": 9, "dtype": types.FLOAT16}, ("size", 0, "pad")),
        ({"dtype": types.FLOAT16}, ("dtype", 0, "cast")),
        ({"shuffle_seed": 1, "seed": 2}, ("state", 0, "random.uniform")),
        ({"hidden": iter([0] * 7 + [1] * 9)}, ("data", 3, "python_function")),
        ({"items": [*ITEMS[:23], None]}, ("failure",)),
    ],
)
def test_the_first_difference_is_named(record, change, expected):
    steps = 12 if "items" in change else 5
    ((*found,),) = diff(record(steps), record(steps, **change))
    assert tuple(found[: len(expected)]) == expected


def test_the_checks_of_one_operator_have_a_fixed_order(record):
    def made(operator, **arguments):
        return record(then=lambda rows: getattr(fn.random, operator)(**arguments))

    base = made("uniform", shape=[8])
    others = {
        "type": made("normal", shape=[1], dtype=types.FLOAT64, seed=3),
        "size": made("uniform", shape=[1], dtype=types.FLOAT64, seed=3),
        "dtype": made("uniform", shape=[8], dtype=types.FLOAT64, seed=3),
        "state": made("uniform", shape=[8], seed=3),
    }
    assert [diff(base, other)[0][0] for other in others.values()] == list(others)


def job(record, world=3, odd_one=(), **common):
    ranks = [{"shard_id": r, "num_shards": world, "seed": r} | common for r in range(world)]
    ranks[-1].update(odd_one)
    return [record(**{"steps": 4, "rank": r, "world": world} | own) for r, own in enumerate(ranks)]


def test_sound_ranks_agree_although_their_samples_are_ragged(record, tmp_path):
    job(record)
    assert diff(tmp_path) == []
    assert diff(*job(record, random_shuffle=False)) == []
    pairs = [record(rank=r, world=4, shard_id=r // 2, num_shards=2) for r in range(4)]
    assert diff(*pairs) == []


def test_the_faults_of_a_job_are_found(record):
    assert diff(*job(record, odd_one={"width": 9})) == [("size", 0, "pad", 2)]
    assert diff(*job(record)[::2]) == [("missing rank", None, None, 1)]
    assert diff(*job(record, odd_one={"steps": 3})) == [("step counts", 3, None, 2)]
    unsharded = diff(*job(record, shard_id=0, num_shards=1, seed=1))
    assert unsharded == [("overlapping shards", 0, "readers.dataset", 1)]
    seeded = diff(*job(record, odd_one={"shuffle_seed": 5}))
    assert [each[0] for each in seeded] == ["state", "overlapping shards"]


def test_the_rank_that_stands_alone_is_named(record):
    sound = job(record)[1:]
    odd = record(4, 0, 3, shard_id=0, num_shards=3, width=9)
    assert diff(odd, *sound) == [("size", 0, "pad", 0)]


def test_the_shards_of_one_process_are_ranks(record):
    shards = [record(rank=0, world=1, shard_id=shard, num_shards=3) for shard in (0, 1)]
    assert diff(*shards) == [("missing rank", None, None, 2)]


def test_a_restarted_job_and_shards_of_even_sizes_agree(record):
    paths = *job(record, steps=2), *job(record, steps=3)
    assert "agree in 3 iterations" in CliRunner().invoke(main, ["diff", *paths]).stdout
    items = [np.zeros(2 + n // 8, np.int32) for n in range(24)]
    assert diff(*job(record, items=items, random_shuffle=False, width=-1)) == []


def test_a_source_may_know_its_rank_but_not_have_other_sizes(tmp_path, monkeypatch):
    def rows(rank, width, step):
        return np.full((2, width), rank)

    def run(rank, width):
        monkeypatch.setenv("RANK", str(rank))
        source = functools.partial(rows, rank, width)
        take(pipe := pipeline_def(lambda: fn.external_source(source))(batch_size=2), 2)
        pipe.close()
        return pipe.dump_recording(tmp_path)

    assert diff(run(0, 3), run(1, 3)) == []
    assert diff(run(0, 3), run(1, 4)) == [("size", 0, "external_source", 1)]


def test_ranks_with_other_datasets_do_not_overlap(record):
    paths = [record(2, rank, 2, items=ITEMS[rank:], random_shuffle=False) for rank in (0, 1)]
    assert [each[0] for each in diff(*paths)] == ["state"]


def test_a_restore_does_not_hide_an_earlier_difference(record, tmp_path):
    pipe = graph(hidden=iter([0, 0, 1] + [0] * 9))
    start = pipe.checkpoint()
    take(pipe, 3)
    pipe.restore(start)
    take(pipe, 3)
    assert diff(record(), pipe.dump_recording(tmp_path)) == [("data", 1, "python_function", 0)]


def test_an_agreement_hides_no_failure_and_no_gap(record):
    def failing(count):
        return record(items=ITEMS, hidden=iter([0] * count))

    assert diff(failing(4), failing(5))[0][:2] == ("failure", 2)
    result = CliRunner().invoke(main, ["diff", failing(4), failing(4)])
    assert result.exit_code == 0 and "then failed" in result.stdout
    paths = record(), record(enable_checkpointing=False)
    assert "states were not compared" in CliRunner().invoke(main, ["diff", *paths]).stdout


def test_bad_input_has_status_2(record, tmp_path):
    (tmp_path / "empty").mkdir()
    early, late = record(2), record(9, record_iterations=2)
    for paths, message in [
        ([early], "at least two"),
        ([early, "gone"], "cannot be read"),
        ([early, __file__], "no batonpipe recording"),
        ([early, str(tmp_path / "empty")], "holds no"),
        ([early, late], "nothing to compare"),
    ]:
        result = CliRunner().invoke(main, ["diff", *paths])
        assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_name_cannot_reach_the_terminal(record):
    paths = record(), record(name="\x1b[2J\nevil", shuffle_seed=9)
    output = CliRunner().invoke(main, ["diff", *paths], color=True).stdout
    assert "\x1b" not in output and r"\x1b[2J\nevil" in output
