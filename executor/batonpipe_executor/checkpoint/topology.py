"""Describes how a run is spread over shards and ranks, and finds this process's rank.

It asks only those frameworks that the program has already imported, and starts none.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Process(NamedTuple):
    rank: int
    world_size: int


def from_process_group() -> Process | None:
    """Ask torch's process group, if the program has started one."""
    group = sys.modules.get("torch.distributed")
    if group is None or not (group.is_available() and group.is_initialized()):
        return None
    return Process(int(group.get_rank()), int(group.get_world_size()))


def find_process() -> Process | None:
    """Ask torch, JAX and the launcher's environment. Return None outside a distributed job."""
    if process := from_process_group():
        return process
    jax = sys.modules.get("jax")
    if jax is not None and getattr(jax.distributed, "is_initialized", bool)():
        return Process(jax.process_index(), jax.process_count())
    for names in _VARIABLES:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size):
            return Process(int(rank), int(world_size))
    return None


def find_rank() -> int | None:
    """Return the rank even if no world size is set, as under a script that starts its own ranks."""
    if process := find_process():
        return process.rank
    ranks = (os.environ.get(name, "") for name, _ in _VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), None)


class ShardSpec(NamedTuple):
    id: int = 0
    of: int = 1


@dataclass(frozen=True)
class Topology:
    batch_size: int
    readers: Mapping[str, ShardSpec]
    declared: Mapping[str, ShardSpec]
    """These are the shards of those sources that were given `shard_id` and `num_shards`."""
    process: Process

    def of_checkpoint(self, body: Mapping[str, Any], readers: Mapping[str, ShardSpec]) -> Self:
        """Return a checkpoint's topology. What format 1 does not record is taken from this one."""
        if "process" not in body:
            return type(self)(body["batch_size"], readers, self.declared, self.process)
        declared = {key: ShardSpec(*shard) for key, shard in body.get("source_shards", {}).items()}
        return type(self)(body["batch_size"], readers, declared, Process(*body["process"]))

    def to_checkpoint(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"process": list(self.process)}
        if self.declared:
            fields["source_shards"] = {key: list(shard) for key, shard in self.declared.items()}
        return fields

    @property
    def stated_shard(self) -> ShardSpec | None:
        """Return the shard of the first reader or source that says that it has one of several."""
        shards = (*self.readers.values(), *self.declared.values())
        return next((shard for shard in shards if shard.of > 1), None)

    def source_shard(self, key: str) -> ShardSpec:
        """Return the source's declared shard. Without one, it may shard like the readers or by
        rank.
        """
        return self.declared.get(key) or self.stated_shard or ShardSpec(*self.process)

    @property
    def is_alone(self) -> bool:
        """Return whether no other rank is known that has to take as many steps as this one."""
        return self.stated_shard is None and self.process.world_size == 1
