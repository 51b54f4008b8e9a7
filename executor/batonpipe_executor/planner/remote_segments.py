"""Finds the runs of stages that other processes can take."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..graph.operator import Kind
from .stages import RemoteSegment, Stage, Step


def find_remote_segments(
    stages: Sequence[Stage], producers: Mapping[int, Step], local_keys: Collection[str]
) -> Iterator[RemoteSegment]:
    """What has a state stays, as does everything from the first use of the device on."""

    def travels(number: int) -> bool:
        stays = (
            s.key in local_keys or s.node.operator.kind is Kind.SOURCE for s in stages[number].steps
        )
        return not stages[number].is_ordered and not any(stays)

    on_host = itertools.takewhile(lambda number: not stages[number].on_device, range(len(stages)))
    for does, group in itertools.groupby(on_host, travels):
        numbers = list(group)
        own = [stages[number] for number in numbers]
        if not does or not any(
            each.is_per_sample and not each.steps[0].is_constant for each in own
        ):
            continue
        steps = [step for stage in own for step in stage.steps]
        earlier = stages[: numbers[0]]
        live = {slot for stage in earlier for slot in stage.exports}
        live -= {slot for stage in earlier for slot in stage.expired}
        read = {slot for step in steps for slot in step.reads}
        # Places in the batch go along unread, since they forbid a sample to drop out.
        inputs = (s for s in sorted(live) if s in read or producers[s].node.operator.gives_indices)
        yield RemoteSegment(
            range(numbers[0], numbers[-1] + 1), (*inputs,), (*(step.key for step in steps),)
        )
