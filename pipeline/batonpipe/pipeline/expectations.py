"""Presents an iteration's outputs, after checking them against what the pipeline declared."""

from collections.abc import Mapping
from typing import Any

from batonpipe_executor.runtime.output import Output

from ..tensors import TensorListCPU, TensorListGPU

_READERS = {
    "output_dtype": lambda batch: batch.dtype,
    "output_ndim": lambda batch: batch.ndim(),
    "output_layout": lambda batch: batch.layout(),
}


def expand(declared: Mapping[str, Any], count: int) -> dict[str, list[Any]]:
    """One expectation per output for each argument that was given; None means any."""
    expanded = {}
    for name, value in declared.items():
        if value is not None:
            expanded[name] = list(value) if isinstance(value, list | tuple) else [value] * count
            if len(expanded[name]) != count:
                raise ValueError(f"{name} has {len(value)} entries for {count} outputs.")
    return expanded


def present(expected: Mapping[str, list[Any]], outputs: list[Output]) -> tuple[Any, ...]:
    batches = tuple((TensorListGPU if o.device else TensorListCPU)(o) for o in outputs)
    for name, wanted in expected.items():
        for index, (batch, want) in enumerate(zip(batches, wanted, strict=True)):
            if want is not None and (found := _READERS[name](batch)) != want:
                raise RuntimeError(
                    f"Output {index} has {found}, but {name} declares {want}. "
                    "Change the graph or the declaration."
                )
    return batches
