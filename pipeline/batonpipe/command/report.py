"""`batonpipe report`, which says where a run's time went."""

import dataclasses
import json

import click

from batonpipe_executor.recording import RecordingError

from ..insight import stats, timeline
from .recordings import load_all
from .terminal import BadInput, text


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
        click.echo("\n" * bool(number) + f"{text(name)}\n{each}")
        if failure := loaded[name].failure:
            click.echo(f"The run failed: {text(failure)}")
