"""The packages and modules of `batonpipe` import each other in one direction."""

import ast
from importlib.util import resolve_name
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "pipeline"

# Each may import those on earlier lines, and no others.
LAYERS = """
    types dlpack identity options credentials scope tfrecord kernels storage processes insight
    codecs cuda tensors compatibility data_node mesh
    input_sets namespaces
    operators
    branches classes sources tensor
    image readers detection audio conditionals serialization math
    video segmentation auto_aug cluster
    fn
    ops pipeline
    plugin preview testing
    command
    __main__
"""
# Methods and helpers that need a higher layer import it when they are called.
UPWARD = {
    ("types", "data_node"),  # Only for an annotation.
    ("types", "tensor"),
    ("data_node", "tensor"),
    ("operators", "tensor"),
    ("tensors", "preview"),
}


def imports(path):
    """Each part of `batonpipe` that a file imports, and whether it does so when it is loaded."""
    package, tree = ".".join(path.relative_to(SOURCE).parent.parts), ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names]
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{module}.{name}" for name in names]
            for name in names:
                if name.startswith("batonpipe.") and name != "batonpipe.__version__":
                    yield name.split(".")[1], node in tree.body


def test_imports_point_to_lower_layers():
    level = {name: n for n, line in enumerate(LAYERS.splitlines()) for name in line.split()}
    level["__init__"] = level["plugin"]  # So `import batonpipe` loads no framework, nor Pillow.
    parts, upward = set(), set()
    for path in SOURCE.glob("batonpipe/**/*.py"):
        parts.add(part := path.relative_to(SOURCE).parts[1].removesuffix(".py"))
        assert part in level, f"Give {part} a place in LAYERS."
        for other, on_loading in imports(path):
            if other != part and level[other] >= level[part]:
                assert not on_loading, f"{path} imports {other}."
                upward.add((part, other))
    assert (parts, upward) == (level.keys(), UPWARD)
