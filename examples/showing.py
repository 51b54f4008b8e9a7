"""The command line of the recipes: it runs one, checks that it resumes, and draws a batch."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import batonpipe
from batonpipe.testing import assert_pipelines_equal

COLUMNS, MARGIN, CAPTION = 4, 4, 16


class Tile(NamedTuple):
    """A normalised CHW image, and boxes as (left, top, right, bottom, label) in shares of it."""

    image: Any
    caption: str
    boxes: Sequence[Any] = ()


def save_sheet(tiles: Sequence[Tile], mean: Any, std: Any, path: str) -> None:
    _, height, width = tiles[0].image.shape
    across, down = width + MARGIN, height + CAPTION
    sheet = Image.new("RGB", (COLUMNS * across, -(-len(tiles) // COLUMNS) * down), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (image, caption, boxes) in enumerate(tiles):
        x, y = number % COLUMNS * across, number // COLUMNS * down
        pixels = np.rint(image.transpose(1, 2, 0) * std + mean).clip(0, 255).astype(np.uint8)
        sheet.paste(Image.fromarray(pixels), (x, y))
        pen.text((x + 2, y + height + 2), caption, "black")
        for *box, label in boxes:
            corners = (np.array(box) * ([width - 1, height - 1] * 2) + [x, y] * 2).tolist()
            pen.rectangle(corners, outline="red", width=2)
            pen.text((corners[0] + 4, corners[1] + 2), str(label), "yellow")
    sheet.save(path)


def show(
    description: str | None,
    graph: Callable[..., Any],
    tiles: Callable[..., list[tuple[Any, ...]]],
    mean: Any,
    std: Any,
) -> None:
    """`graph(library, folder)` gives the outputs, and `tiles` the fields of a sample's tiles."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", help="the data")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--batches", type=int, default=3, help="before and after the checkpoint")
    parser.add_argument("--sheet", metavar="FILE.png", help="save the first batch as a picture")
    options = parser.parse_args()

    @batonpipe.pipeline_def(batch_size=options.batch_size, seed=7, enable_conditionals=True)
    def recipe() -> Any:
        return graph(batonpipe, options.folder)

    with recipe() as pipe:
        outputs = [batch.as_cpu().as_array() for batch in pipe.run()]
        print("Outputs:", ", ".join(f"{array.dtype} {array.shape}" for array in outputs))
        if options.sheet:
            made = [Tile(*tile) for sample in zip(*outputs, strict=True) for tile in tiles(*sample)]
            save_sheet(made, mean, std, options.sheet)
        for _ in range(options.batches - 1):
            pipe.run()
        with recipe(checkpoint=pipe.checkpoint()) as resumed:
            assert_pipelines_equal(pipe, resumed, options.batches)
    print(f"Resumed exactly: the next {options.batches} batches are those of the unbroken run.")
