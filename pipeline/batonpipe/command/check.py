"""`batonpipe check`, which goes through a dataset and lists the files that would fail."""

import inspect
import json
import os
import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import click

from batonpipe_executor.graph.graph import Node, Port
from batonpipe_executor.io import urls

from .. import fn
from ..data_node import DataNode
from ..pipeline import Pipeline, checks
from ..readers.files.file import FileReader
from ..storage.files import Storage
from . import targets
from .sweep import Sweep
from .terminal import INTERRUPTED, BadInput, counted, table

_SOUNDS = (".flac", ".ogg", ".wav", ".mp3", ".opus")


@click.command()
@click.argument("source")
@click.argument("arguments", nargs=-1)
@click.option("--root", metavar="FOLDER", help="What a list's names are relative to.")
@click.option(
    "--filter", "filters", multiple=True, metavar="GLOB", help="A folder's files to take."
)
@click.option(
    "--decode",
    type=click.Choice(["image", "audio", "none"]),
    help="What the files must decode as. By default, what most are named as.",
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Check the first N samples.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, which has the exact names.")
def check(
    source: str,
    arguments: tuple[str, ...],
    root: str | None,
    filters: tuple[str, ...],
    decode: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List every file of a dataset that would fail.

    SOURCE is a folder or a file list as fn.readers.file takes them, or a pipeline with its
    ARGUMENTS as for `preview`. The exit status is 0 if all files are good, 1 if some are bad, and 2
    if the check cannot be made or finished.
    """
    with targets.users_code():
        if not targets.is_target(source):
            if arguments:
                raise BadInput(f"Name one folder or list. {arguments[0]} is one word too many.")
            pipe = _decoding(_listed(source, root, filters), decode)
        elif root or filters or decode:
            raise BadInput("--root, --filter and --decode are for folders and lists only.")
        else:
            pipe = targets.make(source, arguments, _batch_size())
        sweep = Sweep(pipe, limit)
    stop: BaseException | None = None
    try:
        with closing(sweep), targets.users_code():
            bar = click.progressbar(
                range(sweep.total),
                label=f"Checking {counted(sweep.total, 'sample')}",
                item_show_func=lambda _: f"{len(sweep.bad):,} bad",
                width=24,
                file=sys.stderr,
            )
            with bar:
                for count in sweep:
                    bar.update(count)
    except (BadInput, KeyboardInterrupt) as error:
        stop = error
    _report(sweep, as_json, is_whole=stop is None)
    if isinstance(stop, BadInput):
        raise BadInput(f"The check stopped early: {stop.message}")
    raise SystemExit(INTERRUPTED if stop else 1 if sweep.bad else 0)


def _report(sweep: Sweep, as_json: bool, is_whole: bool) -> None:
    bad = list(sweep.bad.values())
    if as_json:
        found = {"checked": sweep.checked, "complete": is_whole, "bad": [b._asdict() for b in bad]}
        click.echo(json.dumps(found, indent=2))
        return
    if bad:
        rows = [(each.file or f"sample {each.index}", each.operator, each.reason) for each in bad]
        click.echo(table(rows, ["file", "operator", "reason"]) + "\n")
    samples = counted(sweep.checked, "sample")
    click.echo(f"{len(bad):,} of {'' if is_whole else 'the first '}{samples} would fail.")


def _batch_size() -> int:
    """Enough for all threads, and no more: whole decoded images are large."""
    return max(16, 2 * checks.threads(None))


def _listed(source: str, root: str | None, filters: tuple[str, ...]) -> Any:
    """The dataset that `fn.readers.file` would make."""
    place, shown = urls.location(source), urls.shown(source)
    if urls.is_url(place):
        with closing(Storage()) as storage:
            is_list = not place.endswith("/") and storage.is_file(place)
    elif os.path.exists(place):
        is_list = not os.path.isdir(place)
    else:
        raise BadInput(f"{shown} is no folder, no file list, and not module:function.")
    if is_list and place.endswith(".py"):
        raise BadInput(f"Name the function too, as in {shown}:function.")
    if is_list and shown.lower().endswith(".json"):  # Its URLs would be taken for files to fetch.
        raise BadInput(
            f"{shown} is JSON, and no file list. To check a COCO dataset, name its folder of "
            "images, or a pipeline that reads it."
        )
    if filters if is_list else root:
        raise BadInput("--root is for lists only, and --filter for folders.")
    where = {"file_list": place, "file_root": root} if is_list else {"file_root": place}
    return inspect.unwrap(FileReader)(**where, file_filters=filters or None)


def _decoding(files: Any, decode: str | None) -> Pipeline:
    if decode is None:
        names = [files.name(i).lower() for i in range(0, len(files), 1 + len(files) // 1000)]
        decode = "audio" if 2 * sum(n.endswith(_SOUNDS) for n in names) > len(names) else "image"
    # Listing a large dataset takes long, so the reader is handed the one that is at hand.
    reader = replace(vars(FileReader)["operator"], implementation=lambda: files)
    content = DataNode(Port(Node(reader, ()), 0))
    with Pipeline(batch_size=_batch_size(), seed=0) as pipe:
        decoded = content if decode == "none" else getattr(fn.decoders, decode)(content)
        pipe.set_outputs(decoded[0] if isinstance(decoded, list) else decoded)
    return pipe
