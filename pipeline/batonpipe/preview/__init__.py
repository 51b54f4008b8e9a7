"""Contact sheets: a batch as one picture. Unlike `batonpipe` itself, this imports Pillow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from batonpipe_executor.api.running import PathLike

from .. import checks
from ..pipeline import Pipeline
from . import cards, layout
from .boxes import FORMATS, Corners
from .text import TextWriter

__all__ = ["Tile", "contact_sheet", "tile_sheet"]


def contact_sheet(
    pipe: Pipeline,
    *,
    samples: int = 32,
    size: int | None = None,
    boxes: str | None = None,
    font: PathLike | None = None,
) -> Image.Image:
    """Draw the batch that the pipeline delivered last. It does not run the pipeline.

    Args:
        samples: Draw at most so many.
        size: The longer side of each picture. By default its own, within 128 to 320 pixels.
        boxes: "xyXY", "xyWH" or "cxcyWH", where the graph does not tell the boxes' format.
        font: A font file, which is tried before the system's.
    """
    if not isinstance(pipe, Pipeline):
        raise TypeError(f"contact_sheet takes a Pipeline, not {type(pipe).__name__}.")
    if boxes is not None and boxes not in FORMATS:
        raise ValueError(f"boxes is one of {', '.join(FORMATS)}, not {boxes!r}.")
    samples = checks.at_least(1, "samples", samples)
    size = None if size is None else checks.at_least(1, "size", size)
    if pipe.last_iteration is None:
        raise RuntimeError("This pipeline has no batch to draw yet. Call run() first.")
    drawn = cards.of_iteration(pipe, pipe.last_iteration, samples, size, boxes)
    return layout.arrange(drawn.cards, TextWriter(font), heading=drawn.heading())


class Tile(NamedTuple):
    """A picture of your own for `tile_sheet`.

    `pixels` are uint8, as HW or as HWC with one or three channels. Each box is (left, top, right,
    bottom, label), in shares of the picture.
    """

    pixels: Any
    caption: str = ""
    boxes: Sequence[Any] = ()


def tile_sheet(
    tiles: Sequence[Tile], *, columns: int = 4, font: PathLike | None = None
) -> Image.Image:
    """Lay out pictures at their own size, each with its boxes and one line of caption."""
    if not tiles:
        raise ValueError("There are no tiles to draw.")
    made = []
    for pixels, caption, boxes in tiles:
        array = np.asarray(pixels)
        array = array[..., 0] if array.shape[2:] == (1,) else array
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,)):
            raise ValueError(
                f"A tile is {array.dtype} of shape {array.shape}. "
                "Give uint8 as HW, or as HWC with one or three channels."
            )
        marks = [Corners._make([*map(float, corners), str(label)]) for *corners, label in boxes]
        made.append(layout.Card([layout.Panel(Image.fromarray(array), "", marks)], [caption]))
    columns = checks.at_least(1, "columns", columns)
    return layout.arrange(made, TextWriter(font), columns=columns)
