"""Under enable_conditionals, each sample gets what plain Python would compute from its values."""

import collections
import functools
import importlib.util
import linecache
import pickle
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

from batonpipe import OperatorError, Pipeline, fn, pipeline_def
from batonpipe.pipeline import do_not_convert, experimental
from support.graphs import Feed, arrays, compute, content, dalis, ours

VALUES = [0, 1, 2, 3, 4, 5, 6]
X = Feed([np.array(value, np.int32) for value in VALUES])
PROGRAMS, ALSO_DALIS = [], []
each = functools.partial(pytest.mark.parametrize, "program", ids=lambda f: f.__name__)
total = 0


def program(function):
    PROGRAMS.append(function)
    return function


def shared(function):
    ALSO_DALIS.append(function)
    return program(function)


def run(function, feed=X):
    return [a.tolist() for a in compute(lambda _, x: function(x), feed, enable_conditionals=True)]


@shared
def a_chain(x):
    if x < 2:
        y = x + 10
    elif x < 4:
        y = 7
    else:
        y = x * 2
    return y


@shared
def nested_with_a_number_as_condition(x):
    y = x
    if x:
        unused = "only here"  # noqa: F841
        if x > 3:
            y = y * 3
        y += 1
    return y


@shared
def logic(x):
    if (x > 1 and not x > 4) or x == 6:
        return x
    return -x


@shared
def logic_as_a_value(x):
    return (not x) or (True and 2 < x < 5)


@shared
def early_returns(x):
    if x == 0:
        return 100
    y = x + 1
    if x > 2:
        if x > 4:
            return y
        y = y * 2
        return y
    return y - 50


@shared
def a_return_in_the_else(x):
    if x > 2:
        y = x + 1
    else:
        return x
    return y * 2


@shared
def structures(x):
    if x > 3:
        pair, table = (x, [1, x + 1]), {"a": x, "b": 5}
    else:
        pair, table = (9, [2, x]), {"b": x, "a": 0}
    return pair[0] + 10 * pair[1][0] + 100 * pair[1][1] + 1000 * table["a"] + 10000 * table["b"]


@shared
def attributes_and_items(x):
    box, table, row = SimpleNamespace(value=x), {"k": 1}, [x, 2]
    if x > 2:
        box.value += 5
        table["k"] = x
    else:
        row[1] = x + table["k"]
    return box.value + 100 * table["k"] + 10000 * row[1]


@shared
def a_loop_that_continues(x):
    y = 0
    for step in range(4):
        if x == step:
            continue
        if x > 4:
            y = y + 100
        y = y + step
    return y


class Base:
    def shift(self, x):
        if x > 4:
            x = x - 4
        return x


class Derived(Base):
    __step = 3

    def shift(self, x):
        __own = x
        if x > 1:
            __own = super().shift(x) + self.__step + Derived.__step
        return __own

    def __call__(self, x, *, by=1):
        if x == 0:
            return x + 40
        return self.shift(x) * by

    def pick(self, x):
        return super().shift(x) if x > 5 else self.__step


@program
def methods_partials_and_closures(x):
    def inner(y, bonus=2):
        if y > x:
            y = y + bonus
        return y

    return inner(functools.partial(Derived(), by=2)(x))


@shared
def a_method_within_a_branch(x):
    if x < 6:
        x = Base().shift(x)
    return x


@program
def conditional_expressions(x):
    low, high = (lambda v: v if v < 2 else 2), (lambda v: v if v > 4 else 4)
    return sum(map(low, [x, x + 1])) + high(x) + sum([n if x > n else 0 for n in range(3)])


@program
def super_within_an_expression(x):
    return Derived().pick(x)


@program
def returns_within_loops_and_blocks(x):
    for step in range(4):
        try:
            with np.errstate():
                if x == step:
                    return x * 10 + 1
        except BaseException:
            return -2
        else:
            x = x + 0
    if x == 5:
        while True:
            return 55
        x = None
    return -1


@program
def changes_made_by_a_helper(x):
    global total
    total, count, box = 1, 0, SimpleNamespace(value=0)

    def bump(by):
        global total
        nonlocal count
        if by == 6:
            return
        count, total, box.value = count + by, total * 2, by

    if x > 3:
        bump(x)
    else:
        bump(1)
        bump(2)
    return count + 100 * total + 10000 * box.value


@program
def containers_made_within_a_branch(x):
    Pair = collections.namedtuple("Pair", "left right")
    row = [1]
    if x > 2:
        table, slots = {}, [None]
        table["k"] = slots[0] = x + 1
        row += [x]
        pair = Pair(x, 1)
    else:
        table, slots, pair = {"k": 0}, [x], Pair(2, x)
        row += [3]
    return table["k"] + 10 * slots[0] + 100 * row[1] + 1000 * pair.right + 10000 * len(row)


@program
def an_exception_that_is_caught(x):
    try:
        if x > -1:
            raise KeyError
    except KeyError:
        return x + 1


@each(PROGRAMS)
def test_each_sample_gets_what_python_computes_for_it(program):
    assert run(program) == [program(value) for value in VALUES]


@each(ALSO_DALIS)
def test_dali_gives_the_same(program):
    def graph(_, x):
        return program(x)

    expected = dalis(graph, [X], enable_conditionals=True).run()
    assert content(ours(graph, [X], enable_conditionals=True).run()) == content(expected)


def test_python_conditions_keep_their_meaning():
    class Loud:
        def __init__(self, value):
            self.value = value

        def __bool__(self):
            log.append(self.value)
            return bool(self.value)

    def numbers(limit):
        for number in range(9):
            if number == limit:
                return
            if number % 2:
                yield number

    def python(x):
        if Loud(0) and Loud(1):
            log.append("wrong")
        elif not (Loud("") or Loud(2)):
            log.append("wrong too")
        log.append(
            [log[9:] or "b", log[0] and 1 / 0, 3 < 2 < 1 / 0, (n := 4) if x is not None else 0, n]
        )
        for step in range(5):
            if step == 1:
                continue
            if step == 3:
                break
            log.append(step)
        else:
            log.append("no break")
        alias = same = []
        if log:
            alias += [1]
        match list(numbers(4)):
            case [first, *rest] if first and rest:
                log.append((first, rest, same, sorted(locals())))
        try:
            if log:
                return x
        finally:
            log.append("finally")

    log = []
    python(1)
    expected, log = log, []
    assert run(python) == VALUES
    assert log == expected


def test_a_branch_runs_only_on_its_samples():
    seen = []

    def graph(x):
        if x > 4:
            x = fn.python_function(x, function=lambda value: seen.append(int(value)) or value)
        return x

    assert (run(graph), seen) == (VALUES, [5, 6])


def test_functions_given_to_operators_stay_as_written():
    written = []

    def graph(x):
        def source(info):
            if info.idx_in_batch:
                return np.int32(1)
            return np.int32(0)

        written.append(source)
        return fn.external_source(source, batch=False) if x > 2 else x

    pipe = ours(lambda _, x: graph(x), [X], enable_conditionals=True)
    assert [a.item() for a in arrays(pipe.run()[0])] == [0, 1, 2, 1, 1, 1, 1]
    assert written[0].__code__.co_freevars == ()
    assert written[0].__qualname__ == f"{graph.__qualname__}.<locals>.source"


def test_a_conditional_graph_is_serialized():
    def graph():
        value = fn.random.uniform()
        return value if value > 0 else value * 9

    pipe = experimental.pipeline_def(graph, batch_size=8, seed=1)(enable_conditionals=True)
    copy = Pipeline.deserialize(pickle.loads(pickle.dumps(pipe.serialize())))
    with pipe, copy:
        assert content(copy.run()) == content(pipe.run())


def one_side_only(x):
    if x:
        y = x
    return y


def other_lengths(x):
    y = [x]
    if x:
        y = [x, x]
    return y[0]


def other_texts(x):
    box = SimpleNamespace(mode="default")
    if x:
        box.mode = "stretch"
    return fn.cast(x, dtype=str(box.mode))


def one_return_only(x):
    if x:
        return x


def some_return(x):
    if x:  # noqa: SIM102
        if x > 2:
            return x
    return x + 1


def leaves_a_loop(x):
    for _ in range(2):
        if x:
            break
    return x


def leaks(x):
    found = []
    if x:
        found.append(x + 1)
    return found[0] + 1


def loops_on_a_node(x):
    while x:
        x = x - 1


@pytest.mark.parametrize(
    "function, error, complaint",
    [
        (one_side_only, RuntimeError, r'"y" has no value after the if at test_cond.*not set'),
        (other_lengths, RuntimeError, "a list of 2 .* a list of 1"),
        (other_texts, RuntimeError, "\"mode\" .* 'stretch' .* 'default'"),
        (one_return_only, RuntimeError, "a node .* None"),
        (some_return, RuntimeError, "returns for some samples"),
        (leaves_a_loop, TypeError, "cannot hold break"),
        (leaks, ValueError, "only inside the branch"),
        (loops_on_a_node, TypeError, "cannot decide a while"),
        (do_not_convert(lambda x: a_chain(x)), TypeError, "enable_conditionals"),
        (do_not_convert(Base().shift), TypeError, "enable_conditionals"),
        (eval("lambda x: 1 if x else 2"), TypeError, "source can be read"),
        (lambda x: x and x > 1, OperatorError, "take booleans"),
        (lambda x: x > 1 or 3, OperatorError, "take booleans"),
        (lambda x: 1 if fn.random.uniform(shape=[1]) else 2, OperatorError, "one number"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_branch_open(function, error, complaint):
    with pytest.raises(error, match=complaint):
        run(function)
    assert run(lambda x: x + 1) == [value + 1 for value in VALUES]


def test_conditionals_are_off_unless_asked_for():
    with pytest.raises(TypeError, match="enable_conditionals=True"):
        pipeline_def(lambda: a_chain(fn.random.coin_flip()), batch_size=1)()
    with pytest.raises(TypeError, match="argument of @pipeline_def"):
        Pipeline(1, enable_conditionals=True)


def test_errors_point_at_the_line_as_written():
    def graph(x):
        if x > 1:
            x = x + 1
            x = fn.cast(x)

    line = graph.__code__.co_firstlineno + 3
    with pytest.raises(TypeError, match=rf"cast \(test_conditionals.py:{line}\)") as caught:
        run(graph)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [(f.lineno, f.line) for f in frames if f.name == "graph"] == [(line, "x = fn.cast(x)")]


def test_a_notebook_cell_with_a_long_chain_is_converted(monkeypatch):
    arms = "".join(f"    elif x == {n}:\n        y = {n * n}\n" for n in range(1, 40))
    text = f"def cell(x):\n    if x == 0:\n        y = 0\n{arms}"
    text += "    else:\n        y = x\n    return y\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
    exec(compile(text, "<cell>", "exec"), names := {})
    assert run(names["cell"]) == [value**2 for value in VALUES]


def test_source_that_has_changed_since_the_import_is_not_run(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def shift(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def shift(x):\n    return x + 100\n")
    assert run(module.shift) == [value + 1 for value in VALUES]
