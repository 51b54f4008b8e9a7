"""Finds the source files that a kernel can depend on, and digests them for the cache's key.

Numba copies called functions and the values of globals into a kernel, but checks a cached kernel
against its own file only. Those functions and values can come from any module that this file
imports, directly or not, so the digest covers all such modules of our packages.
"""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

_PACKAGES = ("batonpipe", "batonpipe_executor")
# Parsing the files would slow every start. This finds imports as the formatter writes them, and a
# test compares it with Python's parser on all of our files. A match inside a string is harmless.
_IMPORT = re.compile(r"\n *(?:from ([\w.]+) )?import (\((?:#.*+|[^)#])*+\)|(?:\\\n|[^\n#])*)")


@functools.cache
def source_digest(module: str) -> str:
    """A digest of the names and the source of the module and of all that it depends on."""
    digests = [(name, _file_digest(name)) for name in sorted(dependencies(module))]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def dependencies(module: str) -> set[str]:
    """The module, and those of its own package and of ours that its imports lead to."""
    found, pending = {module}, [module]
    while pending:
        fresh = _imports(pending.pop()) - found
        found |= fresh
        pending += fresh
    return found


@functools.cache
def _imports(module: str) -> frozenset[str]:
    if (path := _find(module)) is None:
        return frozenset()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    followed = (*_PACKAGES, module.partition(".")[0])
    names = _imported_names(_read(path).decode(errors="replace"), package)
    return frozenset(name for name in names if name.partition(".")[0] in followed and _find(name))


def _imported_names(source: str, package: str) -> Iterator[str]:
    """The modules that the import statements name, including those inside functions."""
    for origin, listed in _IMPORT.findall("\n" + source.replace("\r\n", "\n")):
        entries = re.sub(r"#.*|[()\\]", " ", listed).split(",")
        for name in (entry.split()[0] for entry in entries if entry.strip()):
            if not origin:
                # After `import a.b.c`, the attributes of `a` and `a.b` can be reached too.
                parts = name.split(".")
                yield from (".".join(parts[: end + 1]) for end in range(len(parts)))
                continue
            try:
                parent = resolve_name(origin, package)
            except ImportError:  # It leads out of the package, so it is only text in a string.
                continue
            # The name is either an attribute of the parent or a module inside it.
            yield parent
            yield f"{parent}.{name}"


@functools.cache
def _find(module: str) -> Path | None:
    """The source file of a module, which need not have been imported."""
    top, *rest = module.split(".")
    # Plain strings are used because this runs some hundred times, and `Path` is slow to build.
    for folder in getattr(sys.modules.get(top), "__path__", ()):
        stem = os.path.join(folder, *rest)
        for path in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
            if os.path.isfile(path):
                return Path(path)
    return None


@functools.cache
def _read(path: Path) -> bytes:
    return path.read_bytes()


@functools.cache
def _file_digest(module: str) -> str:
    path = _find(module)
    return "" if path is None else hashlib.sha256(_read(path)).hexdigest()
