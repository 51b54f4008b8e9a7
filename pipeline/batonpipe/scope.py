"""Which pipeline new nodes belong to, and which line of the user's code made them."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from batonpipe_executor.graph import Node

_OURS = ("batonpipe", "contextlib")


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[Any, list[Node]]] = []


scopes = _Scopes()
"""Per thread, the pipelines that are being defined, each with the nodes written for it so far."""


def write(*args: Any, **fields: Any) -> Node:
    """Make a node, and tell the current pipeline of it."""
    fields["location"] = user_line()
    node = Node(*args, **fields)
    if scopes.stack:
        scopes.stack[-1][1].append(node)
    return node


@contextmanager
def blaming(operator: str) -> Iterator[None]:
    """Say in which operator, on which line, a mistake in its arguments was made."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{operator} ({user_line()}): {error}") from None


def user_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in _OURS:
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "unknown"
