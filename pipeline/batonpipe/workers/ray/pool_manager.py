"""The actor that owns a pool's workers, so that all who share the pool see the same ones."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray

from .worker import CONCURRENCY, Worker


class Member(NamedTuple):
    """A replacement has the same `rank` in the pool, and another `serial`."""

    rank: int
    serial: int
    actor: Any


class PoolManager:
    """The workers run as long as anyone has joined."""

    def __init__(self, size: int, threads: int, options: Mapping[str, Any]) -> None:
        self._size, self._threads = size, threads
        self._actors = ray.remote(Worker).options(max_concurrency=CONCURRENCY, **options)
        self._members: dict[int, Member] = {}
        self._users: set[str] = set()
        self._serials = itertools.count()

    def size(self) -> int:
        return self._size

    def join(self, token: str) -> list[Member]:
        self._users.add(token)
        return self.members()

    def leave(self, token: str) -> None:
        self._users.discard(token)
        for member in self.members():
            member.actor.drop.remote(token)

    def resize(self, size: int) -> None:
        self._size = size
        self.members()

    def members(self, lost: tuple[int, ...] = ()) -> list[Member]:
        """Return the workers as they should be, with new ones for the serials in `lost`."""
        size = self._size if self._users else 0
        for rank, member in list(self._members.items()):
            if rank >= size or member.serial in lost:
                ray.kill(self._members.pop(rank).actor)
        for rank in range(size):
            if rank not in self._members:
                actor = self._actors.remote(self._threads)
                self._members[rank] = Member(rank, next(self._serials), actor)
        return sorted(self._members.values())
