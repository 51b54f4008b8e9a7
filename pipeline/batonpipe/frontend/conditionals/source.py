"""Finds the syntax tree behind a function's code, and compiles a rewritten one in its place."""

import __future__

import ast
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from . import rewriting
from .rewriting import RUNTIME, rewrite

_TEMPORARY_NAME = "_function_"
"""A function is compiled under this name, so that it does not shadow its real one."""


class _Found(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    owner: str | None
    """This names the enclosing class, which mangles the function's private names."""


def recompiled(code: CodeType, module: dict[str, Any]) -> CodeType | None:
    """Return the code with its decisions rewritten, or None if its source cannot be found."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, module))
    candidates = _functions(text).get((code.co_name, code.co_firstlineno), [])
    fitting: list[tuple[int, _Found]] = []
    for found in candidates:
        try:
            plain = _compile(_as_function(found), found.owner, code)
        except SyntaxError:  # Its `nonlocal` names a variable that this code does not have.
            continue
        if _could_be(plain, code):
            # Only the columns tell two lambdas on one line apart.
            fitting.append((len({*plain.co_positions()} ^ {*code.co_positions()}), found))
    if not fitting:
        return None
    _, found = min(fitting, key=lambda pair: pair[0])
    function = _as_function(found)
    rewrite(function, code.co_freevars)
    return _renamed(_compile(function, found.owner, code), code)


@functools.lru_cache(maxsize=8)
def _functions(text: str) -> dict[tuple[str, int], list[_Found]]:
    """Return a file's functions, by the name and first line that their code has."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has given them already.
            pending: list[tuple[ast.AST, str | None]] = [(ast.parse(text), None)]
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[str, int], list[_Found]] = {}
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found.setdefault((node.name, line), []).append(_Found(node, owner))
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(_Found(node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node)]
    return found


def _as_function(found: _Found) -> ast.FunctionDef:
    node = _copied(found.node)
    function: Any = ast.parse(f"def {_TEMPORARY_NAME}(): pass").body[0]
    function.args, function.body = node.args, node.body
    if isinstance(node, ast.Lambda):
        function.body = [rewriting.at(node.body, ast.Return(node.body))]
    result: ast.FunctionDef = ast.copy_location(function, node)
    return result


def _copied(node: Any) -> Any:
    """Copy a tree without `deepcopy`, whose recursion is too deep for a long chain of `elif`s."""
    pending = [root := copy.copy(node)]
    while pending:
        for name, value in ast.iter_fields(each := pending.pop()):
            items = [copy.copy(item) for item in (value if isinstance(value, list) else [value])]
            setattr(each, name, items if isinstance(value, list) else items[0])
            pending += [item for item in items if isinstance(item, ast.AST)]
    return root


def _compile(function: ast.FunctionDef, owner: str | None, like: CodeType) -> CodeType:
    """Compile it within scopes that give it the same free variables. Those never run."""
    free = [RUNTIME, *(name for name in like.co_freevars if name.isidentifier())]
    lines = [f"def outer({', '.join(free)}):"]
    if owner:
        lines += [] if owner in free else [f" global {owner}"]
    module: Any = ast.parse("\n".join([*lines, f" class {owner}: pass" if owner else " pass"]))
    (module.body[0].body[-1] if owner else module.body[0]).body.append(function)
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    return next(code for code in _nested(compiled) if code.co_name == _TEMPORARY_NAME)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _could_be(plain: CodeType, code: CodeType) -> bool:
    """Return whether the source still fits the code, which an import hook may have added to."""
    if not set(plain.co_freevars) <= set(code.co_freevars):
        return False
    count = code.co_argcount + code.co_kwonlyargcount
    if plain.co_varnames[:count] != code.co_varnames[:count]:
        return False
    # pytest takes the constants of an assert apart, and marks its work with names of this form.
    if any(name.startswith("@") for each in _nested(code) for name in each.co_names):
        return True
    return _ingredients(plain) <= _ingredients(code)


def _ingredients(code: CodeType) -> set[Any]:
    """Return the names, numbers and operations in the code."""
    found: set[Any] = set()
    for each in _nested(code):
        found.update(each.co_names)
        for step in dis.get_instructions(each):
            if step.opname in ("BINARY_OP", "COMPARE_OP"):
                found.add(step.argrepr)
            elif step.opname.endswith(("CONST", "SMALL_INT")) and _is_numeric(step.argval):
                found.add(repr(step.argval))
    return found


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if type(value) is tuple else type(value) in (int, float)


def _renamed(compiled: CodeType, like: CodeType) -> CodeType:
    def rename(code: CodeType) -> CodeType:
        constants = tuple(rename(c) if isinstance(c, CodeType) else c for c in code.co_consts)
        name = code.co_qualname.replace(compiled.co_qualname, like.co_qualname, 1)
        return code.replace(co_consts=constants, co_qualname=name)

    return rename(compiled).replace(co_name=like.co_name)
