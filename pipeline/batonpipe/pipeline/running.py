"""`Pipeline`, which builds its graph, runs it, and keeps its place."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from batonpipe_executor.checkpoint import PathLike, Restorable, as_checkpoint
from batonpipe_executor.checkpoint.state import PipelineState
from batonpipe_executor.errors import CheckpointError
from batonpipe_executor.graph.graph import Graph, Node, Port
from batonpipe_executor.io import envelope
from batonpipe_executor.iteration import IterationData
from batonpipe_executor.locks import Lock
from batonpipe_executor.planner.plan import Plan
from batonpipe_executor.runtime.executor import Executor

from .. import cuda, options, serialization
from ..cluster.holding import widening_tail
from ..data_node import DataNode
from ..scope import scopes
from ..sources import feeding
from . import expectations
from .looking import Looking


class Pipeline(Looking):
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
        workers: A `RayWorkers`, to do the reading, decoding and per-sample CPU work.
        record_iterations: How many of the last iterations the flight recorder keeps.
        record_digests: Whether it also keeps a digest of each sample's outputs.
        recording_dir: A folder that gets the recording after an error or a timeout.
        output_dtype, output_ndim, output_layout: Checked against every batch; one value for all
            outputs, or a list with None for any.
        **hints: DALI's tuning arguments, listed in docs/operators.md. They have no effect.
    """

    def _begin(self) -> None:
        super()._begin()
        self._at_entry: list[tuple[list[DataNode], int]] = []
        self._closed = self._must_call_setup = False
        self._scheduled = 0
        self._building = Lock()  # A define_graph() that builds gets an error, no hang.
        self.last_iteration: IterationData | None = None
        """The iteration behind the last `run()` or loop step."""

    # Building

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
            self._executor.pause()

    def build(self) -> None:
        """List the datasets, plan the graph and apply `checkpoint=`. Other methods call this."""
        self._built()

    start_py_workers = build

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
        settings, workers = self._settings, self._workers
        local_keys = None if workers is None else widening_tail(graph, device is not None)
        plan, state = (
            Plan(graph, device is not None, settings.optimize, local_keys=local_keys),
            PipelineState(graph, settings),
        )
        try:
            workers = workers._connect(plan, state, settings) if workers is not None else None
        except BaseException:
            state.close()
            raise
        executor = Executor(plan, state, settings, device, present, workers)
        if getattr(self.iter_setup, "__func__", None) is not Pipeline.iter_setup:
            this = weakref.proxy(self)  # The executor must not keep its pipeline alive.
            self._must_call_setup = not feeding.feed_on_demand(executor, lambda: this.iter_setup())
        try:
            for message in state.warnings:
                warnings.warn(message, stacklevel=4)
            if self._start_from is not None:
                report(executor.restore(self._start_from, self._strict))
        except BaseException:
            executor.close()
            raise
        if self._closed:
            executor.close()
        return executor

    def serialize(
        self, define_graph: Callable[[], Any] | None = None, filename: PathLike | None = None
    ) -> bytes:
        """The graph, its Python functions and the pipeline's arguments, without credentials.

        `define_graph` is a function that returns the outputs, for a pipeline that has none yet.
        """
        if define_graph is not None and (self._outputs or not callable(define_graph)):
            raise TypeError(
                "define_graph is a function, for a pipeline that has no outputs yet. "
                "For a path, use filename=."
            )
        if define_graph is not None:
            self._define(define_graph)
        ports = self._ports()
        data = serialization.dump(self._arguments_to_store(), self._written, ports)
        if filename is not None:
            envelope.write_atomically(filename, data)
        return data

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: bytes | None = None,
        filename: PathLike | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Self:
        """A built pipeline from what `serialize` wrote. `more` overrides its arguments.

        `storage_options` are added to those of each operator, since credentials are not stored.
        This runs code from the data. Load only pipelines that you trust.
        """
        if (serialized_pipeline is None) == (filename is None):
            raise ValueError("Pass either serialized_pipeline or filename.")
        data = serialized_pipeline if filename is None else envelope.read(filename, 2**62)
        arguments, written, ports = serialization.load(data, storage_options)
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

        Every way of reading a GPU batch waits for it, in `cuda_stream` as in any other.
        `inputs` are fed first, by name. Where a source ends the epoch, this raises
        `StopIteration` until `reset()`.
        """
        if inputs:
            feeding.feed(self._built(), inputs.items(), None, None)
        while (iteration := self._step()) is None:
            pass
        return iteration.outputs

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

    def iter_setup(self) -> None:
        """A subclass may call `feed_input` here. It is called once before each iteration.

        `StopIteration` ends the epoch. It cannot be told where to continue, so restores raise.
        """

    def __iter__(self) -> Iterator[IterationData]:
        """The rest of the current epoch, as the first reader or a source ends it."""
        executor = self._built()
        epoch = executor.loop_epoch
        while executor.loop_epoch == epoch:
            try:
                iteration = self._step()
            except StopIteration:
                self.reset()
                return
            if iteration is not None:
                yield iteration
            del iteration

    def reset(self) -> None:
        """Begin the next epoch if a source has ended this one. Readers go on by themselves."""
        self._built().reset()

    def _step(self) -> IterationData | None:
        """The next iteration, or None if all its samples were bad and it has been dropped."""
        executor = self._built()
        if self._must_call_setup:
            self.iter_setup()
        self._scheduled = max(self._scheduled - 1, 0)
        if (iteration := executor.next()) is not None:
            self.last_iteration = iteration
        return iteration

    def close(self) -> None:
        """Join the threads and free the buffers. Batches and `checkpoint()` stay valid."""
        self._closed = True
        if self._executor is not None:
            self._executor.close()

    def schedule_run(self) -> None:
        """For DALI's manual protocol. Iterations are scheduled and released without being asked."""
        self.build()
        self._scheduled += 1

    def empty(self) -> bool:
        """Whether a batch has been taken for every `schedule_run()`."""
        return not self._scheduled

    release_outputs = build
    share_outputs = outputs = run

    # Checkpoints

    def checkpoint(self, filename: PathLike | None = None) -> bytes:
        """The bytes that continue after the last delivered batch, also saved if a file is named."""
        current = self._built().position.checkpoint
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


def report(notes: list[str]) -> list[str]:
    if notes:
        lines = "".join(f"\n- {note}." for note in notes)
        warnings.warn(f"The pipeline continues, but not exactly:{lines}", stacklevel=3)
    return notes
