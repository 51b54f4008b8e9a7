"""Rewrites one function's body so that its decisions become calls into `decisions`.

An `if` stays in its function and nests no deeper than it did, so scopes keep their meaning:

    if _frame_.begin(depth, test, lambda: (the, names, it, assigns), obstacle):
        ...
    if _frame_.otherwise(depth):
        ...
    if _frame_.end(depth):
        return _frame_.result

Nested functions and classes are left alone. They are converted when they are called.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

RUNTIME, FRAME = "_batonpipe_", "_frame_"


N = TypeVar("N", bound=ast.AST)

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
LOOPS = (ast.For, ast.While)
YIELDS = (ast.Yield, ast.YieldFrom)
_READS_THE_SCOPE = {"locals", "vars", "dir", "eval", "exec"}


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes and all below them, but not the insides of nested functions and classes."""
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
        else:  # This covers definitions, `except ... as`, and the captures of `match`.
            names.add(getattr(node, "name", getattr(node, "rest", None)))
    return {name for name in names if isinstance(name, str)}


def jump_out_of(nodes: Iterable[ast.AST]) -> str:
    """Return the keyword by which these statements leave a loop around them, or ""."""
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue):
            return type(node).__name__.lower()
        if not isinstance(node, (*SCOPES, ast.expr)):
            inner = node.orelse if isinstance(node, LOOPS) else ast.iter_child_nodes(node)
            if found := jump_out_of(inner):
                return found
    return ""


def without_continue(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return a loop's body with `if c: continue` turned into an `else` around what follows it."""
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


def rewrite(function: ast.FunctionDef, free: Iterable[str]) -> None:
    body, given = function.body, [*function.args.posonlyargs, *function.args.args]
    nodes = list(walk(body))
    ifs = [node for node in nodes if isinstance(node, ast.If)]
    shared = {
        n for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for n in each.names
    }
    # Moving statements under an else, as for `continue`, can put any variable into a branch.
    doubtful = {*free, *shared, *(assigned(body) if ifs else ())}
    this = given[0].arg if given and "__class__" in free else None
    body = _Expressions(doubtful, this).visit(ast.Module(body, [])).body
    if ifs:
        end = at(function, ast.Return(None))
        body = _Statements(shared, holds(body, YIELDS)).block([*body, end])
        frame = ast.withitem(call(f"{RUNTIME}.Frame"), ast.Name(FRAME, ast.Store()))
        body = [ast.With([frame], body)]
    if shared:
        body.insert(0, ast.Expr(call(f"{RUNTIME}.will_assign", mention(shared))))
    function.body = [at(function, statement) for statement in body]


class _Expressions(ast.NodeTransformer):
    """`doubtful` are the variables that a branch may have left undefined."""

    def __init__(self, doubtful: set[str], this: str | None) -> None:
        self._doubtful, self._this = doubtful, this

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*SCOPES, ast.pattern)):
            return node
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            node.test = _asking_once(node.test)
        result = super().visit(node)
        return at(node, result) if isinstance(node, ast.expr) else result

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_checked = isinstance(node.ctx, ast.Load) and node.id in self._doubtful
        return call(f"{RUNTIME}.defined", node) if is_checked else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = node.func
        if isinstance(callee, ast.Name) and callee.id == "super" and self._this and not node.args:
            return call("super", load("__class__"), load(self._this))  # It may end up in a lambda.
        self.generic_visit(node)
        if isinstance(callee, ast.Attribute):
            if isinstance(callee.value, ast.Name) and callee.value.id == RUNTIME:
                return node
            if callee.end_lineno and callee.end_lineno != node.lineno:
                # Python reports the call of a method at the line of its name.
                node.lineno, node.col_offset = callee.end_lineno, 0
        node.func = at(callee, call(f"{RUNTIME}.converted", node.func))
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = at(node, call(f"{RUNTIME}.watched", node.value))
        return node

    visit_Subscript = visit_Attribute

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return call(f"{RUNTIME}.negation", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if not _can_wait(node.values[1:]):
            return node
        name = "conjunction" if isinstance(node.op, ast.And) else "disjunction"
        *firsts, result = node.values
        for value in reversed(firsts):
            result = call(f"{RUNTIME}.{name}", value, lazy(result))
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if not _can_wait([node.body, node.orelse]):
            return node
        return call(f"{RUNTIME}.choice", node.test, lazy(node.body), lazy(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1 or not _can_wait(node.comparators):
            return node
        links = []
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            compare = lazy(ast.Compare(load("a"), [operator], [load("b")]), "a", "b")
            links.append(ast.Tuple([compare, lazy(operand)], ast.Load()))
        return call(f"{RUNTIME}.comparisons", node.left, *links)


def _asking_once(test: ast.expr) -> ast.expr:
    """Wrap the operands, or else `if a and b` would ask a false `a` for its truth twice."""
    if isinstance(test, ast.BoolOp):
        test.values = [at(v, call(f"{RUNTIME}.decided", _asking_once(v))) for v in test.values]
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = _asking_once(test.operand)
    return test


def _can_wait(operands: list[ast.expr]) -> bool:
    """Return whether these mean the same in a lambda. If not, only Python values can decide."""
    return not any(
        isinstance(node, (ast.NamedExpr, *YIELDS))
        or (isinstance(node, ast.Name) and node.id in _READS_THE_SCOPE)
        for node in walk(operands)
    )


class _Statements:
    """`shared` are the function's `global` and `nonlocal` variables."""

    def __init__(self, shared: set[str], is_generator: bool) -> None:
        self._shared, self._is_generator = shared, is_generator
        self._depth = 0

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Rewrite the statements, and make those that follow a `return` skippable."""
        result: list[ast.stmt] = []
        target = result
        for node in body:
            may_return = holds([node], ast.Return)
            target += [at(node, each) for each in self._statement(node, may_return)]
            if may_return and node is not body[-1]:
                target = []
                result.append(at(node, ast.If(load(f"{FRAME}.is_live"), target, [])))
        return result

    def _statement(self, node: ast.stmt, may_return: bool) -> list[ast.stmt]:
        if isinstance(node, ast.If):
            return self._if(node, may_return)
        if isinstance(node, ast.Return):
            return [_return_if(call(f"{FRAME}.give", node.value))]
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and self._depth:
            name = node.target.id
            owned = call(f"{FRAME}.own", load(name))
            return [ast.Assign([ast.Name(name, ast.Store())], owned), node]
        if isinstance(node, SCOPES):
            return [node]
        if isinstance(node, LOOPS):
            node.body = without_continue(node.body)
        parts: list[Any] = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        for part in parts:
            for name in {"body", "orelse", "finalbody"}.intersection(part._fields):
                setattr(part, name, self.block(getattr(part, name)))
        is_live = load(f"{FRAME}.is_live")
        recover = at(node, ast.Expr(call(f"{FRAME}.recover", self._depth)))
        if isinstance(node, LOOPS) and may_return:
            node.body.append(at(node, ast.If(ast.UnaryOp(ast.Not(), is_live), [ast.Break()], [])))
        elif isinstance(node, ast.Try | ast.TryStar):
            if node.orelse:
                node.orelse = [at(node, ast.If(is_live, node.orelse, []))]
            for body in filter(None, [*(each.body for each in node.handlers), node.finalbody]):
                body.insert(0, recover)
        return [node, recover] if isinstance(node, ast.With) else [node]

    def _if(self, node: ast.If, may_return: bool) -> list[ast.stmt]:
        sides, depth = [*node.body, *node.orelse], self._depth
        obstacle = jump_out_of(sides)
        if self._is_generator and (may_return or holds(sides, YIELDS)):
            obstacle = "a generator's yield or return"
        names = mention(assigned(sides) | self._shared)
        self._depth += 1
        body, orelse = self.block(node.body), self.block(node.orelse)
        self._depth -= 1
        end = call(f"{FRAME}.end", depth)
        return [
            ast.If(call(f"{FRAME}.begin", depth, node.test, names, obstacle), body, []),
            ast.If(call(f"{FRAME}.otherwise", depth), orelse or [ast.Pass()], []),
            _return_if(end) if may_return else ast.Expr(end),
        ]


def _return_if(test: ast.expr) -> ast.stmt:
    return ast.If(test, [ast.Return(load(f"{FRAME}.result"))], [])
