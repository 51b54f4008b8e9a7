"""Operators on points, whose coordinates lie along the last axis."""

from collections.abc import Sequence

import numpy as np

from batonpipe_executor.api.data import Array, Batch, DType
from batonpipe_executor.api.operators import PerSample
from batonpipe_executor.errors import SampleError

from ...frontend.operator import per_batch
from ...kernels.warp.points import map_points
from .matrices import ArgumentColumn, Numbers, affine, aligned, column, diagonal

_FLOAT32 = np.dtype(np.float32)
_TYPES = frozenset(map(np.dtype, ("uint8", "int8", "int16", "uint16", "int32", "float32")))


@per_batch(independent=True, exclusive=["MT | M T"])
def coord_transform(
    points: Batch,
    *,
    M: PerSample[Numbers] | None = None,
    T: PerSample[Numbers] | None = None,
    MT: PerSample[Numbers] | None = None,
    dtype: DType = _FLOAT32,
) -> Batch:
    """Map each point or colour `p`, which lies along the last axis, to `M @ p + T`.

    `M` has a column for each coordinate of the input and a row for each of the output; a single
    number scales. `T` has a value per row, or one for all. `MT` is both, with `T` as its last
    column, as `fn.transforms` makes it. For a layout that starts with "F", each may have a first
    axis of frames. `dtype` is FLOAT or the input's, to which values are rounded and clamped.
    """
    if points.dtype not in _TYPES or dtype not in (points.dtype, _FLOAT32):
        raise ValueError(
            f"it cannot map {points.dtype} to {dtype}. The input must be float32, int32 or an "
            "integer of up to 16 bits, and dtype the same or FLOAT; use fn.cast for others."
        )
    inputs, is_sequence = _coordinates(points), points.layout.startswith("F")
    name, given = ("M", M) if MT is None else ("MT", MT)
    columns = [
        _argument(name, given or [1.0], 2, is_sequence),
        _argument("T", T or [0.0], 1, is_sequence),
    ]
    lengths = None
    if any(each.frames is not None for each in columns):
        if not is_sequence or len(points.shapes[0]) < 2:
            raise ValueError(
                f'{name} or T has an axis too many for points of layout "{points.layout}". For a '
                'value per frame, give the points a layout that starts with "F".'
            )
        lengths = np.array([shape[0] for shape in points.shapes])
    (linear, offsets), frames = aligned(columns, lengths)
    width, wanted = linear.shape[1], inputs + (MT is not None)
    shape = np.shape(given[0]) if given else ()
    if width == 1:
        matrices = diagonal(linear, inputs)
    elif width and width % wanted == 0 and (len(shape) < 2 or shape[-1] == wanted):
        matrices = linear.reshape(-1, width // wanted, wanted)
    else:
        raise ValueError(
            f"{name} of shape {shape or (width,)} does not fit points of {inputs} coordinates. "
            f"Give one number, or rows of {wanted}."
        )
    if offsets.shape[1] not in (1, matrices.shape[1]):
        raise ValueError(
            f"T has {offsets.shape[1]} values. Give one, or one per row of M ({matrices.shape[1]})."
        )
    if matrices.shape[2] == inputs:
        matrices = affine(matrices, offsets)
    return map_points(points, _for_each(matrices, len(points), frames), frames, dtype)


@per_batch(independent=True)
def coord_flip(
    points: Batch,
    *,
    flip_x: PerSample[bool] = True,  # type: ignore[assignment]
    flip_y: PerSample[bool] = False,  # type: ignore[assignment]
    flip_z: PerSample[bool] = False,  # type: ignore[assignment]
    center_x: PerSample[float] = 0.5,  # type: ignore[assignment]
    center_y: PerSample[float] = 0.5,  # type: ignore[assignment]
    center_z: PerSample[float] = 0.5,  # type: ignore[assignment]
    layout: str = "",
) -> Batch:
    """Mirror float32 points of one to three coordinates: `flip_x` makes x `2 * center_x - x`.

    `layout` gives the order of the coordinates, by default "x", "xy" or "xyz".
    """
    if points.dtype != _FLOAT32:
        raise ValueError(f"it needs float32 points, not {points.dtype}. Convert them with fn.cast.")
    ndim = _coordinates(points)
    names = (layout or "xyz")[:ndim]
    if ndim > 3 or sorted(names) != list("xyz"[:ndim]):
        raise ValueError(
            f'the layout "{layout}" does not fit points of {ndim} coordinates. They must be "x", '
            '"xy" or "xyz", in any order.'
        )
    order = ["xyz".index(name) for name in names]
    flips = np.array([(flip_x, flip_y, flip_z)[n] for n in order], bool).T
    centres = np.array([(center_x, center_y, center_z)[n] for n in order], np.float32).T
    matrices = affine(diagonal(np.where(flips, -1, 1), ndim), np.where(flips, 2 * centres, 0))
    return map_points(points, matrices, None, _FLOAT32)


def _coordinates(points: Batch) -> int:
    shapes = points.shapes
    last = shapes[0][-1:]
    for index, shape in enumerate(shapes if points.dense is None else shapes[:1]):
        if shape[-1:] != last or last in ((), (0,)):
            raise SampleError(index) from ValueError(
                f"a sample of shape {shape} holds no points like the batch's. The last axis must "
                "hold their coordinates, as many in every sample."
            )
    return last[0]


def _argument(name: str, values: Sequence[Numbers], ndim: int, is_sequence: bool) -> ArgumentColumn:
    """Return the column. In a sequence, a 1-D node for a matrix gives a number for each frame."""
    is_scalars = is_sequence and getattr(values[0], "ndim", 0) == 1 < ndim
    return column(name, values, 0 if is_scalars else ndim)


def _for_each(matrices: Array, size: int, frames: Array | None) -> Array:
    count = size if frames is None else int(frames.sum())
    return matrices if len(matrices) == count else matrices.repeat(count, 0)
