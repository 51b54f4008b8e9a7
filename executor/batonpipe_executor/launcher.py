"""Finds this process's rank in a distributed job, without importing or starting any framework."""

import os
import sys
from typing import NamedTuple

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
    """What torch's process group says, if the program has started one."""
    group = sys.modules.get("torch.distributed")
    if group is None or not (group.is_available() and group.is_initialized()):
        return None
    return Process(int(group.get_rank()), int(group.get_world_size()))


def find_process() -> Process | None:
    """What torch, JAX or the launcher's environment says, or None outside a distributed job."""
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
    """The rank, also where only that is set, as by a script that starts its own processes."""
    if process := find_process():
        return process.rank
    ranks = (os.environ.get(name, "") for name, _ in _VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), None)
