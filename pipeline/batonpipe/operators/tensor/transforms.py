"""Operators that make affine matrices of `ndim` rows and `ndim + 1` columns, with x first.

An argument or input with one more axis than usual holds a value per frame, and gives a matrix
per frame.
"""

from collections.abc import Callable, Sequence

import numpy as np

from batonpipe_executor.api.data import Array, Batch
from batonpipe_executor.api.operators import PerSample

from ...frontend.operator import per_batch
from .matrices import (
    RADIANS,
    ArgumentColumn,
    Numbers,
    affine,
    after,
    aligned,
    column,
    diagonal,
    is_direction,
    product,
    require,
    rotations,
)

_ZERO, _ONE = np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)


@per_batch(name="transforms.translation", devices=["cpu"], independent=True)
def translation(
    transform: Batch | None = None, *, offset: PerSample[Numbers], reverse_order: bool = False
) -> Batch:
    """Make the matrix that adds `offset`, which has one value per dimension, x first.

    Given a matrix, the result applies that first or, with `reverse_order`, last.
    """
    offsets = column("offset", offset, 1)

    def make(_: Array | None, offsets: Array) -> Array:
        return affine(diagonal(_ONE, offsets.shape[1]), offsets)

    return _build(make, [offsets], offsets.width, len(offset), transform, reverse_order)


@per_batch(name="transforms.scale", devices=["cpu"], independent=True)
def scale(
    transform: Batch | None = None,
    *,
    scale: PerSample[Numbers],
    center: PerSample[Numbers] | None = None,
    ndim: int | None = None,
    reverse_order: bool = False,
) -> Batch:
    """Make the matrix that stretches by `scale` about `center`, which is the origin by default.

    One factor serves all dimensions: as many as the input has, or else `ndim`. Given a matrix, the
    result applies that first or, with `reverse_order`, last.
    """
    factors = column("scale", scale, 1)
    count = factors.width
    if count == 1 and transform is not None:
        count = _ndim(transform)
    elif count == 1 and ndim is not None:
        count = ndim

    def make(_: Array | None, factors: Array, *centres: Array) -> Array:
        return _about(diagonal(factors, count), *centres)

    columns = [factors, *_centre(center, count)]
    return _build(make, columns, count, len(scale), transform, reverse_order)


@per_batch(name="transforms.rotation", devices=["cpu"], independent=True)
def rotation(
    transform: Batch | None = None,
    *,
    angle: PerSample[Numbers],
    axis: PerSample[Numbers] | None = None,
    center: PerSample[Numbers] | None = None,
    reverse_order: bool = False,
) -> Batch:
    """Make the matrix that turns by `angle` degrees about `center`, from x towards y.

    With an `axis` of three values and any length but 0, it turns space about that. Given a matrix,
    the result applies that first or, with `reverse_order`, last.
    """
    columns = [_sized(column("angle", angle, 0), 1)]
    columns += [] if axis is None else [_sized(column("axis", axis, 1), 3)]
    ndim = len(columns) + 1

    def make(frames: Array | None, angles: Array, *rest: Array) -> Array:
        if axis is None:
            return _about(rotations(angles * RADIANS, None), *rest)
        require(is_direction(rest[0]), frames, "axis must be finite numbers, and not all zero.")
        return _about(rotations(angles * RADIANS, rest[0]), *rest[1:])

    columns += _centre(center, ndim)
    return _build(make, columns, ndim, len(angle), transform, reverse_order)


@per_batch(name="transforms.shear", devices=["cpu"], independent=True, exclusive=["shear | angles"])
def shear(
    transform: Batch | None = None,
    *,
    shear: PerSample[Numbers] | None = None,
    angles: PerSample[Numbers] | None = None,
    center: PerSample[Numbers] | None = None,
    reverse_order: bool = False,
) -> Batch:
    """Make the matrix that shears about `center`, which is the origin by default.

    `shear` lists the entries off the diagonal, row by row: (xy, yx), or (xy, xz, yx, yz, zx, zy).
    `angles` gives them as the tangents of -90 to 90 degrees. Given a matrix, the result applies
    that first or, with `reverse_order`, last.
    """
    name, given = ("shear", shear) if angles is None else ("angles", angles)
    if given is None:
        raise ValueError("it needs factors or angles. Pass shear or angles.")
    is_matrix = all(getattr(each, "shape", ())[-2:] in ((2, 1), (3, 2)) for each in given)
    factors = _sized(column(name, given, 1 + is_matrix), 2, 6)
    ndim = 2 if factors.width == 2 else 3

    def make(frames: Array | None, factors: Array, *centres: Array) -> Array:
        if angles is not None:
            require(np.abs(factors) <= 90, frames, "angles must be from -90 to 90 degrees.")
            factors = np.tan((factors * RADIANS).astype(np.float64))
        linear = np.ones((len(factors), ndim * ndim), np.float32)
        linear[:, [n for n in range(ndim * ndim) if n % (ndim + 1)]] = factors
        return _about(linear.reshape(-1, ndim, ndim), *centres)

    columns = [factors, *_centre(center, ndim)]
    return _build(make, columns, ndim, len(given), transform, reverse_order)


@per_batch(name="transforms.crop", devices=["cpu"], independent=True)
def crop(
    transform: Batch | None = None,
    *,
    from_start: PerSample[Numbers] = (0.0,),
    from_end: PerSample[Numbers] = (1.0,),
    to_start: PerSample[Numbers] = (0.0,),
    to_end: PerSample[Numbers] = (1.0,),
    absolute: bool = False,
    reverse_order: bool = False,
) -> Batch:
    """Make the matrix that takes `from_start` to `to_start`, and `from_end` to `to_end`.

    Each has one value per dimension, or one for all. `absolute` puts each start before its end, so
    that nothing is mirrored. Given a matrix, the result applies that first or, with
    `reverse_order`, last.
    """
    names = "from_start", "from_end", "to_start", "to_end"
    corners = from_start, from_end, to_start, to_end
    columns = [column(name, values, 1) for name, values in zip(names, corners, strict=True)]
    columns = [  # An empty list asks for the default.
        each if each.width else ArgumentColumn(each.name, default, None)
        for each, default in zip(columns, (_ZERO, _ONE) * 2, strict=True)
    ]
    ndim = max(each.width for each in columns)

    def make(_: Array | None, start: Array, end: Array, to_start: Array, to_end: Array) -> Array:
        if absolute:
            start, end = np.minimum(start, end), np.maximum(start, end)
            to_start, to_end = np.minimum(to_start, to_end), np.maximum(to_start, to_end)
        factors = (to_end - to_start) / (end - start)
        return affine(diagonal(factors, ndim), to_start - factors * start)

    columns = [_sized(each, 1, ndim) for each in columns]
    return _build(make, columns, ndim, len(from_start), transform, reverse_order)


@per_batch(name="transforms.combine", devices=["cpu"], independent=True)
def combine(first: Batch, second: Batch, *more: Batch, reverse_order: bool = False) -> Batch:
    """Make the matrix that applies the given ones in turn: with `reverse_order`, the last first."""
    ndim = _ndim(first)
    tables, frames = aligned([_matrices(each, ndim) for each in (first, second, *more)])
    result, *others = (table.reshape(-1, ndim, ndim + 1) for table in tables)
    with np.errstate(all="ignore"):
        for other in others:
            result = after(result, other) if reverse_order else after(other, result)
    return _batch(result, len(first), frames)


def _build(
    make: Callable[..., Array],
    columns: list[ArgumentColumn],
    ndim: int,
    size: int,
    transform: Batch | None,
    reverse_order: bool,
) -> Batch:
    """Build the matrices. `make` takes the samples' frame counts and each column's rows."""
    if ndim < 1:
        raise ValueError("a transform has at least one dimension. Give a value for each.")
    tables, frames = aligned(columns + ([] if transform is None else [_matrices(transform, ndim)]))
    with np.errstate(all="ignore"):
        result = make(frames, *tables[: len(columns)])
        if transform is not None:
            given = tables[-1].reshape(-1, ndim, ndim + 1)
            result = after(given, result) if reverse_order else after(result, given)
    return _batch(result, size, frames)


def _batch(matrices: Array, size: int, frames: Array | None) -> Batch:
    if frames is not None:
        return Batch(np.split(matrices, frames.cumsum()[:-1]), "F**")
    return Batch(matrices if len(matrices) == size else matrices.repeat(size, 0), "**")


def _ndim(transform: Batch) -> int:
    shape = transform.shapes[0]
    if len(shape) not in (2, 3) or not 0 < shape[-2] == shape[-1] - 1:
        raise ValueError(
            f"an input has the shape {shape}. Give matrices with one more column than rows, "
            "such as (2, 3)."
        )
    return shape[-2]


def _matrices(transform: Batch, ndim: int) -> ArgumentColumn:
    if (own := _ndim(transform)) != ndim:
        raise ValueError(
            f"an input is a transform of {own} dimensions, but the rest has {ndim}. "
            "Give one value per dimension."
        )
    dense = transform.dense
    if dense is None or dense.ndim > 3:
        return column("the input", transform.arrays, 2)
    return ArgumentColumn(
        "the input", dense.astype(np.float32, copy=False).reshape(len(dense), -1), None
    )


def _sized(values: ArgumentColumn, *widths: int) -> ArgumentColumn:
    if values.width not in widths:
        allowed = " or ".join(map(str, sorted(set(widths))))
        raise ValueError(f"{values.name} has {values.width} values. Give {allowed}.")
    return values


def _centre(center: Sequence[Numbers] | None, ndim: int) -> list[ArgumentColumn]:
    return [] if center is None else [_sized(column("center", center, 1), 1, ndim)]


def _about(linear: Array, centres: Array | None = None) -> Array:
    if centres is None:
        return affine(linear, _ZERO)
    centres = centres.repeat(linear.shape[1] // centres.shape[1], 1)
    return affine(linear, centres - product(linear, centres[..., None])[..., 0])
