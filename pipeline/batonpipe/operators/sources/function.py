"""`python_function`: the user's function on plain arrays, as an operator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Random, Sample
from batonpipe_executor.api.operators import Context, Shared, Unrecorded

from ... import checks
from ...frontend import scope
from ...frontend.operator import Options, front_of, per_batch, per_sample
from .arrays import host_sample, host_samples
from .callables import RngKind, rng_argument, rng_kind, state_owner
from .external import spread

_OPTIONS: Options = {
    "name": "python_function",
    "outputs": lambda arguments: len(arguments["layouts"]),
    "in_order": lambda arguments: not arguments.get("thread_safe"),
    "state_owner": lambda arguments: state_owner(arguments["function"]),
}


@per_sample(**_OPTIONS)
def _on_sample(
    *samples: Sample,
    function: Shared[Any],
    layouts: tuple[str, ...],
    thread_safe: Unrecorded[bool] = False,
    wants: Unrecorded[RngKind] = "",
    rng: Random,
    context: Context,
) -> Any:
    result = function(*[_own(s.data) for s in samples], **rng_argument(wants, rng, False))
    return tuple(
        _sample(each, layout, context.xp)
        for each, layout in zip(_split(result, len(layouts)), layouts, strict=True)
    )


@per_batch(**_OPTIONS)
def _on_batch(
    *batches: Batch,
    function: Shared[Any],
    layouts: tuple[str, ...],
    thread_safe: Unrecorded[bool] = False,
    wants: Unrecorded[RngKind] = "",
    rng: Random,
    context: Context,
) -> Any:
    inputs = [[_own(array) for array in batch.arrays] for batch in batches]
    results = _split(function(*inputs, **rng_argument(wants, rng, True)), len(layouts))
    outputs = []
    for each, layout in zip(results, layouts, strict=True):
        if isinstance(each, list | tuple):
            outputs.append(Batch([_sample(item, layout, context.xp) for item in each]))
        elif _is_on_device(each, context.xp):
            outputs.append(Batch(each, layout))
        else:
            whole = host_samples(each)
            outputs.append(Batch(whole if isinstance(whole, list) else whole.data, layout))
    return tuple(outputs)


def _own(array: Array) -> Array:
    """Copy an input, since functions written for DALI change arrays that other operators read."""
    return array.copy()


def _is_on_device(value: Any, xp: Any) -> bool:
    return xp is not np and isinstance(value, xp.ndarray)


def _sample(value: Any, layout: str, xp: Any) -> Sample:
    """Copy a result into a sample, since the function may fill the same array in its next call."""
    sample = Sample(value.copy()) if _is_on_device(value, xp) else host_sample(value)
    return sample.with_data(sample.data, layout or sample.layout)


def _split(result: Any, count: int) -> Sequence[Any]:
    if count == 0 and result is None:
        return ()
    if count == 1 and not isinstance(result, tuple):
        return (result,)
    if not isinstance(result, tuple | list) or len(result) != count:
        given = len(result) if isinstance(result, tuple | list) else 1
        raise TypeError(f"it returned {given} outputs with num_outputs={count}. Make them agree.")
    return result


@front_of(_on_sample)
def python_function(
    *inputs: Any,
    function: Callable[..., Any],
    num_outputs: int = 1,
    batch_processing: bool = False,
    output_layouts: str | Sequence[str] | None = None,
    thread_safe: bool = False,
    preserve: bool = True,
    **more: Any,
) -> Any:
    """Call a function on each sample's arrays: NumPy's, or CuPy's on the GPU.

    Args:
        function: It returns an array, or a tuple of `num_outputs`. With a parameter `rng`, it gets
            a NumPy generator that follows the sample. An object's `state_dict` is checkpointed.
        batch_processing: Call it once per batch, with a list for each input and for `rng`.
        output_layouts: One layout for all outputs, or a list for the first of them.
        thread_safe: Allow several calls at once. Otherwise they take turns, in the samples' order.
        preserve: Run it even if no output needs it.
    """
    with scope.blaming("python_function"):
        if not callable(function):
            raise TypeError(f"function must be callable, not {function!r:.40}.")
        count = checks.at_least(0, "num_outputs", num_outputs)
        if state_owner(function) is not None and thread_safe:
            raise ValueError("a function with a state_dict has to take turns. Drop thread_safe.")
        layouts = [each or "" for each in spread("output_layouts", output_layouts, count)]
        wants = rng_kind(function, len(inputs))
    nodes = (_on_batch if batch_processing else _on_sample)(
        *inputs,
        function=function,
        layouts=layouts,
        thread_safe=thread_safe,
        wants=wants,
        preserve=preserve or not count,
        **more,
    )
    return nodes if count else None
