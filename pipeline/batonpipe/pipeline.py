"""`Pipeline`, which holds a graph and runs it, and `pipeline_def`, which makes one."""

import contextlib
import functools
import inspect
import secrets
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeAlias, overload

from batonpipe_executor import envelope
from batonpipe_executor.checkpoint import PathLike, Restorable, as_checkpoint
from batonpipe_executor.errors import CheckpointError
from batonpipe_executor.executor import Executor
from batonpipe_executor.graph import Graph, Node, Port
from batonpipe_executor.iteration import IterationData
from batonpipe_executor.settings import Settings

from . import compatibility, cuda, expectations, options, serialization
from .data_node import DataNode
from .operators import as_node, as_seed
from .scope import scopes
from .sources import feeding

__all__ = ["DataNode", "Pipeline", "pipeline_def"]


class Pipeline:
    """A graph of operators, and the threads that run it.

    Args:
        batch_size: Samples per batch.
        num_threads: Worker threads; by default one per usable core. 0 runs in the caller's thread.
        device_id: The GPU for the graph's GPU part; by default the current one.
        seed: Fixes all randomness. Without one, each pipeline draws its own.
        prefetch_queue_depth: How many iterations are in flight ahead of the consumer.
        enable_checkpointing: Whether each iteration carries a checkpoint.
        exec_pipelined: False is a `prefetch_queue_depth` of 1.
        checkpoint: Where to continue from: a `Checkpoint`, its bytes, or its path.
        strict: False continues from `checkpoint` even if it does not fit; see `restore`.
        on_error: What a bad sample does: "raise", "skip" it, or "replace" it by a good one.
        max_skipped: Raise at more bad samples than this in the whole run.
        timeout: Raise, naming the work that hangs, if a batch takes more seconds than this.
        py_num_workers: The processes for each operator that has `parallel=True`.
        optimize: Whether operators share passes over the data. The bytes are the same either way.
        gpu_fallback: Run a GPU graph on the CPU where there is no GPU.
        output_dtype, output_ndim, output_layout: Checked against every batch; one value for all
            outputs, or a list with None for any.
        **hints: DALI's tuning arguments, listed in docs/operators.md. They have no effect.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | Mapping[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        set_affinity: bool = False,
        *,
        enable_checkpointing: bool = True,
        checkpoint: Restorable | None = None,
        strict: bool = True,
        on_error: str = "raise",
        max_skipped: int | None = None,
        timeout: float | None = None,
        py_num_workers: int = 1,
        optimize: bool = True,
        gpu_fallback: bool = False,
        output_dtype: Any = None,
        output_ndim: Any = None,
        output_layout: Any = None,
        **hints: Any,
    ) -> None:
        options.refuse_unknown(hints)
        given_seed, threads = as_seed(seed), options.threads(num_threads)
        self._settings = Settings(
            batch_size=options.at_least(1, "batch_size", batch_size),
            threads=threads,
            processes=options.at_least(0, "py_num_workers", py_num_workers),
            depth=min(options.depth(prefetch_queue_depth), sys.maxsize if exec_pipelined else 1),
            seed=secrets.randbits(63) if given_seed is None else given_seed,
            seed_is_given=given_seed is not None,
            checkpointing=bool(enable_checkpointing),
            optimize=bool(optimize),
            on_error=options.on_error(on_error, max_skipped),
            max_skipped=max_skipped,
            timeout=options.timeout(timeout, threads),
        )
        self._num_threads = num_threads
        self._strict = strict
        self._device_id = options.device(device_id)
        self._gpu_fallback = gpu_fallback
        self._declared = {
            "output_dtype": output_dtype,
            "output_ndim": output_ndim,
            "output_layout": output_layout,
        }
        self._start_from = None if checkpoint is None else as_checkpoint(checkpoint)
        self._written: list[Node] = []
        self._outputs: list[DataNode] = []
        self._executor: Executor | None = None
        self._at_entry: list[tuple[list[DataNode], int]] = []
        self._closed = False
        self._building = threading.Lock()
        self.last_iteration: IterationData | None = None
        """The iteration behind the last `run()` or loop step."""

    # Defining the graph

    def __enter__(self) -> Self:
        """A block either writes the graph, or uses a finished one and closes it at its end."""
        self._at_entry.append((self._outputs, len(self._written)))
        scopes.stack.append((self, self._written))
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ValueError):  # A block can end in another thread than it began.
            scopes.stack.remove((self, self._written))
        outputs, nodes = self._at_entry.pop()
        if outputs and outputs is self._outputs and (self._executor or nodes == len(self._written)):
            self.close()
        elif self._executor is not None:
            self._executor.rest()

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline whose graph is being written in this thread."""
        return scopes.stack[-1][0] if scopes.stack else None

    def set_outputs(self, *outputs: Any) -> None:
        """Declare what each iteration returns. Values that are no nodes become constants."""
        if self._executor is not None:
            raise RuntimeError("This pipeline is built, so its outputs are fixed. Create another.")
        try:
            self._outputs = [as_node(output) for output in outputs]
        except TypeError as error:
            raise TypeError(f"An output must be one node or a constant, but {error}") from None

    def build(self) -> None:
        """List the datasets, plan the graph and apply `checkpoint=`. Other methods call this."""
        self._built()

    start_py_workers = build

    def _ports(self) -> list[Port]:
        if not self._outputs:
            raise RuntimeError(
                "This pipeline has no outputs. Return nodes from its @pipeline_def function, "
                "or call set_outputs()."
            )
        return [output._port for output in self._outputs]

    def _built(self) -> Executor:
        if self._executor is None:
            with self._building:  # feed_input() may come from another thread than run().
                self._executor = self._executor or self._new_executor()
        return self._executor

    def _new_executor(self) -> Executor:
        graph = Graph(self._ports(), self._written)
        expected = expectations.expand(self._declared, len(self._outputs))
        device = cuda.device_for(graph, self._device_id, self._gpu_fallback)
        present = functools.partial(expectations.present, expected)
        executor = Executor(graph, self._settings, device, present)
        try:
            if self._start_from is not None:
                report(executor.restore(self._start_from, self._strict))
        except BaseException:
            executor.close()
            raise
        if self._closed:
            executor.close()
        return executor

    def serialize(self, *, filename: PathLike | None = None) -> bytes:
        """The graph, its Python functions and the pipeline's arguments, but not its place."""
        settings = self._settings
        arguments = self._declared | {
            "batch_size": settings.batch_size,
            "num_threads": self._num_threads,
            "device_id": self._device_id,
            "seed": self.seed,
            "prefetch_queue_depth": settings.depth,
            "enable_checkpointing": settings.checkpointing,
            "on_error": settings.on_error,
            "max_skipped": settings.max_skipped,
            "timeout": settings.timeout,
            "py_num_workers": settings.processes,
            "optimize": settings.optimize,
            "gpu_fallback": self._gpu_fallback,
        }
        data = serialization.dump(arguments, self._written, self._ports())
        if filename is not None:
            envelope.write_atomically(filename, data)
        return data

    @classmethod
    def deserialize(
        cls, serialized_pipeline: bytes | None = None, filename: PathLike | None = None, **more: Any
    ) -> Self:
        """A built pipeline from what `serialize` wrote. `more` overrides its arguments.

        This runs code from the data. Load only pipelines that you trust.
        """
        if (serialized_pipeline is None) == (filename is None):
            raise ValueError("Pass either serialized_pipeline or filename.")
        data = serialized_pipeline if filename is None else Path(filename).read_bytes()
        arguments, written, ports = serialization.load(data)
        pipe = cls(**arguments | more)
        pipe._adopt(written, ports)
        return pipe

    def deserialize_and_build(self, serialized_pipeline: bytes) -> None:
        """Take the graph from what `serialize` wrote, and keep this pipeline's arguments."""
        self._adopt(*serialization.load(serialized_pipeline)[1:])

    def _adopt(self, written: list[Node], ports: list[Port]) -> None:
        self.set_outputs(*map(DataNode, ports))
        self._written[:] = written
        self.build()

    # Running

    def run(self, cuda_stream: Any = None, **inputs: Any) -> tuple[Any, ...]:
        """The next batch: one `TensorListCPU` or `TensorListGPU` per output.

        It is finished when this returns, and so ready on `cuda_stream` as on any other.
        `inputs` are fed first, by name. Where a source ends the epoch, this raises
        `StopIteration` until `reset()`.
        """
        if inputs:
            feeding.feed(self._built(), inputs.items(), None, None)
        return self._next().outputs

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queue a copy of a batch for an `external_source` that has no source, from any thread."""
        feeding.feed(self._built(), [(data_node, data)], layout, cuda_stream)

    def __iter__(self) -> Iterator[IterationData]:
        """The rest of the current epoch, as the first reader or a source ends it."""
        executor = self._built()
        epoch = executor.epoch
        while executor.epoch == epoch:
            try:
                iteration = self._next()
            except StopIteration:
                self.reset()
                return
            yield iteration
            del iteration

    def reset(self) -> None:
        """Begin the next epoch if a source has ended this one. Readers go on by themselves."""
        self._built().reset()

    def _next(self) -> IterationData:
        self.last_iteration = iteration = self._built().next()
        return iteration

    def close(self) -> None:
        """Join the threads and free the buffers. Batches and `checkpoint()` stay valid."""
        self._closed = True
        if self._executor is not None:
            self._executor.close()

    def schedule_run(self) -> None:
        """For DALI's manual protocol. Iterations are scheduled and released without being asked."""
        self.build()

    release_outputs = schedule_run
    share_outputs = outputs = run

    # Checkpoints

    def checkpoint(self, filename: PathLike | None = None) -> bytes:
        """The bytes that continue after the last delivered batch, also saved if a file is named."""
        current = self._built().place.checkpoint
        if current is None or not self._settings.checkpointing:
            raise CheckpointError(
                "This pipeline keeps no checkpoints. Create it without enable_checkpointing=False."
            )
        if filename is not None:
            current.save(filename)
        return current.to_bytes()

    def restore(self, checkpoint: Restorable, strict: bool = True) -> list[str]:
        """Continue from a checkpoint, before or during a run. A refusal changes nothing.

        With `strict=False`, one that does not fit is taken as far as it goes. What could not be
        carried over is returned, a sentence each, and given as a warning.
        """
        loaded = as_checkpoint(checkpoint)
        notes = self._built().restore(loaded, strict)
        self._start_from, self.last_iteration = loaded, None
        return report(notes)

    def state_dict(self) -> dict[str, str]:
        """The checkpoint in a form that `torch.save` and `json.dump` take."""
        return {"checkpoint": self.checkpoint().decode("ascii")}

    def load_state_dict(self, state: Mapping[str, str], strict: bool = True) -> list[str]:
        if not isinstance(state, Mapping) or not isinstance(state.get("checkpoint"), str):
            raise CheckpointError("This is no pipeline state. Pass what state_dict() returned.")
        return self.restore(state["checkpoint"].encode(), strict)

    def seek(self, epoch: int, step: int = 0) -> None:
        """Go to where a run from the start stands before this batch of this epoch."""
        self._built().seek(options.at_least(0, "epoch", epoch), options.at_least(0, "step", step))
        self.last_iteration = None

    # Looking in

    def explain(self) -> str:
        """The stages that each iteration passes through, and which operators are fused."""
        return self._built().plan.explain()

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of the named reader or, without a name, of each reader."""
        state = self._built().state
        if name is None:
            return {key: self.reader_meta(key) for key in state.datasets}
        if name not in state.datasets:
            raise KeyError(f'No reader is named "{name}". This graph has {list(state.datasets)}.')
        size, ordering = state.cursors[name].size, state.cursors[name].ordering
        padding = -size % ordering.num_shards if ordering.pad_last_batch else 0
        return {
            "epoch_size": size,
            "epoch_size_padded": size + padding,
            "number_of_shards": ordering.num_shards,
            "shard_id": ordering.shard_id,
            "pad_last_batch": ordering.pad_last_batch,
            "stick_to_shard": ordering.stick_to_shard or ordering.shuffle_after_epoch,
        }

    def class_names(self, name: str | None = None) -> tuple[str, ...] | None:
        """By label, the class folders of the named or the first reader; None if it has none."""
        state = self._built().state
        self.reader_meta(name := name or state.leader)
        names: tuple[str, ...] | None = getattr(state.datasets[name], "class_names", None)
        return names

    def epoch_size(self, name: str | None = None) -> Any:
        """The samples per epoch over all shards, of the named reader or of each reader."""
        if name is None:
            return {key: meta["epoch_size_padded"] for key, meta in self.reader_meta().items()}
        return self.reader_meta(name)["epoch_size_padded"]

    @property
    def batch_size(self) -> int:
        return self._settings.batch_size

    max_batch_size = batch_size

    @property
    def num_threads(self) -> int:
        return self._settings.threads

    @property
    def py_num_workers(self) -> int:
        return self._settings.processes

    @property
    def device_id(self) -> int | None:
        return self._device_id

    @property
    def seed(self) -> int | None:
        return self._settings.seed if self._settings.seed_is_given else None

    @property
    def prefetch_queue_depth(self) -> int:
        return self._settings.depth

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._start_from is not None


def report(notes: list[str]) -> list[str]:
    if notes:
        lines = "".join(f"\n- {note}." for note in notes)
        warnings.warn(f"The pipeline continues, but not exactly:{lines}", stacklevel=3)
    return notes


_Factory: TypeAlias = Callable[..., Pipeline]
_PIPELINE_ARGUMENTS = {
    *inspect.signature(Pipeline).parameters.keys() - {"hints"},
    *compatibility.PIPELINE_HINTS.split(),
    *options.LACKING,
}
_NOT_DALIS = frozenset(
    {"optimize", "gpu_fallback", "strict", "on_error", "max_skipped", "timeout", *options.LACKING}
)


@overload
def pipeline_def(fn: Callable[..., Any], **defaults: Any) -> _Factory: ...
@overload
def pipeline_def(fn: None = None, **defaults: Any) -> Callable[[Callable[..., Any]], _Factory]: ...
def pipeline_def(fn: Callable[..., Any] | None = None, **defaults: Any) -> Any:
    """Turn a function that returns nodes into one that returns a `Pipeline` of them.

    `Pipeline`'s arguments can be given here and, overriding those, in the call. One that the
    function also names reaches both, unless DALI lacks it: a ported function keeps those to itself.
    """
    if fn is None:
        return functools.partial(pipeline_def, **defaults)
    function, own = fn, inspect.signature(fn).parameters
    for_pipeline = _PIPELINE_ARGUMENTS - _NOT_DALIS.intersection(own)

    @functools.wraps(function)
    def create(*args: Any, **kwargs: Any) -> Pipeline:
        settings = {name: value for name, value in kwargs.items() if name in for_pipeline}
        arguments = {k: v for k, v in kwargs.items() if k in own or k not in settings}
        with Pipeline(**defaults | settings) as pipe:
            outputs = function(*args, **arguments)
            if outputs is not None:
                pipe.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))
        return pipe

    return create
