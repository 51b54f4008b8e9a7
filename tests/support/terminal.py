"""Runs the `batonpipe` command in this process, and names that must stay text."""

import os
import sys

from click.testing import CliRunner

from batonpipe.command import main

HOSTILE = '<b onx="1">&amp;\\N \x1b[31m\n\u202e' + os.fsdecode(b"\xff") + "я"
ESCAPED = '<b onx="1">&amp;\\N \\x1b[31m\\n\\u202e\\udcffя'


def run(*words):
    """The result, after checking that nothing but text was printed, and no traceback."""
    path = list(sys.path)
    try:
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, color=True)
    finally:
        sys.path[:] = path
    assert result.output.replace("\n", "").isprintable()
    return result


def refusal(*words):
    """The one line that bad input gets."""
    result = run(*words)
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    (line,) = result.stderr.splitlines()
    return line


def script(folder, body):
    """A file with this function `f`, as a target."""
    head = "import numpy as np\nfrom batonpipe import *\n"
    (folder / "recipe.py").write_text(head + body)
    return f"{folder / 'recipe.py'}:f"
