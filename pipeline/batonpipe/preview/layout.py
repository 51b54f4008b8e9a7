"""Puts cards, each a row of pictures above a few lines, into a grid."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from .boxes import Corners
from .text import LINE, TextWriter

_GAP = 4
_SHEET_WIDTH, _CARD_WIDTH, _LEAST_CARD_WIDTH = 1320, 1320, 200


class Panel(NamedTuple):
    """One picture, with a `tag` for its corner and the boxes to draw on it."""

    picture: Image.Image
    tag: str = ""
    boxes: Sequence[Corners] = ()


class Card(NamedTuple):
    panels: Sequence[Panel]
    lines: list[str]


def arrange(
    cards: Sequence[Card],
    writer: TextWriter,
    heading: Sequence[str] = (),
    columns: int | None = None,
) -> Image.Image:
    """Lay out a sheet. Without `columns`, the grid also leaves room for words."""
    strips = [strip(card.panels, writer) for card in cards]
    width, is_free = max(each.width for each in strips), columns is None
    if columns is None:
        width = max(width, _LEAST_CARD_WIDTH)
        columns = max(1, _SHEET_WIDTH // (width + _GAP))
    captions = [
        [part for line in card.lines for part in writer.fitted(line, width - 2, 1 + is_free)]
        for card in cards
    ]
    whole = columns * (width + _GAP)
    top = [part for line in heading for part in writer.fitted(line, whole - 2, 2)]
    rows = [range(len(cards))[n : n + columns] for n in range(0, len(cards), columns)]
    heights = [
        max(strips[n].height + LINE * len(captions[n]) for n in row) + 2 * _GAP * is_free
        for row in rows
    ]
    y = len(top) * LINE + 2 * _GAP * bool(top)
    sheet = Image.new("RGB", (whole, y + sum(heights)), "white")
    pen = ImageDraw.Draw(sheet)
    for number, line in enumerate(top):
        writer.write(pen, 2, 2 + number * LINE, line, "dimgray" if number else "black")
    for row, height in zip(rows, heights, strict=True):
        for column, n in enumerate(row):
            x = column * (width + _GAP)
            sheet.paste(strips[n], (x, y))
            for number, line in enumerate(captions[n]):
                writer.write(pen, x + 2, y + strips[n].height + number * LINE, line, "black")
        y += height
    return sheet


def strip(panels: Sequence[Panel], writer: TextWriter) -> Image.Image:
    """Put the panels side by side, in more than one row if they are many."""
    corners, x, y, right, bottom = [], 0, 0, 0, 0
    for panel in panels:
        if x and x + panel.picture.width > _CARD_WIDTH:
            x, y = 0, bottom + 2
        corners.append((x, y))
        right, bottom = max(right, x + panel.picture.width), max(bottom, y + panel.picture.height)
        x += panel.picture.width + 2
    joined = Image.new("RGB", (right, bottom), "white")
    for panel, corner in zip(panels, corners, strict=True):
        joined.paste(_marked(panel, writer), corner)
    return joined


def _marked(panel: Panel, writer: TextWriter) -> Image.Image:
    picture = panel.picture.convert("RGB")
    pen, (width, height) = ImageDraw.Draw(picture), picture.size

    def chip(x: float, y: float, words: str, colour: str) -> None:
        (words,) = writer.fitted(words, width - 4, 1)
        length = writer.width(words) + 4
        x, y = max(0, min(x, width - length)), max(0, min(y, height - LINE))
        pen.rectangle((x, y, x + length - 1, y + LINE - 1), colour)
        writer.write(pen, x + 2, y, words, "white")

    named = []
    for box in panel.boxes:
        # An edge beyond the picture stays beyond it, but within what Pillow can count.
        xs, ys = (
            sorted(round(min(max(share, -1), 2) * (extent - 1)) for share in shares)
            for shares, extent in (((box.left, box.right), width), ((box.top, box.bottom), height))
        )
        pen.rectangle((xs[0], ys[0], xs[1], ys[1]), outline="red", width=2)
        if box.label and box.is_visible:
            named.append((xs[0], ys[0], box.label))
    for x, y, label in named:
        chip(x, y, label, "darkred")
    if panel.tag:
        chip(0, height, panel.tag, "black")
    return picture
