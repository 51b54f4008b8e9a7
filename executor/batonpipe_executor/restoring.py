"""Compares a checkpoint with a pipeline, and works out what of it can be carried over."""

from typing import Any, NamedTuple

from .cursors import Cursor
from .errors import CheckpointMismatchError
from .fingerprint import differences
from .graph import Node
from .state import NO_READER, State

_ORDER_ARGUMENTS = (
    "random_shuffle",
    "shuffle_after_epoch",
    "stick_to_shard",
    "shuffle_block_size",
    "shuffle_streams",
)


class Mismatch(NamedTuple):
    """What differs, how to continue exactly, and what happens with `strict=False`."""

    problem: str
    remedy: str
    outcome: str


def adapt(state: State, body: dict[str, Any], strict: bool) -> tuple[dict[str, Any], list[str]]:
    """The body as this pipeline can load it, and a sentence for each thing that was lost."""
    found: list[Mismatch] = []
    if changes := differences(body["graph"], state.identity["graph"]):
        shown = changes[:5] if strict else changes
        more = f"; and {len(changes) - len(shown)} more" if shown != changes else ""
        problem = f"The graph has changed since this checkpoint: {'; '.join(shown)}{more}"
        found.append(Mismatch(problem, "Undo the change", "the run goes on with the new graph"))
    cursors = {key: _cursor(state, body, key, found) for key in state.cursors}
    states = {}
    for key, node in state.keepers.items():
        then = body["graph"]["operators"].get(key, {})
        if key in body["states"] and then.get("type") == node.operator.name:
            states[key] = body["states"][key]
        else:
            states[key] = state.first_states.get(key)
            problem = f"{node} has no state in this checkpoint"
            found.append(Mismatch(problem, "Undo the change to it", "it starts afresh"))
    for key in body["states"].keys() - states.keys():
        problem = f'"{key}" has a state in this checkpoint, and takes none now'
        found.append(Mismatch(problem, "Undo the change to it", "that state is dropped"))

    shards = {key: cursor["shard"] for key, cursor in cursors.items()}
    is_own = all(state.cursors[key].shard == shard for key, shard in shards.items())
    if not is_own or body["batch_size"] != state.batch_size:
        found += _inelastic(state, body, shards)
    if found and strict:
        problem, remedy, outcome = found[0]
        raise CheckpointMismatchError(f"{problem}. {remedy}; or pass strict=False, and {outcome}.")

    # Another shard's checkpoint must not give its seeds to a rank that was given its own.
    seeds = {key: body["seeds"].get(key, own) for key, own in state.streams.items()}
    seeds |= {} if is_own else state.chosen_streams
    leader = cursors[state.leader]
    mark = body.get("sources") or {"epoch": leader["epoch"], "step": 0, "states": {}}
    if body["batch_size"] != state.batch_size:
        mark = mark | {"step": mark["step"] * body["batch_size"] // state.batch_size}
    adapted = body | {"cursors": cursors, "states": states, "seeds": seeds, "sources": mark}
    return adapted, [f"{problem}; {outcome}" for problem, _, outcome in found]


def _cursor(state: State, body: dict[str, Any], key: str, found: list[Mismatch]) -> dict[str, Any]:
    """The place from which this reader continues."""
    cursor, stored = state.cursors[key], key
    if key not in body["cursors"] and len(state.datasets) == len(body["datasets"]) == 1:
        (stored,) = body["datasets"]  # The only reader has been renamed.
    if stored not in body["cursors"]:
        problem = f'"{key or "The graph"}" has no place in this checkpoint'
        found.append(Mismatch(problem, "Undo the change to it", "it starts with the epoch"))
        return _start_of(body["epoch"], cursor)
    place: dict[str, Any] = body["cursors"][stored]
    if key == NO_READER:
        return place

    then, now = body["datasets"][stored], state.identity["datasets"][key]
    if then != now:
        change = (
            f"had {then['size']:,} samples when this checkpoint was taken, "
            f"and has {now['size']:,} now"
            if then["size"] != now["size"]
            else "lists other names or labels, or in another order, than in this checkpoint"
        )
        outcome = "it continues at the same position, so this epoch may miss or repeat samples"
        found.append(Mismatch(f'"{key}" {change}', "Restore the dataset", outcome))
    before = body["graph"]["operators"].get(stored, {}).get("arguments", {})
    after = state.identity["graph"]["operators"][key]["arguments"]
    again = "it starts its epoch again"
    if any(before.get(name) != after.get(name) for name in _ORDER_ARGUMENTS):
        found.append(Mismatch(f'"{key}" has another kind of order', "Undo the change", again))
        return _start_of(place["epoch"], cursor)
    if not cursor.continues(place):
        problem = (
            '"{}" reads contiguous shards, and this checkpoint of shard {} of {} does not say '
            "where shard {} of {} continues".format(key, *place["shard"], *cursor.shard)
        )
        remedy = (
            "Restore it on the shard that took it. To reshard, use pad_last_batch=True and an "
            "epoch's last checkpoint, or random_shuffle=True without stick_to_shard, which allows "
            "it at any step"
        )
        found.append(Mismatch(problem, remedy, again))
        return place | {"offset": 0}
    if cursor.is_past_the_end(place):
        return place | {"epoch": place["epoch"] + 1, "offset": 0}
    return place


def _start_of(epoch: int, cursor: Cursor) -> dict[str, Any]:
    return {"epoch": epoch, "offset": 0, "seed": cursor.first_seed, "shard": cursor.shard}


def _inelastic(state: State, body: dict[str, Any], shards: dict[str, list[int]]) -> list[Mismatch]:
    """The operators that cannot follow to this other shard or batch size."""
    batches_differ = body["batch_size"] != state.batch_size or any(
        shard[1] != state.cursors[key].shard[1] for key, shard in shards.items()
    )
    shard, count = shards[state.leader]
    taken = f"batch size {body['batch_size']}" + (f" on {count} shards" if count > 1 else "")

    def mismatch(node: Node, why: str, outcome: str, own_shard: bool = False) -> Mismatch:
        where = f", as shard {shard}" if own_shard and count > 1 else ""
        return Mismatch(f"{node} {why}", f"Restore with {taken}{where}", outcome)

    why = "is stateful, and its state cannot move to another shard or batch size"
    found = [mismatch(node, why, "it takes it anyway", True) for node in state.keepers.values()]
    for key, source in state.sources.items():
        if not source.is_indexed:
            found.append(mismatch(state.nodes[key], why, "it takes it anyway", True))
        elif batches_differ:
            counts = "counts in batches, and these have another size or number of shards now"
            found.append(mismatch(state.nodes[key], counts, "it continues at or before its place"))
    for node in state.nodes.values():
        if batches_differ and node.mixes_samples:
            mixes = (
                "sees whole batches, so its results depend on the batch size and the number of "
                "shards (unless it is declared independent=True)"
            )
            found.append(mismatch(node, mixes, "it gets the new batches"))
    return found
