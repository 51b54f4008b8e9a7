"""Chooses a random window. It runs as Python for one sample, and compiled for a batch."""

import math
from collections.abc import Iterator


def choose_window(
    height: int, width: int, limits: tuple[float, ...], attempts: int, draws: Iterator[float]
) -> tuple[int, int, int, int]:
    """Return top, left, height and width, from up to `2 * attempts + 2` uniform draws."""
    least, most, narrowest, widest = limits
    area = height * width
    # Start from the largest window with a permitted ratio.
    rows = min(height, max(1, int(width / narrowest)))
    columns = min(width, max(1, int(height * widest)))
    if rows * columns >= least * area:
        for _ in range(attempts):
            wanted = area * (least + (most - least) * next(draws))
            ratio = narrowest * (widest / narrowest) ** next(draws)
            tall = max(1, int(math.sqrt(wanted / ratio) + 0.5))
            wide = max(1, int(math.sqrt(wanted * ratio) + 0.5))
            if tall <= height and wide <= width and narrowest <= wide / tall <= widest:
                rows, columns = tall, wide
                break
        else:
            shrink = math.sqrt(min(1.0, most * area / max(1, rows * columns)))
            rows, columns = max(1, int(rows * shrink)), max(1, int(columns * shrink))
    top, left = next(draws) * (height - rows + 1), next(draws) * (width - columns + 1)
    return int(top), int(left), rows, columns
