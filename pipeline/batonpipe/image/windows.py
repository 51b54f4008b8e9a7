"""Where a crop lies in an image: at a given place, or at random."""

import math
from typing import Literal, TypeAlias

import numpy as np

from batonpipe_executor.batch import Array, Shape
from batonpipe_executor.random import Keys, Random

from ..codecs.orientation import Window
from ..kernels.convert import round_away, single
from ..tensor.windows import Floats

Rounding: TypeAlias = Literal["round", "truncate"]

CROP_RULE = "crop | crop_d crop_h crop_w"
DEFAULT_AREA, DEFAULT_RATIO = (0.08, 1.0), (0.75, 4 / 3)
_TRIED_AT_ONCE = 10


def image_layout(layout: str, ndim: int, four_axes: str = "FHWC") -> str:
    """The layout of an image, a sequence or a volume, assumed from the axes if there is none."""
    layout = layout or {2: "HW", 3: "HWC", 4: four_axes, 5: "FDHWC"}.get(ndim, "")
    if "HW" not in layout or ("D" in layout and "DHW" not in layout):
        raise ValueError(
            f'it needs images with a layout such as "HWC" or "CHW", but got {ndim} axes with the '
            f'layout "{layout}". Decode them first, or name the axes with fn.reshape(layout=...).'
        )
    return layout


def crop_window(
    extents: Shape,
    layout: str,
    crop: Floats | None,
    sizes: Floats,
    positions: Floats,
    rounding: Rounding,
) -> tuple[list[int], list[int]]:
    """Starts and shape. `sizes` and `positions` are for depth, height and width; 0 keeps all."""
    if crop is not None:
        if len(crop) not in (2, 3):
            raise ValueError(f"crop needs (height, width) or (depth, height, width), not {crop}.")
        sizes = (0.0, *crop)[-3:]
    starts, shape = [0] * len(extents), list(extents)
    # A sequence can be cropped in time as if it were a volume.
    names = "DHW" if "D" in layout else "FHW"
    for name, size, position in zip(names, sizes, positions, strict=True):
        if not 0 <= position <= 1:
            raise ValueError(f"crop_pos_x, _y and _z must be from 0 to 1, but one is {position}.")
        if int(size) > 0:
            axis = layout.find(name)
            if axis < 0:
                raise ValueError(f'a crop\'s depth needs a volume, but the layout is "{layout}".')
            shape[axis] = int(size)
            start = single(position) * (extents[axis] - shape[axis])
            starts[axis] = round_away(start) if rounding == "round" else int(start)
    return starts, shape


def random_window(
    height: int, width: int, areas: Floats, ratios: Floats, attempts: int, rng: Random
) -> Window:
    """A window whose share of the area is uniform, and whose width over height is log-uniform."""
    (least, most), (narrowest, widest) = (
        _ends("random_area", areas),
        _ends("random_aspect_ratio", ratios),
    )
    area = height * width
    # The largest window with a permitted ratio.
    rows = min(height, max(1, int(width / narrowest)))
    columns = min(width, max(1, int(height * widest)))
    if rows * columns >= least * area:
        for _ in range(attempts):
            wanted = area * (least + (most - least) * rng.uniform())
            ratio = narrowest * (widest / narrowest) ** rng.uniform()
            tall = max(1, int(math.sqrt(wanted / ratio) + 0.5))
            wide = max(1, int(math.sqrt(wanted * ratio) + 0.5))
            if tall <= height and wide <= width and narrowest <= wide / tall <= widest:
                rows, columns = tall, wide
                break
        else:
            shrink = math.sqrt(min(1, most * area / max(1, rows * columns)))
            rows, columns = max(1, int(rows * shrink)), max(1, int(columns * shrink))
    top, left = rng.uniform() * (height - rows + 1), rng.uniform() * (width - columns + 1)
    return Window(int(top), int(left), rows, columns)


def random_windows(
    sizes: Array, areas: Floats, ratios: Floats, attempts: int, keys: Keys
) -> tuple[Array, Array]:
    """`random_window` for many heights and widths, and for which of them that is sure.

    Not sure are those that need more than the first attempts, and those so near to a rounding that
    NumPy's powers, which may differ from Python's in the last bit, could matter.
    """
    tries = min(attempts, _TRIED_AT_ONCE)
    try:
        (least, most), (narrowest, widest) = _ends("", areas), _ends("", ratios)
    except ValueError:
        tries = 0
    if tries < 1 or not math.isfinite(most * widest / narrowest):
        return np.ones((len(sizes), 4), np.int64), np.zeros(len(sizes), bool)
    draws = Random(keys).uniform(2 * tries + 2).reshape(len(sizes), -1, 2)
    height, width = sizes[:, :1], sizes[:, 1:]
    area = height * width
    wanted = area * (least + (most - least) * draws[:, :-1, 0])
    ratio = narrowest * (widest / narrowest) ** draws[:, :-1, 1]
    exact = np.sqrt([wanted / ratio, wanted * ratio]) + 0.5
    tall, wide = sides = np.maximum(np.floor(exact), 1)
    shape = wide / tall
    fits = (tall <= height) & (wide <= width) & (narrowest <= shape) & (shape <= widest)
    rows = np.minimum(height, np.maximum(1, np.floor(width / narrowest)))
    columns = np.minimum(width, np.maximum(1, np.floor(height * widest)))
    is_sure = fits.any(axis=1) & (rows * columns >= least * area)[:, 0]
    is_sure &= (np.abs(exact - np.rint(exact)) > 1e-9).all(axis=(0, 2))
    each, first = np.arange(len(sizes)), fits.argmax(axis=1)
    extents = np.minimum(sides[:, each, first].T, sizes)
    corners = draws[each, first + 1] * (sizes - extents + 1)
    return np.hstack([corners, extents]).astype(np.int64), is_sure


def _ends(name: str, values: Floats) -> tuple[float, float]:
    if len(values) not in (1, 2) or not 0 < values[0] <= values[-1]:
        raise ValueError(f"{name} must be a positive lower and upper end, not {list(values)}.")
    return values[0], values[-1]
