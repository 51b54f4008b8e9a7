"""How a `Pipeline` comes by its graph."""

import html
from collections.abc import Callable
from pathlib import Path
from typing import Any

from batonpipe_executor.checkpoint import PathLike
from batonpipe_executor.data.batch import Batch
from batonpipe_executor.graph.graph import Graph, Node, Port
from batonpipe_executor.runtime.executor import Executor

from ..data_node import DataNode
from ..operators import as_node, per_batch
from ..scope import scopes
from .arguments import Arguments
from .drawing import as_dot, as_svg, cut, port_name


@per_batch(name="sink", independent=True)
def _sink(batch: Batch) -> Batch:
    return batch


class Writing(Arguments):
    """The part of `Pipeline` that collects nodes and outputs."""

    def _begin(self) -> None:
        self._written: list[Node] = []
        self._outputs: list[DataNode] = []
        self._executor: Executor | None = None
        self._is_defining = False

    @staticmethod
    def current() -> Any:
        """The pipeline whose graph is being written in this thread, or None."""
        return scopes.stack[-1][0] if scopes.stack else None

    @staticmethod
    def push_current(pipeline: "Writing") -> Any:
        """Make new nodes belong to `pipeline` until `pop_current()`. Return the one before it."""
        if not isinstance(pipeline, Writing):
            raise TypeError(f"push_current takes a Pipeline, not {pipeline!r:.40}.")
        previous = Writing.current()
        scopes.stack.append((pipeline, pipeline._written))
        return previous

    @staticmethod
    def pop_current() -> None:
        """Undo the last `push_current()` of this thread."""
        if not scopes.stack:
            raise RuntimeError("No pipeline is current. Call push_current() first.")
        scopes.stack.pop()

    def set_outputs(self, *outputs: Any) -> None:
        """Declare what each iteration returns. Values that are no nodes become constants."""
        self._check_unbuilt()
        try:
            self._outputs = [as_node(output) for output in outputs]
        except TypeError as error:
            raise TypeError(f"An output must be one node or a constant, but {error}") from None

    def add_sink(self, edge: DataNode) -> None:
        """Have a node computed even if no output needs it."""
        self._check_unbuilt()
        self.push_current(self)
        try:
            _sink(edge, preserve=True)
        finally:
            self.pop_current()

    def _check_unbuilt(self) -> None:
        if self._executor is not None:
            raise RuntimeError("This pipeline is built, so its outputs are fixed. Create another.")

    def define_graph(self) -> Any:
        """A subclass may write its graph here, and return the outputs. `build()` calls it once."""

    def _define(self, function: Callable[[], Any]) -> None:
        """Take the outputs from what `function` returns."""
        if self._is_defining:
            raise RuntimeError(
                "The graph is not finished, so this pipeline cannot be built or run yet. "
                "Move that call out of the function that writes the graph."
            )
        known = len(self._written)
        self.push_current(self)
        self._is_defining = True
        try:
            outputs = function()
            if outputs is not None:
                self.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))
        except BaseException:
            del self._written[known:]  # They would shift the keys of a second attempt.
            raise
        finally:
            self._is_defining = False
            self.pop_current()

    def _ports(self) -> list[Port]:
        if not self._outputs:
            self._define(self.define_graph)
        if not self._outputs:
            raise RuntimeError(
                "This pipeline has no outputs. Return nodes from its @pipeline_def function or "
                "its define_graph(), or call set_outputs()."
            )
        return [output._port for output in self._outputs]

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def output_dtype(self) -> list[Any]:
        """The type that was declared for each output, or None."""
        return self._declared_for_each("output_dtype")

    def output_ndim(self) -> list[Any]:
        """The number of axes that was declared for each output, or None."""
        return self._declared_for_each("output_ndim")

    def _declared_for_each(self, name: str) -> list[Any]:
        given = self._declared[name]
        return list(given) if isinstance(given, list | tuple) else [given] * len(self._ports())

    def save_graph_to_dot_file(
        self, filename: PathLike, *, show_tensors: bool = False, use_colors: bool = False
    ) -> None:
        """Draw the graph for Graphviz, optionally with a box per output and a colour per device."""
        text = as_dot(Graph(self._ports(), self._written), show_tensors, use_colors)
        Path(filename).write_text(text, encoding="utf-8")

    def _graph_so_far(self) -> Graph | None:
        """Without calling `define_graph`: looking at a pipeline must not change it."""
        try:
            ports = [output._port for output in self._outputs]
            return Graph(ports, self._written) if ports else None
        except ValueError:  # build() will say what is wrong.
            return None

    def __repr__(self) -> str:
        if "_executor" not in vars(self):  # Its constructor has not finished.
            return super().__repr__()
        parts = [f"batch_size={self.batch_size}", f"num_threads={self.num_threads}"]
        parts += [f"seed={self.seed}"] * (self.seed is not None)
        if graph := self._graph_so_far():
            names = ", ".join(port_name(graph, port) for port in graph.outputs)
            parts += [f"operators={len(graph.nodes)}", f"outputs=[{cut(names, 200)}]"]
        if executor := self._executor:
            parts.append(
                f"before iteration {executor.position.iteration} in epoch {executor.epoch}"
            )
        parts += ["closed"] if vars(self).get("_closed") else ["not built"] * (not executor)
        return f"{type(self).__name__}({', '.join(parts)})"

    def _repr_html_(self) -> str | None:
        if (graph := self._graph_so_far()) is None:
            return None
        title = f"<p><code>{html.escape(repr(self))}</code></p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{as_svg(graph)}</div>'
