"""The random windows of a whole batch."""

from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Keys, Random

from ..common.jit import brief_jit, inner_jit
from .random_window import choose_window

_choose = inner_jit(choose_window)


def random_windows(within: Array, limits: tuple[float, ...], attempts: int, keys: Keys) -> Array:
    """Draw a window in each of these. The limits must be moderate, or integers would overflow."""
    windows = np.empty((len(keys), 4), np.int64)
    _choose_all(within, limits, attempts, Random(keys).uniform(2 * max(attempts, 0) + 2), windows)
    return windows


@brief_jit
def _choose_all(within: Any, limits: Any, attempts: int, draws: Any, windows: Any) -> None:
    for n in range(len(within)):
        window = _choose(within[n, 2], within[n, 3], limits, attempts, iter(draws[n]))
        windows[n, 0], windows[n, 1], windows[n, 2], windows[n, 3] = window
