"""Operators that resample images and volumes under an affine map."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from batonpipe_executor.api.data import Array, DType, Sample, Shape
from batonpipe_executor.api.operators import Floats, Framed, HostSample, Varying

from ... import types
from ...frontend.operator import per_sample
from ...kernels.common.convert import round_away, single
from ...kernels.warp.warped import warp
from ...types import DALIInterpType
from ..tensor.matrices import RADIANS, Numbers, is_direction, product, rotations

_TYPES = frozenset(map(np.dtype, ("uint8", "int16", "int32", "float32")))
_LAYOUTS = {3: ("HWC",), 4: ("FHWC", "DHWC"), 5: ("FDHWC",)}
_LARGEST = 2**24  # Beyond this, float32 coordinates no longer tell pixels apart.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@per_sample
def warp_affine(
    image: Sample,
    matrix_input: HostSample | None = None,
    *,
    matrix: Framed[Floats] = (),
    inverse_map: bool = True,
    size: Varying[Numbers | None] = None,
    interp_type: DALIInterpType = types.INTERP_LINEAR,
    fill_value: float | None = None,
    dtype: DType | None = None,
) -> Sample:
    """Give each output pixel at (x, y) the input's value at `matrix @ (x, y, 1)`.

    The matrix is 2 by 3, or 3 by 4 for volumes; it may be the second input, and may have a first
    axis of frames. Coordinates count from the first pixel's outer corner. With `inverse_map=False`
    it maps the input to the output instead.

    `size=(height, width)` is the input's by default. `interp_type` is INTERP_LINEAR or INTERP_NN.
    Outside the input lies `fill_value` or, without that, the nearest edge. Values are rounded and
    clamped to `dtype`.
    """
    layout, extents, frames = _axes(image)
    ndim = len(extents)
    if matrix_input is not None:
        if matrix:
            raise ValueError("it got a matrix as an input and as an argument. Pass only one.")
        matrix = tuple(matrix_input.data.ravel().tolist())
    matrices = _per_frame("matrix", matrix, ndim * (ndim + 1), frames)
    if not inverse_map:
        matrices = [_inverse(each) for each in matrices]
    sizes = _sizes(size, ndim) or extents
    matrices *= frames // max(len(matrices), 1)
    return Sample(_warp(image, sizes, matrices, interp_type, fill_value, dtype), layout)


@per_sample
def rotate(
    image: Sample,
    *,
    angle: Framed[Floats],
    axis: Framed[Floats | None] = None,
    keep_size: bool = False,
    size: Varying[Numbers | None] = None,
    interp_type: DALIInterpType = types.INTERP_LINEAR,
    fill_value: float | None = None,
    dtype: DType | None = None,
) -> Sample:
    """Turn each image about its centre by `angle` degrees, anticlockwise.

    A volume turns about `axis=(x, y, z)`, which may have any length but 0. Both may have a value
    per frame. The output has `size=(height, width)` if that is given, else the input's size with
    `keep_size`, and else just holds the whole input.

    `interp_type` is INTERP_LINEAR or INTERP_NN. Outside the input lies `fill_value` or, without
    that, the nearest edge. Values are rounded and clamped to `dtype`.
    """
    layout, extents, frames = _axes(image)
    if (axis is None) != (len(extents) == 2):
        raise ValueError(
            f'volumes ("DHWC") need an axis and images take none, but the layout is "{layout}". '
            "Change the one, or the other with fn.reshape(layout=...)."
        )
    _per_frame("angle", angle, 1, frames)
    if axis is not None:
        _per_frame("axis", axis, 3, frames)
    sizes = _sizes(size, len(extents)) or (extents if keep_size else None)
    sizes, matrices = _turn(angle, axis, extents, sizes)
    matrices = matrices * (frames // max(len(matrices), 1))
    return Sample(_warp(image, sizes, matrices, interp_type, fill_value, dtype), layout)


def _axes(image: Sample) -> tuple[str, Shape, int]:
    """Return the layout, the spatial extents, and the number of frames."""
    shape = image.shape
    allowed = _LAYOUTS.get(len(shape), ())
    layout = image.layout or "".join(allowed[:1])
    if layout not in allowed:
        raise ValueError(
            f'it needs the layout "HWC", "FHWC", "DHWC" or "FDHWC", but got {len(shape)} axes with '
            f'the layout "{layout}". Decode or transpose first, or use fn.reshape(layout=...).'
        )
    return (layout, shape[1:-1], shape[0]) if layout[0] == "F" else (layout, shape[:-1], 1)


def _per_frame(name: str, values: Floats, count: int, frames: int) -> list[Floats]:
    if len(values) not in (count, count * frames):
        each = "" if frames == 1 else f", or that many for each of {frames} frames"
        raise ValueError(f"{name} has {len(values)} values. Give {count}{each}.")
    if not all(abs(value) <= _FLOAT32_MAX for value in values):
        raise ValueError(f"{name} must be finite numbers, not {list(values)}.")
    return [values[first : first + count] for first in range(0, len(values), count)]


def _sizes(size: Numbers | None, ndim: int) -> Shape | None:
    values = [] if size is None else np.asarray(size, float).ravel().tolist()
    if not values:
        return None
    if len(values) != ndim or not all(0 <= value < _LARGEST for value in values):
        raise ValueError(
            f"size must be {ndim} numbers from 0 to {_LARGEST:,}, without the channels, "
            f"not {values}."
        )
    if isinstance(size, np.ndarray):  # DALI rounds the numbers of a list, but not a node's.
        return tuple(map(int, values))
    if 0 in values:
        raise ValueError(f"size must be positive, not {values}.")
    return tuple(max(round_away(single(value)), 1) for value in values)


def _warp(
    image: Sample,
    sizes: Shape,
    matrices: Sequence[Floats],
    interp_type: DALIInterpType,
    fill: float | None,
    dtype: DType | None,
) -> Array:
    dtype = image.dtype if dtype is None else dtype
    if image.dtype not in _TYPES or dtype not in _TYPES:
        raise ValueError(
            f"it cannot warp {image.dtype} into {dtype}. Both must be uint8, int16, int32 or "
            "float32; use fn.cast for others."
        )
    if interp_type not in (types.INTERP_NN, types.INTERP_LINEAR):
        raise ValueError(f"interp_type must be INTERP_LINEAR or INTERP_NN, not {interp_type.name}.")
    extents = image.shape[-1 - len(sizes) : -1]
    if max(*extents, *sizes) >= _LARGEST:
        raise ValueError(f"a side has {_LARGEST:,} pixels or more. Crop or resize it first.")
    if 0 in extents and 0 not in sizes and fill is None:
        raise ValueError(f"an image of shape {image.shape} has no edge to repeat. Pass fill_value.")
    return warp(image.data, sizes, matrices, interp_type == types.INTERP_LINEAR, fill, dtype)


@functools.lru_cache(maxsize=256)
def _inverse(matrix: Floats) -> Floats:
    """Invert in float32 as DALI does, since the last bit decides which neighbour is nearest."""
    ndim = 2 if len(matrix) == 6 else 3
    given = np.array(matrix, np.float32).reshape(ndim, -1)
    with np.errstate(all="ignore"):
        if ndim == 2:
            a, b, x, c, d, y = given.flat
            determinant = a * d - b * c
            a, b, c, d = d / determinant, -b / determinant, -c / determinant, a / determinant
            inverse = tuple(map(float, (a, b, -a * x - b * y, c, d, -c * x - d * y)))
        else:
            linear = _eliminate(given[:, :3])
            inverse = tuple(np.hstack([linear, product(-linear, given[:, 3:])]).ravel().tolist())
    if not all(map(math.isfinite, inverse)):
        raise ValueError(
            f"the matrix {list(matrix)} has no inverse. Give one that flattens nothing, or the map "
            "from the output to the input with inverse_map=True."
        )
    return inverse


def _eliminate(square: Array) -> Array:
    """Invert by Gauss-Jordan elimination, which unlike LAPACK is the same on any processor."""
    rows = np.hstack([square, np.eye(len(square), dtype=np.float32)])
    for n in range(len(rows)):
        pivot = n + int(np.abs(rows[n:, n]).argmax())
        rows[[n, pivot]] = rows[[pivot, n]]
        row = rows[n] * (1 / rows[n, n])
        rows -= rows[:, n : n + 1] * row
        rows[n] = row
    return rows[:, len(rows) :]


@functools.lru_cache(maxsize=256)
def _turn(
    angles: Floats, axes: Floats | None, extents: Shape, sizes: Shape | None
) -> tuple[Shape, list[Floats]]:
    """Return the output's size, and the maps from its coordinates to the input's."""
    radians = np.array(angles, np.float32)[:, None] * RADIANS
    if axes is None:
        backwards = rotations(radians, None)  # As y points down, this turns clockwise.
    else:
        directions = np.array(axes, np.float32).reshape(-1, 3)
        with np.errstate(over="ignore"):
            if not is_direction(directions).all():
                raise ValueError(f"axis must have a finite length that is not 0, not {list(axes)}.")
        backwards = rotations(-radians, directions)
    if sizes is None:
        turns = np.abs(backwards).transpose(0, 2, 1).tolist()
        if axes is None:  # At 45 degrees, only float64 tells which of the two is larger.
            pairs = [(abs(math.cos(a)), abs(math.sin(a))) for a in radians.ravel().tolist()]
            turns = [(pair, pair[::-1]) for pair in pairs]
        sizes = _canvas(turns, extents[::-1])[::-1]
    centre, new_centre = np.array([extents[::-1], sizes[::-1]], np.float32)[..., None] / 2
    matrices = np.concatenate([backwards, product(backwards, -new_centre) + centre], axis=2)
    return sizes, [tuple(each.ravel().tolist()) for each in matrices]


def _canvas(turns: Sequence[Sequence[Floats]], extents: Shape) -> Shape:
    """Return the sides, x first, that hold every frame. `turns` are absolute rotation matrices.

    A side is odd if the input's side that lies most along it is, so that small angles blur little.
    """
    sides = []
    for axis in range(len(extents)):
        rows = [turn[axis] for turn in turns]
        lengths = [sum(a * b for a, b in zip(row, extents, strict=True)) for row in rows]
        side = math.ceil(max(lengths, default=extents[axis]) - 0.01)
        odd = sum(
            extents[axis if row[axis] == max(row) else row.index(max(row))] % 2 for row in rows
        )
        sides.append(side + (side + (2 * odd > len(rows))) % 2)
    return tuple(sides)
