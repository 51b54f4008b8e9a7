"""The engine runs a branch on its own samples only, whatever else goes on."""

import numpy as np
import pytest

from batonpipe import (
    Batch,
    OperatorError,
    Pipeline,
    Sample,
    fn,
    per_batch,
    per_sample,
    stateful,
    types,
)
from batonpipe.frontend.conditionals.branches import branch, merge
from support.cases import RGB
from support.graphs import arrays, compute, content, ours, take
from support.pictures import write_photos


def either(condition, if_true, if_false):
    with branch(condition, True):
        one = if_true()
    with branch(condition, False):
        other = if_false()
    return merge(condition, one, other)


def nested(_, images):
    a, b, level = fn.random.coin_flip(), fn.random.coin_flip(), fn.random.uniform(range=[8, 20])

    def inner():
        small = fn.random_resized_crop(images, size=9, name="Crop")
        return either(b, lambda: fn.flip(small), lambda: fn.resize(small, size=level * 2))

    out = either(a, inner, lambda: images)
    number = either(a, lambda: level + 100, lambda: either(b, lambda: 1.0, lambda: -level))
    return fn.crop_mirror_normalize(out, std=2.0), number, a, b


def unconditional(_, images):
    a, b, level = fn.random.coin_flip(), fn.random.coin_flip(), fn.random.uniform(range=[8, 20])
    small = fn.random_resized_crop(images, size=9, name="Crop")
    kinds = images, fn.resize(small, size=level * 2), fn.flip(small)
    return *(fn.crop_mirror_normalize(each, std=2.0) for each in kinds), level, a, b


@pytest.mark.parametrize("size, threads, optimize", [(1, 0, True), (9, 0, False), (24, 3, True)])
def test_each_sample_gets_what_its_branch_gives_without_a_conditional(size, threads, optimize):
    pipe = ours(nested, [RGB], batch_size=size, num_threads=threads, optimize=optimize)
    oracle, seen = ours(unconditional, [RGB], batch_size=size), set()
    for _ in range(24 // size):
        images, numbers, *_ = map(arrays, pipe.run())
        *kinds, levels, a, b = map(arrays, oracle.run())
        for i in range(size):
            seen.add((int(a[i]), int(b[i])))
            np.testing.assert_array_equal(images[i], kinds[a[i] * (1 + b[i])][i], strict=True)
            assert numbers[i] == (levels[i] + 100 if a[i] else 1 if b[i] else -levels[i])
        shapes = pipe.last_iteration.trace["Crop"].shapes[0]
        assert shapes == tuple((9, 9, 3) if flag else None for flag in a)
    assert len(seen) == 4


def test_branches_give_the_same_on_the_gpu_and_after_a_restore(gpu):
    cpu = ours(nested, [RGB], batch_size=5)
    cpu.run()
    with ours(
        nested, [RGB], True, batch_size=5, num_threads=2, checkpoint=cpu.checkpoint()
    ) as pipe:
        assert take(pipe, 4) == take(cpu, 4)


def test_a_branch_may_move_its_samples_to_the_gpu(gpu):
    def graph(_, images, there=lambda x: x.gpu()):
        flag = fn.random.coin_flip()
        return either(flag, lambda: fn.flip(there(fn.flip(images, vertical=1))), lambda: images)

    expected = ours(lambda _, x: graph(_, x, lambda y: y), [RGB])
    assert take(ours(graph, [RGB]), 6) == take(expected, 6)


def test_operators_of_every_kind_see_only_their_samples():
    seen = {"sample": [], "batch": []}

    @per_sample
    def one(value: Sample) -> Sample:
        seen["sample"].append(float(value.data))
        return value

    @per_batch
    def many(values: Batch) -> Batch:
        seen["batch"] += values.dense.tolist()
        return values

    @stateful
    class Count:
        total = 0

        def __call__(self, values: Batch) -> Batch:
            self.total += len(values)
            return Batch(np.full(len(values), self.total, np.float32))

        def state_dict(self):
            return {"total": self.total}

        def load_state_dict(self, state):
            self.total = state["total"]

    def graph(_):
        x = fn.random.uniform()
        return x, either(x > 0, lambda: Count(many(one(x))), lambda: 0.0)

    pipe, positive = ours(graph, batch_size=2), []
    for _ in range(12):
        values, counts = (batch.as_array() for batch in pipe.run())
        positive += values[values > 0].tolist()
        assert counts.tolist() == [len(positive) * (value > 0) for value in values]
    assert seen == {"sample": positive, "batch": positive}
    assert take(ours(graph, batch_size=2, checkpoint=pipe.checkpoint()), 4) == take(pipe, 4)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_bad_file_drops_out_whichever_branch_it_takes(tmp_path, on_error, optimize):
    def graph(_):
        jpegs, _ = fn.readers.file(file_root=tmp_path)
        flag, level = fn.random.coin_flip(), fn.random.uniform(range=[4, 9])
        with branch(flag, True):
            side = level + 1
        images = fn.decoders.image(jpegs)
        return either(flag, lambda: fn.resize(images, size=side), lambda: blank), flag

    blank = types.Constant(np.zeros((2, 2, 3), np.uint8), layout="HWC")
    write_photos(tmp_path)
    expected = content(ours(graph, batch_size=10).run())
    for path in sorted(tmp_path.glob("*/*"))[:5]:
        path.write_bytes(path.read_bytes()[:-200])
    found = content(ours(graph, batch_size=10, on_error=on_error, optimize=optimize).run())
    for (_, samples), (_, wanted) in zip(found, expected, strict=True):
        assert samples == wanted[5:] * (1 + (on_error == "replace"))
    assert len(set(expected[1][1][:5])) == 2


@pytest.mark.parametrize("per_sample_form", [False, True])
def test_branches_that_disagree_in_type_are_never_a_skipped_sample(per_sample_form):
    def graph(_, x):
        x = fn.flip(x) if per_sample_form else x
        return either(fn.random.coin_flip(), lambda: x * 1.0, lambda: x) * 1.0

    with pytest.raises(OperatorError, match=r"one branch gives float32 .* the other uint8"):
        compute(graph, RGB, batch_size=16, on_error="skip")


@pytest.mark.parametrize("use", [lambda x: x, lambda x: x + 1, lambda x: x.gpu().cpu()])
def test_a_value_cannot_leave_its_branch_without_a_merge(use):
    def graph(_):
        with branch(x := fn.random.coin_flip(), True):
            inner = x + 1
        return use(inner)

    with pytest.raises(ValueError, match="only inside the branch"):
        compute(graph)


def test_a_condition_is_one_number():
    with pytest.raises(OperatorError, match=r"shape \(2,\)"):
        compute(lambda _: either(fn.random.coin_flip(shape=2), lambda: 1, lambda: 2))


def test_checkpoints_and_serialized_pipelines_know_the_branches():
    def graph(_, taken=True):
        flag, x = fn.random.coin_flip(), fn.random.uniform()
        with branch(flag, taken):
            fn.cast(x, dtype=types.INT32, preserve=True)
        return either(flag, lambda: -x, lambda: either(x > 0, lambda: x, lambda: x * 2))

    pipe = ours(graph)
    assert take(Pipeline.deserialize(pipe.serialize()), 3) == take(pipe, 3)
    with pytest.raises(RuntimeError, match=r'if of "cast" was .* is True'):
        ours(lambda _: graph(_, False), checkpoint=pipe.checkpoint()).build()
