"""What all subcommands print with. Names come from other people's files, so they stay text."""

import io
import logging
import numbers
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from tabulate import tabulate

from batonpipe_executor.errors import printable

INTERRUPTED = 130
"""This is the exit status after Ctrl-C, as click's own, 1, would read as a finding."""


def table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    """Format a table without parsing its cells. None is empty, and numbers align to the right."""
    given, titles = [list(row) for row in rows], list(map(printable, headers))
    if not given:
        return tabulate([], titles) or ""
    cells = [["" if cell is None else _cell(cell) for cell in row] for row in given]
    sides = [
        "right" if all(isinstance(cell, numbers.Real | None) for cell in column) else "left"
        for column in zip(*given, strict=True)
    ]
    return str(tabulate(cells, titles, disable_numparse=True, colalign=sides))


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else printable(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class BadInput(click.ClickException):
    """The command cannot do its work. The user gets one line, and no traceback."""

    exit_code = 2

    def format_message(self) -> str:
        return printable(self.message)


class Group(click.Group):
    """Prints click's own errors, the library's log and warnings as single escaped lines."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack a name's letters.
                stream.reconfigure(errors="backslashreplace")
        with _in_one_line():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("batonpipe"), _Handler(logging.WARNING)
        propagated, log.propagate = log.propagate, False  # The user's module may set up logging.
        log.addHandler(handler)
        try:
            with _in_one_line(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _warn(message)
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(INTERRUPTED)
        finally:
            log.removeHandler(handler)
            log.propagate = propagated


@contextmanager
def _in_one_line() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise BadInput(error.format_message() + hint) from error


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A batch that was fetched ahead, and is still at work, ends with the command.
        if not str(record.msg).startswith("Closing leaves a thread"):
            _warn(record.getMessage())


def _warn(message: object) -> None:
    words = str(message).replace("\n- ", " ")  # A restore lists its notes.
    click.echo(f"Warning: {printable(words)}", err=True)
