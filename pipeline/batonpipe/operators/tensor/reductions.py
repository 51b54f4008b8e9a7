"""The operators that reduce axes to one value each."""

import functools
import math
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Batch, DType, Sample
from batonpipe_executor.api.operators import Ints

from ...frontend.operator import OperatorFunction, per_sample
from ...kernels.common.convert import saturate
from ...kernels.reduce.totals import Ending, Reduction, Total, group
from .forms import batch_form, by_rows, chosen_axes, is_large, leading

_FLOAT32 = np.dtype(np.float32)
_AXES = """
    It reduces the axes that `axes` numbers or `axis_names` names, by default all. With
    `keep_dims` they stay, with extent 1.
    """
_DTYPE = """The output is `dtype`, by default {}.
    """
_SPREAD = """`mean` has one value, or one for each result. The sum of squared distances from it is
    divided by their number less `ddof`.
    """


def _publish(name: str, function: Any, doc: str) -> OperatorFunction:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    otherwise = batch_form(function)

    def on_batch(data: Batch, *mean: Batch, **arguments: Any) -> Batch:
        joined, first = None, data[0] if data.dense is None and not mean else None
        if first and 0 not in chosen_axes(first, arguments["axes"], arguments["axis_names"]):
            joined = by_rows(functools.partial(function, **arguments), data)
        return otherwise(data, *mean, **arguments) if joined is None else joined

    rules = ["axes | axis_names"]
    return per_sample(name=f"reductions.{name}", exclusive=rules, batch_form=on_batch)(function)


def _extreme(name: str, mode: Reduction, summary: str) -> OperatorFunction:
    def reduce(
        data: Sample,
        *,
        axes: Ints | None = None,
        axis_names: str | None = None,
        keep_dims: bool = False,
    ) -> Sample:
        return _reduce(data, (axes, axis_names, keep_dims), data.dtype, mode, Ending.AS_IT_IS)

    return _publish(name, reduce, f"{summary}\n{_AXES}")


def _moment(name: str, mode: Reduction, ending: Ending, summary: str) -> OperatorFunction:
    is_sum = ending is Ending.AS_IT_IS

    def reduce(
        data: Sample,
        *,
        axes: Ints | None = None,
        axis_names: str | None = None,
        keep_dims: bool = False,
        dtype: DType | None = None,
    ) -> Sample:
        kind, own = data.dtype.kind, ending
        if dtype is None:
            is_exact = is_sum and kind != "f"
            dtype = np.dtype("i8" if kind == "i" else "u8") if is_exact else _real(data)
        if dtype.kind != "f":
            if kind == "f" or dtype.kind == "b" or mode is Reduction.SQUARES:
                raise TypeError(f"it cannot add up {data.dtype} as {dtype}. Pass a float dtype.")
            own = Ending.WRAPPED
        return _reduce(data, (axes, axis_names, keep_dims), dtype, mode, own, None if is_sum else 0)

    default = "float32, or 64 bits wide for integers" if is_sum else "float32"
    return _publish(name, reduce, f"{summary}\n{_AXES}{_DTYPE.format(default)}")


def _spread(name: str, ending: Ending, summary: str) -> OperatorFunction:
    def reduce(
        data: Sample,
        mean: Sample,
        *,
        axes: Ints | None = None,
        axis_names: str | None = None,
        keep_dims: bool = False,
        ddof: int = 0,
    ) -> Sample:
        where = axes, axis_names, keep_dims
        return _reduce(data, where, _real(data), Reduction.SQUARES, ending, ddof, mean)

    return _publish(name, reduce, f"{summary}\n{_AXES}{_SPREAD}")


def _real(data: Sample) -> DType:
    return data.dtype if data.dtype == np.float64 else _FLOAT32


def _reduce(
    data: Sample,
    where: tuple[Ints | None, str | None, bool],
    dtype: DType,
    mode: Reduction,
    ending: Ending,
    ddof: int | None = None,
    mean: Sample | None = None,
) -> Sample:
    """Reduce the axes that `where` chooses. Without `ddof`, the result is not divided."""
    axes, outer = chosen_axes(data, *where[:2]), leading(data)
    kept = [axis for axis in range(len(data.shape)) if where[2] or axis not in axes]
    shape = tuple(1 if axis in axes else data.shape[axis] for axis in kept)
    layout = "".join(data.layout[axis] for axis in kept) if data.layout else ""
    grouping = group(data.data.shape, tuple(axis + len(outer) for axis in axes))
    divisor = 1 if ddof is None else grouping.reduced - ddof
    if ending is Ending.WRAPPED:
        divisor = divisor or 1
    centre = None if mean is None else _centre(mean, math.prod(shape))
    how = is_large(data), mode, ending, divisor, centre
    total = Total(outer + shape, dtype, data.data, grouping, *how)
    return Sample(total.on_host() if data.xp is np else total, layout)


def _centre(mean: Sample, results: int) -> Any:
    count, values = math.prod(mean.shape), mean.data
    if count not in (1, results):
        raise ValueError(
            f"the mean has the shape {mean.shape} for {results} results. Give one value, or "
            "compute it with fn.reductions.mean along the same axes."
        )
    if count != results and leading(mean):
        values = mean.xp.broadcast_to(values.reshape(-1, 1), (values.size, results))
    if mean.xp is np:
        return saturate(values, _FLOAT32)
    is_ready = values.dtype == _FLOAT32 and values.flags.c_contiguous
    return values if is_ready else values.astype(_FLOAT32, order="C")


minimum = _extreme("min", Reduction.LEAST, "The smallest value. NaNs are passed over.")
maximum = _extreme("max", Reduction.MOST, "The largest value. NaNs are passed over.")
total = _moment("sum", Reduction.SUM, Ending.AS_IT_IS, "The sum. An integer `dtype` wraps around.")
mean = _moment(
    "mean", Reduction.SUM, Ending.DIVIDED, "The mean. An integer `dtype` must hold the sum."
)
mean_square = _moment("mean_square", Reduction.SQUARES, Ending.DIVIDED, "The mean of the squares.")
rms = _moment("rms", Reduction.SQUARES, Ending.ROOT, "The root of the mean of the squares.")
variance = _spread("variance", Ending.DIVIDED, "The variance around `mean`.")
std_dev = _spread("std_dev", Ending.ROOT, "The standard deviation around `mean`.")
