"""Names the axes of a distributed job, and says which shard of the data each rank reads."""

import math
import operator
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from . import checks


class Shard(NamedTuple):
    """A shard as readers take it: `fn.readers.file(..., **shard._asdict())`."""

    shard_id: int
    num_shards: int


class Mesh:
    """A grid of processes, such as `Mesh(dp=4, tp=2)`, in which the last axis varies fastest.

    Methods take a process by its *root rank*, its number in the whole job, and answer for this
    mesh, which may be a slice of it. Left out, the root rank is that of the calling process.
    """

    def __init__(self, /, **sizes: int) -> None:
        if not sizes:
            raise ValueError("A mesh needs at least one axis, as in Mesh(dp=4).")
        shape = [_size(name, size) for name, size in sizes.items()]
        self._names = tuple(sizes)
        self._grid = np.arange(math.prod(shape)).reshape(shape)

    @classmethod
    def _of(cls, names: Sequence[str], grid: Any) -> Self:
        mesh = cls.__new__(cls)
        mesh._names, mesh._grid = tuple(names), grid
        return mesh

    @classmethod
    def from_env(cls, /, **sizes: int) -> Self:
        """Return the mesh of all processes that torchrun started, or of this one alone.

        One size may be -1, for what the others leave. Without sizes, there is one axis, "dp".
        """
        world, sizes = _own("WORLD_SIZE", "get_world_size", 1), sizes or {"dp": -1}
        known = [_size(name, size) for name, size in sizes.items() if size != -1]
        rest, remainder = divmod(world, math.prod(known))
        if remainder or len(sizes) - len(known) > 1 or (rest != 1 and len(known) == len(sizes)):
            raise ValueError(
                f"The axes {sizes} do not make up this job's {world} processes. "
                "Their product must be that number, and at most one of them may be -1."
            )
        return cls(**{name: rest if size == -1 else size for name, size in sizes.items()})

    @classmethod
    def from_device_mesh(cls, device_mesh: Any) -> Self:
        """Return a mesh with the axes and ranks of a `DeviceMesh` of torch, or a slice of one."""
        if not device_mesh.mesh_dim_names:
            raise ValueError("This DeviceMesh has no names. Create it with mesh_dim_names=.")
        return cls._of(device_mesh.mesh_dim_names, np.array(device_mesh.mesh.tolist()))

    @property
    def shape(self) -> dict[str, int]:
        return dict(zip(self._names, self._grid.shape, strict=True))

    @property
    def ranks(self) -> tuple[int, ...]:
        """Return the members' root ranks, in the order of their ranks here."""
        return tuple(self._grid.ravel().tolist())

    def slice(self, /, **selections: int | slice) -> Self:
        """Return the part at these indices of the named axes. An integer keeps its axis."""
        grid = self._grid
        for name, selection in selections.items():
            (axis,) = self._axes(name)
            size, indices = grid.shape[axis], range(grid.shape[axis])
            ends = (selection.start, selection.stop) if type(selection) is slice else ()
            try:
                chosen = indices[selection] if ends else [indices[operator.index(selection)]]  # type: ignore[arg-type]
            except IndexError:
                chosen = []
            if not chosen or any(end is not None and abs(end) > size for end in ends):
                raise ValueError(
                    f'{selection} is empty or outside "{name}", which has size {size}.'
                )
            grid = grid.take(chosen, axis)
        return self._of(self._names, grid)

    def rank(self, root_rank: int | None = None) -> int:
        """Return the process's rank within this mesh."""
        return self.shard(root_rank, over=self._names).shard_id

    def coordinates(self, root_rank: int | None = None) -> dict[str, int]:
        """Return the process's index on each axis of this mesh."""
        if root_rank is None:
            root_rank = _own("RANK", "get_rank", 0 if len(self) == 1 else None)
        found = np.argwhere(self._grid == operator.index(root_rank))
        if not len(found):
            raise ValueError(
                f"Rank {root_rank} is no member of {self!r}. Test with `rank in mesh`."
            )
        return dict(zip(self._names, found[0].tolist(), strict=True))

    def shard(self, root_rank: int | None = None, over: str | Sequence[str] = "dp") -> Shard:
        """Return the process's shard of data that is split over these axes, and no others."""
        position, shard_id, num_shards = list(self.coordinates(root_rank).values()), 0, 1
        for axis in self._axes(over):
            size = self._grid.shape[axis]
            shard_id, num_shards = shard_id * size + position[axis], num_shards * size
        return Shard(shard_id, num_shards)

    def _axes(self, names: str | Sequence[str]) -> list[int]:
        names = [names] if isinstance(names, str) else list(names)
        if len(set(names).intersection(self._names)) != len(names):
            raise ValueError(
                f"{self!r} has the axes {list(self._names)}, and was asked for {names}."
            )
        return [self._names.index(name) for name in names]

    def __len__(self) -> int:
        return int(self._grid.size)

    def __contains__(self, root_rank: object) -> bool:
        return root_rank in self.ranks

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[Any, ...]:
        return self._names, self._grid.shape, self.ranks

    def __repr__(self) -> str:
        text = f"Mesh({', '.join(f'{name}={size}' for name, size in self.shape.items())})"
        if self.ranks == tuple(range(len(self))):
            return text
        return f"{text} of root ranks {np.array2string(self._grid.ravel(), threshold=16)}"


def _size(name: str, size: int) -> int:
    return checks.at_least(1, f'The size of "{name}"', size)


def _own(variable: str, question: str, default: int | None) -> int:
    """Return the rank or the world size, from torch's process group or else the environment."""
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        return int(getattr(group, question)())
    value = os.environ.get(variable, default)
    if value is None:
        raise ValueError(f"{variable} is not set. Pass the root rank, or start with torchrun.")
    return int(value)
