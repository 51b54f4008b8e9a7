"""`batonpipe report` and `batonpipe diff`, the commands that read recordings."""

import dataclasses
import json
import os
from collections.abc import Sequence
from contextlib import closing

import click

from batonpipe_executor.api.running import Recording, RecordingError
from batonpipe_executor.errors import printable
from batonpipe_executor.io.urls import is_url, join, shown

from ..analysis import stats, timeline
from ..analysis.compare import Difference
from ..analysis.diff import Verdict, compare
from ..storage.files import Storage
from .terminal import BadInput, counted


def load_all(paths: Sequence[str]) -> dict[str, Recording]:
    """Return the recordings by display name. A folder stands for the recordings in it."""
    found: dict[str, Recording] = {}
    try:
        for path in paths:
            for each in _within(path):
                name = shown(each)
                while name in found:
                    name += " (again)"
                found[name] = Recording.load(each)
    except (RecordingError, OSError, ValueError) as error:
        raise BadInput(str(error)) from error
    return found


def _within(path: str) -> list[str]:
    if is_url(path) and path.endswith("/"):
        with closing(Storage()) as storage:
            names = [name for name in storage.listing(path) if "/" not in name]
    elif os.path.isdir(path):
        names = sorted(os.listdir(path))
    else:
        return [path]
    if not (names := [name for name in names if name.endswith(".recording")]):
        raise ValueError(f"{shown(path)} holds no *.recording file. Name the files themselves.")
    return [join(path, name) for name in names]


@click.command()
@click.argument("recordings", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def diff(recordings: tuple[str, ...], as_json: bool) -> None:
    """Find where runs, or the ranks of a job, first part.

    RECORDINGS are files from dump_recording(), or folders of them. The exit status is 0 if they
    agree, 1 if they differ, and 2 for bad input.
    """
    loaded = load_all(recordings)
    if len(loaded) < 2:
        raise BadInput("There is only one recording. Name at least two.")
    try:
        verdict = compare(loaded)
    except RecordingError as error:
        raise BadInput(str(error)) from error
    if as_json:
        differences = [each._asdict() for each in verdict.differences]
        click.echo(json.dumps(verdict._asdict() | {"differences": differences}, indent=2))
    elif verdict.differences:
        click.echo("\n\n".join(map(_paragraph, verdict.differences)))
    else:
        click.echo("\n".join([_agreement(verdict), *map(printable, verdict.remarks)]))
    raise SystemExit(1 if verdict.differences else 0)


def _paragraph(found: Difference) -> str:
    parts = {"iteration": found.iteration, "operator": found.operator, "rank": found.rank}
    if found.operator is not None:
        parts["operator"] = f'"{found.operator}"' + f" ({found.location})" * bool(found.location)
    where = ", ".join(f"{name} {value}" for name, value in parts.items() if value is not None)
    return f"Differs at {printable(where)}\n  {found.check}: {printable(found.what).rstrip('.')}."


def _agreement(verdict: Verdict) -> str:
    indices, who = verdict.compared, "ranks" if verdict.are_ranks else "runs"
    line = f"The {who} agree in {counted(len(indices), 'iteration')}, "
    line += f"from {indices[0]} to {indices[-1]}"
    if verdict.are_ranks:
        return f"{line}: none is missing, their steps are equal, and no shards overlap."
    if verdict.has_digests:
        return f"{line}, down to the bytes."
    return f"{line}.\nTheir bytes were not compared: that needs record_digests=True in all."


@click.command()
@click.argument("recordings", nargs=-1, required=True)
@click.option("--timeline", "target", metavar="FILE.json", help="Also write a trace for Perfetto.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def report(recordings: tuple[str, ...], target: str | None, as_json: bool) -> None:
    """Show throughput, time per operator, and the bottleneck.

    RECORDINGS are files from dump_recording(), or folders of them.
    """
    loaded, found = load_all(recordings), dict[str, stats.Stats | str]()
    for name, recording in loaded.items():
        try:
            found[name] = stats.measure(recording)
        except RecordingError as error:
            if recording.failure is None:
                raise BadInput(f"{name}: {error}") from error
            found[name] = "It ended too early to be timed."
    try:
        if target is not None:
            timeline.save(list(loaded.values()), target)
    except (RecordingError, ValueError) as error:
        raise BadInput(str(error)) from error
    if as_json:
        plain = {
            name: ({} if isinstance(each, str) else dataclasses.asdict(each))
            | {"failure": loaded[name].failure}
            for name, each in found.items()
        }
        return click.echo(json.dumps(plain, indent=2))
    for number, (name, each) in enumerate(found.items()):
        click.echo("\n" * bool(number) + f"{printable(name)}\n{each}")
        if failure := loaded[name].failure:
            click.echo(f"The run failed: {printable(failure)}")
