"""Questions about syntax trees, and short ways to build them."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
LOOPS = (ast.For, ast.While)
YIELDS = (ast.Yield, ast.YieldFrom)


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, but for the insides of nested functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def holds(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in walk(nodes))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[object] = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        else:  # Definitions, `except ... as`, and the captures of `match`.
            names.add(getattr(node, "name", getattr(node, "rest", None)))
    return {name for name in names if isinstance(name, str)}


def jump_out_of(nodes: Iterable[ast.AST]) -> str:
    """The keyword by which these statements leave a loop around them, if they do."""
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue):
            return type(node).__name__.lower()
        if not isinstance(node, (*SCOPES, ast.expr)):
            inner = node.orelse if isinstance(node, LOOPS) else ast.iter_child_nodes(node)
            if found := jump_out_of(inner):
                return found
    return ""


def without_continue(body: list[ast.stmt]) -> list[ast.stmt]:
    """A loop's body with `if c: continue` turned into an `else` around what follows it."""
    for index, node in enumerate(body):
        if isinstance(node, ast.Continue) and node is body[-1]:
            return [*body[:index], at(node, ast.Pass())]
        if isinstance(node, ast.If):
            rest = body[index + 1 :]
            if isinstance(node.body[-1], ast.Continue):
                node.orelse = node.orelse + rest
            elif node.orelse and isinstance(node.orelse[-1], ast.Continue):
                node.body = node.body + rest
            elif rest:
                continue
            node.body, node.orelse = without_continue(node.body), without_continue(node.orelse)
            return body[: index + 1]
    return body


def at(origin: Any, node: N) -> N:
    """Place all that is new in `node` where `origin` begins, for tracebacks and `user_line`."""
    pending: list[Any] = [node]
    while pending:
        if not hasattr(each := pending.pop(), "lineno"):
            each.lineno = each.end_lineno = origin.lineno
            each.col_offset = each.end_col_offset = origin.col_offset
            if origin.end_lineno == origin.lineno:
                each.end_col_offset = origin.end_col_offset
            pending += ast.iter_child_nodes(each)
    return node


def load(path: str) -> ast.expr:
    first, *attributes = path.split(".")
    node: ast.expr = ast.Name(first, ast.Load())
    for attribute in attributes:
        node = ast.Attribute(node, attribute, ast.Load())
    return node


def call(path: str, *arguments: Any) -> ast.Call:
    given = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(load(path), given, [])


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def lazy(body: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(parameters(*names), body)


def mention(names: Iterable[str]) -> ast.expr:
    return lazy(ast.Tuple([load(name) for name in sorted(names)], ast.Load()))
