"""Writes `tests/golden/<version>`: what users of a release have pickled and serialized.

A release's files never change, and a later release adds a folder of its own. To write one, put that
release's packages on the path and run `cd tests && python -m support.stored_names`.
"""

import contextlib
import enum
import inspect
import io
import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np

import batonpipe
from batonpipe import fn, per_batch, per_sample, pipeline_def, stateful, tfrecord, types
from batonpipe.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

from . import stored_operators as user

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
SETTINGS = {"batch_size": 4, "num_threads": 0, "seed": 7}


# The tests compare today's results of these functions with the stored ones.


def plain(value):
    """A default as JSON that tells apart what a fingerprint tells apart, such as 1 and 1.0."""
    if value is inspect.Parameter.empty:
        return "<required>"
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value


def schema(operator):
    """Each argument's default as text, and how many inputs the operator needs and takes."""
    parameters = inspect.signature(operator).parameters.values()
    inputs = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
    return {
        "least_inputs": sum(each.default is each.empty for each in inputs),
        "most_inputs": len(inputs) + 999 * any(p.kind is p.VAR_POSITIONAL for p in parameters),
        "arguments": {
            p.name: json.dumps(plain(p.default)) for p in parameters if p.kind is p.KEYWORD_ONLY
        },
    }


def next_outputs(pipe):
    return [[np.array(sample).tolist() for sample in batch.as_cpu()] for batch in pipe.run()]


# Graphs


@pipeline_def(**SETTINGS, enable_conditionals=True)
def own_operators():
    """It uses each kind of operator, each option and each field of a node but the device."""
    shake = per_sample(name="jitter", devices=["cpu"])(user.shake)
    offset = per_sample(exclusive=["up | down"], batch_form=user.offset_all)(user.offset)
    multiples = per_batch(outputs=user.count_multiples, independent=True)(user.multiples)
    x = fn.readers.dataset(range(20), name="numbers")
    per_sample(user.same)(x, name="preserved", preserve=True)
    per_sample(user.refuse)(x, name="unused")
    shaken = shake(x, by=fn.random.uniform(), log=Path("logs/shake.txt"), name="shaken")
    seeded = shake(x, by=2.0, seed=11)
    if x % 2 == 1:  # noqa: SIM108
        chosen = offset(x, up=100)
    else:
        chosen = offset(x, down=100)
    total = stateful(user.Total)(x, start=5, dtype=types.INT64)
    position = fn.external_source(user.position, batch=False)
    return shaken, seeded, chosen, total, position, *multiples(x, count=2, factor=x + 1)


@pipeline_def(**SETTINGS)
def devices():
    x = fn.readers.dataset(range(20))
    on_gpu = per_sample(user.same)(x, device="gpu")
    return x, on_gpu, on_gpu.cpu(), per_sample(devices=["mixed"])(user.same)(x)


@pipeline_def(**SETTINGS)
def failing():
    return per_sample(user.refuse)(fn.readers.dataset(range(20)))


@pipeline_def(**SETTINGS, on_error="skip")
def skipping():
    numbers = fn.readers.dataset(range(3), pad_last_batch=True)
    return per_sample(user.refuse_two)(numbers)


@pipeline_def(**SETTINGS)
def carrying(values):
    return per_sample(user.receive)(fn.readers.dataset(range(4)), values=values)


@pipeline_def(**SETTINGS)
def readers():
    features = {
        "label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
        "text": tfrecord.FixedLenFeature([], tfrecord.string, ""),
        "absent": tfrecord.VarLenFeature(tfrecord.float32, 0.0),
    }
    parts = [fn.readers.dataset([{"a": n}, {"a": -n}], keys=["a"]) for n in (1, 2)]
    mixed = fn.readers.mix(*parts, weights=[1, 3])
    return (
        *fn.readers.file(file_root=Path("data"), files=["a.bin"], labels=[3]),
        fn.readers.numpy(file_root="data", files=["a.npy"], roi_start=[1], roi_axes=[0]),
        *fn.readers.coco(file_root="data", annotations_file="data/coco.json", ltrb=True),
        *fn.readers.webdataset(paths=["data/a.tar"], ext=["bin", "cls"], dtypes=[types.UINT8] * 2),
        *fn.readers.tfrecord(path=["data/a.tfrecord"], features=features).values(),
        mixed * 0,  # Its order is pinned by the stored checkpoints, and is of no interest here.
    )


@pipeline_def(**SETTINGS)
def video_readers():
    clips = {"filenames": ["data/a.webm"], "sequence_length": 2, "stride": 2}
    return (
        fn.readers.video(**clips, image_type=types.YCbCr, dtype=types.FLOAT),
        fn.readers.video_resize(**clips, resize_x=8, resize_y=8),
        fn.experimental.readers.video(**clips, pad_mode="edge"),
    )


@pipeline_def(**SETTINGS, enable_conditionals=True)
def hidden_operators():
    """The operators that policies, conditionals, functions and `add_sink` write."""
    images, flag = per_batch(user.placeholder)(), fn.random.coin_flip(dtype=types.BOOL)
    batonpipe.Pipeline.current().add_sink(flag)
    if flag and not fn.random.coin_flip():
        images = fn.flip(images)
    return (
        auto_augment.auto_augment(images, shape=images.shape(), interp_type=types.INTERP_NN),
        rand_augment.rand_augment(images, n=2, m=9),
        trivial_augment.trivial_augment_wide(images, fill_value=None),
        augmentations.rotate(images, magnitude_bin=core.signed_bin(2), num_magnitude_bins=5),
        core.select([fn.flip, fn.copy], fn.random.coin_flip(), images),
        fn.external_source([[1.0, 2.0]], cycle="raise", dtype=types.FLOAT64, ndim=0),
        fn.python_function(images, function=np.negative, output_layouts="HWC"),
        fn.python_function(images, function=sorted, batch_processing=True),
    )


@pipeline_def(**SETTINGS)
def bfloat16():
    return fn.cast(per_batch(user.placeholder)(), dtype=types.BFLOAT16)


@pipeline_def(**SETTINGS)
def operator_table():
    """Every call in the operator table, on placeholders that keep its inputs out of the file."""
    from . import cases

    source, outputs = per_batch(devices=["cpu"])(user.placeholder)(), []
    feed = {"feed": lambda data: source}
    with mock.patch.multiple(cases, **feed), mock.patch.multiple(cases.geometry, **feed):
        # The table's Python function is a lambda, which would be stored as bytecode.
        for case in (case for case in cases.CASES if case.name != "python_function"):
            result = case.graph(batonpipe, *[source] * len(case.feeds))
            outputs += result if isinstance(result, tuple | list) else [result]
    return outputs


# Values


def public_values():
    """Values that a user may keep among hyperparameters, or give to an operator of their own."""
    from batonpipe.plugin.base_iterator import LastBatchPolicy

    enums = types.DALIDataType, types.DALIImageType, types.DALIInterpType, LastBatchPolicy
    mesh = batonpipe.Mesh(dp=2, tp=3)
    return {f"{kind.__name__}.{each.name}": each for kind in enums for each in kind} | {
        "mesh": mesh,
        "mesh slice": mesh.slice(dp=1),
        "shard": mesh.shard(4),
        "constant": types.Constant(2).uint8(),
        "sample info": types.SampleInfo(5, 1, 1, 2),
        "batch info": types.BatchInfo(1, 2),
        "feature": tfrecord.FixedLenFeature([2], tfrecord.float32, 0.5),
        "skipped sample": batonpipe.SkippedSample(2, 0, "a.jpg", "decoders.image", "it is empty"),
    }


def public_names():
    """What the annotations and globals of a user's function bring into a serialized pipeline."""
    classes = {
        f"{module.__name__}.{name}": value
        for module in (batonpipe, types, batonpipe.tensors)
        for name in module.__all__
        if isinstance(value := getattr(module, name), type)
    }
    modules = fn, fn.random, types, batonpipe.math, batonpipe.ops, batonpipe
    return (
        classes
        | {f"module {module.__name__}": module for module in modules}
        | {
            "Varying": batonpipe.Varying[float],
            "PerSample": batonpipe.PerSample[int],
            "Unrecorded": batonpipe.Unrecorded[str | None],
            "path": Path("photos/train"),
            "operator": fn.resize,
            "to_numpy_type": types.to_numpy_type,
            "to_dali_type": types.to_dali_type,
        }
    )


def errors():
    names = [name for name in batonpipe.__all__ if name.endswith("Error")]
    return {name: getattr(batonpipe, name)("It failed.") for name in names} | {
        "OperatorError": batonpipe.OperatorError("It failed.", "resize", 3, 1, "a.jpg")
    }


# Writing


def write_data(folder):
    from .shards import example, write_records, write_tar
    from .videos import film

    folder.mkdir()
    (folder / "a.bin").write_bytes(b"abc")
    np.save(folder / "a.npy", np.arange(3, dtype=np.int16))
    coco = {
        "images": [{"id": 1, "file_name": "a.bin", "width": 8, "height": 6}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 5, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 5}],
    }
    write_json(folder / "coco.json", coco)
    write_tar(folder / "a.tar", [("a.bin", b"abc"), ("a.cls", b"7")])
    write_records(folder / "a.tfrecord", [example(label=[7], text=b"abc")])
    (folder / "a.webm").write_bytes(film(count=4, size=(16, 16)))


def write_json(path, content):
    """One line for each key keeps the file readable."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_pipeline(name, pipe):
    data = pipe.serialize(filename=f"{name}.pipeline")
    assert data.split(b"\n")[1] == b"any", f"{name} holds bytecode"
    return pipe


def write_pipelines():
    """Returns the built-in operators that they use."""
    from batonpipe_executor.graph.arguments import Mark

    marks = {f"Mark.{mark.name}": mark for mark in Mark}
    write_pipeline("values", carrying(public_values() | public_names() | marks))
    write_pipeline("devices", devices())
    write_pipeline("failing", failing())
    used, outputs = set(), {}
    unrun = operator_table, hidden_operators, video_readers, bfloat16
    for define in (own_operators, readers, *unrun):
        with write_pipeline(define.__name__, define()) as pipe:
            if define not in unrun:
                first = next_outputs(pipe)
            pipe.checkpoint(f"{define.__name__}.ckpt")
            if define not in unrun:
                outputs[define.__name__] = [first, next_outputs(pipe)]
            used |= {(node.operator.name, node.operator.kind.value) for node in pipe._written}
    write_json("outputs.json", outputs)
    return used


def write_pickles():
    import torch

    with write_pipeline("skipping", skipping()) as pipe:
        pipe.run()
        iteration = pipe.last_iteration
    iteration.checkpoint.save("skipping.ckpt")
    state = {name: getattr(iteration, name) for name in ("checkpoint", "samples", "skipped")}
    state |= {"values": public_values(), "errors": errors()}
    Path("state.pickle").write_bytes(pickle.dumps(state, protocol=4))
    torch.save(state | {"weights": torch.ones(2)}, file := io.BytesIO())
    Path("state.pt").write_bytes(file.getvalue())


def write_all():
    from batonpipe.frontend.operator import BUILT_IN

    write_data(Path("data"))
    unused = BUILT_IN.keys() - write_pipelines()
    assert not unused, f"no stored pipeline uses {sorted(unused)}"
    write_pickles()
    schemas = {f"{name}, {kind}": schema(each) for (name, kind), each in sorted(BUILT_IN.items())}
    write_json("operators.json", schemas)


if __name__ == "__main__":
    (folder := GOLDEN / batonpipe.__version__).mkdir()  # It fails rather than replace the files.
    with contextlib.chdir(folder):
        write_all()
