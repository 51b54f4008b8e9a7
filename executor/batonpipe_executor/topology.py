"""How a pipeline's data is divided among ranks, now or when a checkpoint was taken."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .launcher import Process


class Shard(NamedTuple):
    id: int = 0
    of: int = 1


@dataclass(frozen=True)
class Topology:
    batch_size: int
    readers: Mapping[str, Shard]
    declared: Mapping[str, Shard]
    """The shards of those sources that were given `shard_id` and `num_shards`."""
    process: Process

    def of_checkpoint(self, body: Mapping[str, Any], readers: Mapping[str, Shard]) -> Self:
        """A checkpoint's topology. One of format 1 knows readers alone, and is like this one."""
        if "process" not in body:
            return type(self)(body["batch_size"], readers, self.declared, self.process)
        declared = {key: Shard(*shard) for key, shard in body.get("source_shards", {}).items()}
        return type(self)(body["batch_size"], readers, declared, Process(*body["process"]))

    def to_checkpoint(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"process": list(self.process)}
        if self.declared:
            fields["source_shards"] = {key: list(shard) for key, shard in self.declared.items()}
        return fields

    @property
    def stated_shard(self) -> Shard | None:
        """The shard of the first reader or source that says that it has one of several."""
        shards = (*self.readers.values(), *self.declared.values())
        return next((shard for shard in shards if shard.of > 1), None)

    def source_shard(self, key: str) -> Shard:
        """A source that declares nothing may shard itself, like the readers or else by rank."""
        return self.declared.get(key) or self.stated_shard or Shard(*self.process)

    @property
    def is_alone(self) -> bool:
        """Whether no other rank is known that has to take as many steps as this one."""
        return self.stated_shard is None and self.process.world_size == 1
