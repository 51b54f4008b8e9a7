"""A graph as a picture: in Graphviz's dot language, and as SVG for notebooks."""

import enum
import html
from collections.abc import Iterator

import numpy as np

from batonpipe_executor.api.graph import Graph, Node, Port
from batonpipe_executor.api.operators import Mark
from batonpipe_executor.errors import printable

_COLOURS = {"cpu": "blue", "mixed": "cyan", "gpu": "green"}
_MOST_ROWS, _ROW, _LETTER, _MARGIN = 60, 20, 7.3, 70
_ARCS = {"cpu": "#4a80d0", "mixed": "#20a0b0", "gpu": "#50a030"}


def port_name(graph: Graph, port: Port) -> str:
    return graph.keys[port.node] + f"[{port.output}]" * (port.node.num_outputs > 1)


def cut(words: str, most: int) -> str:
    words = printable(words)
    return words if len(words) <= most else f"{words[: most - 3]}..."


def _edges(node: Node) -> Iterator[tuple[Port, str]]:
    """Yield the ports that the node reads, each with a label unless it is an input."""
    yield from ((port, "") for port in node.inputs)
    yield from ((port, name) for name, port in node.varying.items())
    if node.guard:
        yield node.guard.condition, "if" if node.guard.taken else "else"


def as_dot(graph: Graph, show_tensors: bool, use_colors: bool) -> str:
    ids: dict[Node | Port, str] = {}
    taken: set[str] = set()

    def declare(thing: Node | Port, words: str, *attributes: str) -> str:
        name = _quoted(words)
        while name in taken:  # An operator may be named "a[0]", or like another once escaped.
            name = name[:-1] + '_"'
        taken.add(name)
        ids[thing] = name
        return f"{name} [{', '.join([f'label={_quoted(words)}', *attributes])}]"

    lines, delivered = [], {port.node for port in graph.outputs}
    for node in graph.nodes:
        key, looks = graph.keys[node], [f"color={_COLOURS[node.device]}"] * use_colors
        looks += ["peripheries=2"] * (node in delivered and not show_tensors)
        lines.append(declare(node, key, *looks))
        for port, label in _edges(node):
            style = f" [label={_quoted(label)}, style=dashed]" if label else ""
            lines.append(f"{ids[port if show_tensors else port.node]} -> {ids[node]}{style}")
        for port in (Port(node, n) for n in range(node.num_outputs if show_tensors else 0)):
            looks = ["shape=box", *["peripheries=2"] * (port in graph.outputs)]
            lines += [declare(port, f"{key}[{port.output}]", *looks), f"{ids[node]} -> {ids[port]}"]
    return "digraph pipeline {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _quoted(words: str) -> str:
    """Escape and shorten a label. Graphviz reads backslashes and entities, and limits lengths."""
    escaped = cut(words, 1000).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'


def as_svg(graph: Graph) -> str:
    """Draw a row for each operator and output, with an arc from each thing that it reads."""
    rows: list[tuple[Node | None, str, str, list[tuple[Port, str]]]] = [
        (node, cut(graph.keys[node], 60), _details(node), list(_edges(node)))
        for node in graph.nodes
    ]
    rows += [
        (None, f"output {number}", cut(port_name(graph, port), 60), [(port, "")])
        for number, port in enumerate(graph.outputs)
    ]
    if (hidden := len(rows) - _MOST_ROWS) > 1:
        gap = f"... {hidden:,} more", "save_graph_to_dot_file() draws them all"
        rows[_MOST_ROWS * 2 // 3 : -_MOST_ROWS // 3] = [(None, *gap, [])]
    heights = {row[0]: (number + 0.5) * _ROW for number, row in enumerate(rows)}
    second = _MARGIN + 24 + _LETTER * max(len(row[1]) for row in rows)
    arcs, marks = [], []
    for number, (node, name, details, edges) in enumerate(rows):
        y = (number + 0.5) * _ROW
        for port, label in list(dict.fromkeys(edges))[:8]:
            if (start := heights.get(port.node)) is not None:
                bend = _MARGIN - min(14 * ((y - start) / _ROW) ** 0.7, 1.25 * _MARGIN)
                arcs.append(
                    f'<path d="M{_MARGIN} {start}C{bend:.0f} {start} {bend:.0f} {y} {_MARGIN} {y}" '
                    f'stroke="{_ARCS[port.node.device]}"'
                    + ' stroke-dasharray="3"' * bool(label)
                    + "/>"
                )
        colour = _ARCS[node.device] if node else "gray"
        marks.append(
            f'<circle cx="{_MARGIN}" cy="{y}" r="4" fill="{colour}"/>'
            f'<text x="{_MARGIN + 10}" y="{y + 4}" font-weight="bold">{html.escape(name)}</text>'
            f'<text x="{second:.0f}" y="{y + 4}" opacity="0.7">{html.escape(details)}</text>'
        )
    width = second + _LETTER * max(len(row[2]) for row in rows) + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{len(rows) * _ROW}" '
        'font-family="monospace" font-size="12" fill="currentColor">'
        f'<g fill="none">{"".join(arcs)}</g>{"".join(marks)}</svg>'
    )


def _details(node: Node) -> str:
    """Describe a node. Unrecorded arguments are left out, since some hold credentials."""
    known = node.operator.arguments
    arguments = [
        f"{name}={_value(value)}"
        for name, value in node.constants.items()
        if Mark.UNRECORDED not in known[name].marks and name[0] != "_"
    ]
    parts = [node.device, node.location, *[node.operator.name] * (node.name is not None)]
    return cut("  ".join([*parts, ", ".join(arguments)]).strip(), 90)


def _value(value: object) -> str:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= 4):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return f"({', '.join([*map(_value, value[:4]), *['...'] * (len(value) > 4)])})"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, enum.Enum | np.dtype):
        return value.name
    if isinstance(value, int | str | None):
        return repr(value)
    return str(getattr(value, "__name__", type(value).__name__))
