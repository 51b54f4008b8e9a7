"""Joins a batch's outputs into a card for each sample, and says how each output is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.api.running import IterationData

from ..pipeline import Pipeline
from ..pipeline.dot import port_name
from ..tensors import shape_in_words
from . import normalization, outputs, pictures, roles
from .layout import Card
from .outputs import Shown


@dataclass(frozen=True)
class Drawn:
    """`legend` has each output's name, type, shape, range of values, and how it is shown."""

    cards: list[Card]
    legend: list[tuple[str, str, str, str, str]]
    title: str

    def heading(self) -> list[str]:
        lines = ["{}: {} {}, values {}; {}".format(*row) for row in self.legend]
        return [self.title[0].upper() + self.title[1:], *lines]


@np.errstate(all="ignore")
def of_iteration(
    pipe: Pipeline, iteration: IterationData, count: int, size: int | None, boxes: str | None
) -> Drawn:
    executor = pipe._built()
    graph = executor.plan.graph
    kinds = roles.of_outputs(graph, executor.state.datasets)
    scales = normalization.of_outputs(graph, iteration.trace)
    shown = [Shown.of(b, count, kinds[n], scales[n]) for n, b in enumerate(iteration.outputs)]
    cards = joined(shown, size, boxes)
    for card, sample in zip(cards, iteration.samples, strict=False):
        if sample.padding:
            card.lines.append("padding")
    legend = [
        (
            f"{number} {port_name(graph, port)}",
            f"{batch.dtype.name} {batch.layout()}".strip(),
            shape_in_words(batch.shape()),
            "{:.4g} to {:.4g}".format(*pictures.extremes(each.arrays)) if each.filled else "none",
            each.note,
        )
        for number, (port, batch, each) in enumerate(
            zip(graph.outputs, iteration.outputs, shown, strict=True)
        )
    ]
    title = f"iteration {iteration.index:,} in epoch {iteration.epoch:,}"
    title += f" ({len(iteration.skipped):,} left out as bad)" * bool(iteration.skipped)
    return Drawn(cards, legend, title)


@np.errstate(all="ignore")
def joined(shown: Sequence[Shown], size: int | None, boxes: str | None = None) -> list[Card]:
    image = None
    for each in shown:
        if not _are_boxes(each):
            outputs.draw(each, size, image)
            image = each if each.axes else image
    for number, each in enumerate(shown):
        images = [other for other in (*shown[:number][::-1], *shown[number:]) if other.axes]
        if _are_boxes(each) and images:
            _put_boxes(each, images[0], [*shown[number:], *shown[:number]], boxes)
    for each in shown:
        if not each.note:
            outputs.spell(each)
    return [_card(shown, index) for index in range(len(shown[0].arrays))]


def _card(shown: Sequence[Shown], index: int) -> Card:
    shapes, faults = [], []
    for number, each in enumerate(shown):
        array = each.arrays[index]
        if any(each.panels) and len({other.shape for other in each.arrays}) > 1:
            shapes.append("x".join(map(str, array.shape)))
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            faults.append(f"{'NaN' if np.isnan(array).any() else 'infinity'} in output {number}")
    words = [each.words[index] for each in shown] + [f"shape {', '.join(shapes)}"] * bool(shapes)
    names = dict.fromkeys(each.names[index] for each in shown)
    lines = [f"#{index}  {'; '.join(filter(None, words))}".rstrip(), *filter(None, names), *faults]
    return Card([panel for each in shown for panel in each.panels[index]], lines)


def _are_boxes(shown: Shown) -> bool:
    has_rows = all(a.shape[-1:] == (4,) and a.ndim <= 2 for _, a in shown.filled)
    if shown.role.kind == "boxes":
        return has_rows or all(a.ndim == 1 and a.size % 4 == 0 for a in shown.arrays)
    is_unknown = not shown.role.kind and not shown.layout
    return is_unknown and has_rows and all(a.shape[1:] == (4,) for a in shown.arrays)


def _put_boxes(boxes: Shown, image: Shown, others: Sequence[Shown], order: str | None) -> None:
    counts = [array.size // 4 for array in boxes.arrays]
    fitting = [
        each
        for each in others
        if not each.note
        and [array.size for array in each.arrays] == counts
        and (
            each.role.kind == "label" or (not each.role.kind and each.arrays[0].dtype.kind in "iu")
        )
    ]
    labels = fitting[0] if fitting and any(counts) else None
    given = boxes.role.boxes
    given = given._replace(order=order) if order and given.encoder is None else given
    form = given.settled(boxes.arrays)
    for index, _ in image.filled:
        own = labels.arrays[index].ravel() if labels else None
        sides = image.extent(index, "W"), image.extent(index, "H")
        found = form.corners(boxes.arrays[index], own, *sides)
        marks = [box._replace(label=_name(labels, label)) for box, label in found]
        image.panels[index] = [p._replace(boxes=[*p.boxes, *marks]) for p in image.panels[index]]
        boxes.words[index] = f"{len(marks)} box{'es' * (len(marks) != 1)}"
        if outside := sum(not box.is_visible for box in marks):
            boxes.words[index] += f", {outside} outside the image"
    name = f"{form.order}{' (a guess)' * (given.order is None)}"
    name = "matched anchors" if form.encoder else name
    boxes.note = f"boxes, {name}, in {'shares' if form.is_relative else 'pixels'}"
    if labels:
        labels.note = "the boxes' labels"


def _name(labels: Shown | None, label: Any) -> str:
    return labels.role.name(label) if labels and np.isfinite(label) else ""
