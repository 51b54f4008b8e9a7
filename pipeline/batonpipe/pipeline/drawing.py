"""A graph in Graphviz's dot language."""

import json

from batonpipe_executor.graph import Graph, Port

_COLOURS = {"cpu": "blue", "mixed": "cyan", "gpu": "green"}


def as_dot(graph: Graph, show_tensors: bool, use_colors: bool) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def origin(port: Port) -> str:
        key = graph.keys[port.node]
        return quoted(f"{key}[{port.output}]" if show_tensors else key)

    lines = []
    for node in graph.nodes:
        name = quoted(graph.keys[node])
        lines.append(f"{name} [color={_COLOURS[node.device]}]" if use_colors else name)
        lines += [f"{origin(port)} -> {name}" for port in node.inputs]
        lines += [f"{origin(p)} -> {name} [label={quoted(n)}]" for n, p in node.varying.items()]
        for output in range(node.num_outputs if show_tensors else 0):
            tensor = origin(Port(node, output))
            lines += [f"{tensor} [shape=box]", f"{name} -> {tensor}"]
    return "digraph pipeline {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
