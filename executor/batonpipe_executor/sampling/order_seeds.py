"""Chooses the seed of each reader's order, which decides whether two readers stay in lockstep.

Readers of equal length and order seed give the same indices, as a folder of images and a folder of
masks must. Readers with different order seeds are independent, as the two halves of MixUp must be.

Scripts often give each rank a seed of its own, yet all shards must agree on one order. A sharded
reader therefore never uses a seed's value. It only tells apart which seeds of the graph are equal.
"""

import itertools
import os
import sys
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.rng import derive_key
from ..graph.arguments import Mark
from ..graph.dataset import Ordering
from ..graph.graph import Graph, Node
from ..io.urls import is_url

_NEARLY_EQUAL = 0.75
"""Unseeded readers whose lengths are at least in this ratio may be meant as a pair."""


class OrderSeeds(NamedTuple):
    by_reader: dict[Node, int]
    warnings: list[str]


class _SeedChoice(NamedTuple):
    """Which seed a reader asks for. Readers that ask for the same one stay in lockstep."""

    seed: int | None
    """This is None for a reader that falls back on the pipeline's seed."""
    duplicate: int = 0
    """This counts the earlier readers that have the same items and would have the same order."""


def choose_order_seeds(
    graph: Graph, orderings: Mapping[Node, Ordering], lengths: Mapping[Node, int], seed: int
) -> OrderSeeds:
    """Give each reader its order seed. `seed` is the pipeline's."""
    choices = _choices(graph, orderings, seed)
    sharded = [node for node in choices if orderings[node].num_shards > 1]
    _refuse_coincidence(sharded, choices, lengths, seed)

    # The first choice gets the order seed 0, unless a shuffle_seed has taken that.
    distinct: list[Hashable] = list(dict.fromkeys(choices[node] for node in sharded))
    if any(each.shuffle_seed == 0 for each in orderings.values()):
        distinct.sort(key=lambda choice: choice != _SeedChoice(None))
        distinct = list(dict.fromkeys([_SeedChoice(None), *distinct]))

    seeds = {node: ordering.shuffle_seed or 0 for node, ordering in orderings.items()}
    for node, choice in choices.items():
        if node in sharded:
            base, number = 0, distinct.index(choice)
        else:
            base, number = seed if choice.seed is None else choice.seed, choice.duplicate
        seeds[node] = derive_key("order", base, number) if number else base

    warnings = _unequal_pairs(orderings, lengths, seeds, choices)
    if seeded := [node for node in sharded if node.seed is not None]:
        warnings.append(
            f"The seed of {seeded[0]} does not move its order, because all shards must agree on "
            "one even if each rank has its own seed. To choose the order, pass shuffle_seed, the "
            "same on all ranks."
        )
    return OrderSeeds(seeds, warnings)


def _choices(
    graph: Graph, orderings: Mapping[Node, Ordering], seed: int
) -> dict[Node, _SeedChoice]:
    """Return the choices of the shuffled readers that have no `shuffle_seed`."""
    open_ones = [n for n, o in orderings.items() if o.shuffled and o.shuffle_seed is None]
    after_epoch = [node for node in open_ones if orderings[node].shuffle_after_epoch]
    common_seed = next((node.seed for node in after_epoch if node.seed is not None), None)

    choices = {}
    # On one shard, a reader that was given the pipeline's seed has the order of an unseeded one.
    same_order = [n for n in open_ones if n.seed == seed and orderings[n].num_shards == 1]
    for node in open_ones:
        if node in after_epoch:
            choices[node] = _SeedChoice(common_seed)  # As in DALI, these are always paired.
        elif node.seed is not None:
            choices[node] = _SeedChoice(node.seed)
        else:
            # One reader for the images and an equal one for the labels are a pair.
            used = graph.used_outputs(node)
            rivals = [other for other in same_order if used & graph.used_outputs(other)]
            choices[node] = _SeedChoice(None, sum(_same_items(node, other) for other in rivals))
            same_order.append(node)
    return choices


def _refuse_coincidence(
    sharded: list[Node],
    choices: Mapping[Node, _SeedChoice],
    lengths: Mapping[Node, int],
    seed: int,
) -> None:
    """Refuse a pair that only this rank may take for one, since the others' seeds are unknown."""
    for seeded, unseeded in itertools.permutations(sharded, 2):
        coincides = (choices[seeded], choices[unseeded]) == (_SeedChoice(seed), _SeedChoice(None))
        if coincides and lengths[seeded] == lengths[unseeded] and not _same_items(seeded, unseeded):
            raise ValueError(
                f"{seeded} has the pipeline's seed and {unseeded} has none, so it is unclear "
                "whether all ranks are to keep them in lockstep. Give both the same seed to pair "
                "them, or different seeds to shuffle them independently."
            )


def _unequal_pairs(
    orderings: Mapping[Node, Ordering],
    lengths: Mapping[Node, int],
    seeds: Mapping[Node, int],
    choices: Mapping[Node, _SeedChoice],
) -> list[str]:
    """Word a warning about the first two readers that only their lengths keep out of lockstep."""

    def is_chosen(node: Node) -> bool:
        ordering = orderings[node]
        is_seeded = node not in choices or choices[node].seed is not None
        return ordering.shuffle_after_epoch or (ordering.shuffled and is_seeded)

    for one, other in itertools.combinations(orderings, 2):
        shorter, longer = sorted((lengths[one], lengths[other]))
        kinds = [(orderings[n].shuffled, orderings[n].num_shards, seeds[n]) for n in (one, other)]
        are_meant = (is_chosen(one) and is_chosen(other)) or shorter >= _NEARLY_EQUAL * longer
        if shorter < longer and kinds[0] == kinds[1] and are_meant:
            return [
                f"{one} has {lengths[one]:,} samples and {other} has {lengths[other]:,}, so they "
                "do not stay in lockstep. If they are pairs, list the same samples in both. If "
                "they are not, give them different values of shuffle_seed."
            ]
    return []


def _same_items(one: Node, other: Node) -> bool:
    """Return whether two readers certainly have the same items, judged by how they were written."""
    if one.operator is not other.operator or one.varying != other.varying:
        return False
    for name, parameter in one.operator.arguments.items():
        values = (node.constants.get(name, parameter.default) for node in (one, other))
        is_hint = Mark.UNRECORDED in parameter.marks and isinstance(parameter.default, bool)
        if name not in Ordering.__dataclass_fields__ and not is_hint and not _equal(*values):
            return False
    return True


def _equal(one: Any, other: Any) -> bool:
    """Compare plain data by value, paths by what they lead to, and other objects by identity."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Node):
        return _same_items(one, other)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_equal, one, other))
    if isinstance(one, dict):
        return _equal(list(one.items()), list(other.items()))
    if isinstance(one, np.ndarray | np.generic):
        return one.dtype == other.dtype and np.array_equal(one, other)
    if type(one) is getattr(sys.modules.get("torch"), "Tensor", None):
        return bool(one.dtype == other.dtype and one.equal(other))
    if isinstance(one, str) and one != other and not is_url(one):
        return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)
    return isinstance(one, str | bytes | int | float | range | os.PathLike) and one == other
