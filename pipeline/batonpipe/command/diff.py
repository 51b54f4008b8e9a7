"""`batonpipe diff`, which says where recordings first part."""

import json

import click

from batonpipe_executor.recording import RecordingError

from ..insight.checks import Difference
from ..insight.diff import Verdict, compare
from .recordings import load_all
from .terminal import BadInput, counted, text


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
        click.echo("\n".join([_agreement(verdict), *map(text, verdict.remarks)]))
    raise SystemExit(1 if verdict.differences else 0)


def _paragraph(found: Difference) -> str:
    parts = {"iteration": found.iteration, "operator": found.operator, "rank": found.rank}
    if found.operator is not None:
        parts["operator"] = f'"{found.operator}"' + f" ({found.location})" * bool(found.location)
    where = ", ".join(f"{name} {value}" for name, value in parts.items() if value is not None)
    return f"Differs at {text(where)}\n  {found.check}: {text(found.what).rstrip('.')}."


def _agreement(verdict: Verdict) -> str:
    indices, who = verdict.compared, "ranks" if verdict.are_ranks else "runs"
    line = f"The {who} agree in {counted(len(indices), 'iteration')}, "
    line += f"from {indices[0]} to {indices[-1]}"
    if verdict.are_ranks:
        return f"{line}: none is missing, their steps are equal, and no shards overlap."
    if verdict.has_digests:
        return f"{line}, down to the bytes."
    return f"{line}.\nTheir bytes were not compared: that needs record_digests=True in all."
