"""A recording as a comparison sees it: operators by their place, since names may differ."""

import copy
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self

from batonpipe_executor.recording import Recording, body_of

_PORT = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)
_NODE_ARGUMENT = re.compile(r"<(.*\[\d+\])>( is \w+)?", re.DOTALL)


class Run:
    def __init__(self, name: str, recording: Recording) -> None:
        self.name = name
        self.body = body = body_of(recording)
        self.described: dict[str, Any] = body["graph"]["operators"]
        self.keys = [each["key"] for each in body["operators"] if each["key"] in self.described]
        """In the order written, without the copies between devices."""
        self.places = {key: place for place, key in enumerate(self.keys)}
        self.operators = {each["key"]: each for each in body["operators"]}
        self.iterations = {each["index"]: each for each in body["iterations"]}
        """The last delivery of each."""
        self.failure: dict[str, Any] | None = body["failure"]
        self.shard, self.shards = body["readers"][body["leader"]]["shard"]
        self.rank: int = self.shard if body["rank"] is None else body["rank"]

    @property
    def steps(self) -> int:
        """How many batches the run had delivered."""
        if self.failure:
            return int(self.failure["index"])
        return int(self.body["iterations"][-1]["index"]) + 1 if self.iterations else 0

    def earlier(self) -> Iterator[Self]:
        """The deliveries that were repeated after a restore or a seek, each repeat as a run."""
        repeats: list[dict[int, Any]] = []
        for each in reversed(self.body["iterations"]):
            if all(each["index"] in repeat for repeat in repeats):
                repeats.append({})
            next(r for r in repeats if each["index"] not in r)[each["index"]] = each
        for repeat in repeats[1:]:
            run = copy.copy(self)
            run.name, run.iterations = f"{self.name} before it went back", repeat
            yield run

    def port(self, text: str) -> tuple[int, int]:
        """An operator's place and output, from a name such as "resize[0]"."""
        found = _PORT.fullmatch(text)
        return (self.places.get(found[1], -1), int(found[2])) if found else (-1, -1)

    def argument(self, text: str) -> Any:
        found = _NODE_ARGUMENT.fullmatch(text)
        return (self.port(found[1]), found[2]) if found else text

    def shapes(self, index: int, key: str) -> list[list[Any]]:
        iteration = self.iterations[index]
        stored = iteration["operators"][key]["shapes"]
        return [each * iteration["size"] if len(each) == 1 else each for each in stored]

    def checkpoint(self, index: int, which: str) -> dict[str, Any] | None:
        number = self.iterations[index][which]
        return None if number is None else dict(self.body["checkpoints"][number])

    def source(self, index: int, sample: int) -> str:
        """The words for one sample of an iteration."""
        name = self.iterations[index]["samples"][self.body["leader"]]["source"][sample]
        return f"sample {sample}" + (f" ({name})" if name else "")

    def fixed_at(self, port: str) -> dict[int, int]:
        place, output = self.port(port)
        return self.fixed.get((self.keys[place], output), {})

    @functools.cached_property
    def fixed(self) -> dict[tuple[str, int], dict[int, int]]:
        """By key and output, the extents that at least two samples, and so all, agree on."""
        seen: dict[tuple[str, int], list[Any]] = defaultdict(list)
        for index in self.iterations:
            for key in self.keys:
                for output, shapes in enumerate(self.shapes(index, key)):
                    present = [tuple(shape) for shape in shapes if shape is not None]
                    seen[key, output] += {*present} if len({*present}) > 1 else present[:2]
        return {
            place: {
                axis: extents[0]
                for axis, extents in enumerate(zip(*shapes, strict=False))
                if len(extents) > 1 and len(set(extents)) == 1
            }
            for place, shapes in seen.items()
        }
