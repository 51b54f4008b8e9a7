"""What users pickled and serialized with release 0.1.0 still opens, wherever its code has moved.

A failure here is mended in the library, for example by leaving a name at its old place. The stored
files never change. Operators, arguments with defaults and members of enumerations may be added.
"""

import json
import pickle
import re
import shutil

import pytest

from batonpipe import Checkpoint, OperatorError, Pipeline, SkippedSample
from batonpipe.tensors import TensorListCPU, TensorListGPU
from support import stored_names, stored_operators
from support.stored_names import next_outputs

FOLDER = stored_names.GOLDEN / "0.1.0"
OUTPUTS = json.loads((FOLDER / "outputs.json").read_text())
SCHEMAS = json.loads((FOLDER / "operators.json").read_text())


@pytest.fixture(autouse=True)
def _work_beside_the_data(tmp_path, monkeypatch):
    shutil.copytree(FOLDER / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


def opened(name, **arguments):
    return Pipeline.deserialize(filename=FOLDER / f"{name}.pipeline", **arguments)


def assert_same_values(stored, current):
    """Enumerations and named tuples equal plain values, so their types are compared too."""
    for name, value in stored.items():
        assert (name, type(value), value) == (name, type(current[name]), current[name])


# Pickles


@pytest.fixture(params=["pickle", "torch"])
def state(request):
    if request.param == "torch":
        return pytest.importorskip("torch").load(FOLDER / "state.pt", weights_only=False)
    return pickle.loads((FOLDER / "state.pickle").read_bytes())


def test_a_pickled_checkpoint_restores(state):
    checkpoint = state["checkpoint"]
    assert type(checkpoint) is Checkpoint
    assert checkpoint == Checkpoint.load(FOLDER / "skipping.ckpt")
    with opened("skipping", checkpoint=checkpoint) as pipe:
        pipe.run()
        assert (pipe.last_iteration.index, pipe.last_iteration.epoch) == (1, 1)


def test_pickled_samples_are_those_that_an_iteration_gives(state):
    with opened("own_operators") as pipe:
        pipe.run()
        record = type(pipe.last_iteration.samples[0])
    assert {type(each) for each in state["samples"]} == {record}
    fields = [(each.index, each.epoch, each.source, each.padding) for each in state["samples"]]
    assert fields == [(0, 0, "range[0]", False), (1, 0, "range[1]", False)]
    # Hashing and printing read every field, so a new field needs a default in the class.
    assert len(set(state["samples"])) == 2 and "index=1" in repr(state["samples"])


def test_pickled_skipped_samples_say_what_was_left_out(state):
    skipped = state["skipped"][0]
    assert skipped == SkippedSample(2, 0, "range[2]", "refuse_two", skipped.reason)
    assert "it is two" in skipped.reason


def test_pickled_hyperparameters_equal_new_ones(state):
    values = state["values"]
    assert_same_values(values, stored_names.public_values())
    assert values["mesh"].shard(4, over="tp") == (1, 3) and values["mesh slice"].ranks == (3, 4, 5)


def test_pickled_errors_keep_their_types_and_fields(state):
    current = stored_names.errors()
    for name, error in state["errors"].items():
        assert (type(error), str(error)) == (type(current[name]), "It failed.")
    error = state["errors"]["OperatorError"]
    assert (error.operator, error.iteration, error.sample, error.source) == (
        "resize",
        3,
        1,
        "a.jpg",
    )


# Users' operators


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_stored_pipeline_gives_the_same_batches_and_resumes(name):
    first, second = OUTPUTS[name]
    with opened(name) as pipe:
        assert [next_outputs(pipe), next_outputs(pipe)] == [first, second]
    with opened(name, checkpoint=FOLDER / f"{name}.ckpt") as pipe:
        assert next_outputs(pipe) == second


def test_stored_nodes_keep_their_names_and_are_preserved():
    with opened("own_operators") as pipe:
        pipe.run()
        trace = pipe.last_iteration.trace
    assert all(key in trace for key in ("numbers", "shaken", "jitter#1", "preserved"))
    assert "unused" not in trace


def test_a_stored_node_names_the_line_that_wrote_it():
    with opened("failing") as pipe, pytest.raises(OperatorError, match=r"stored_names\.py:\d+"):
        pipe.run()


def test_stored_nodes_keep_their_devices(gpu):
    with opened("devices") as pipe:
        outputs = pipe.run()
        assert list(map(type, outputs)) == [TensorListCPU, TensorListGPU] * 2
        assert [batch.as_cpu().as_array().tolist() for batch in outputs] == [[0, 1, 2, 3]] * 4


def test_stored_classes_annotations_and_values_are_todays():
    with opened("values") as pipe:
        pipe.run()
    received = dict(stored_operators.RECEIVED)
    marks = {name: received.pop(name) for name in list(received) if name.startswith("Mark.")}
    assert len(marks) == 7 and all(name == f"Mark.{each.name}" for name, each in marks.items())
    assert {"Varying", "path", "batonpipe.Sample", "batonpipe.types.SampleInfo"} <= received.keys()
    assert_same_values(received, stored_names.public_values() | stored_names.public_names())


# Built-in operators


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("operator_table", "numpy"),
        ("hidden_operators", "numpy"),
        ("video_readers", "av"),
        ("bfloat16", "ml_dtypes"),
    ],
)
def test_stored_built_ins_open_and_accept_their_checkpoint(name, package):
    pytest.importorskip(package)
    stored = Checkpoint.load(FOLDER / f"{name}.ckpt")
    with opened(name) as pipe:
        now = Checkpoint.from_bytes(pipe.checkpoint()).fingerprints
    assert now["operators"] == stored.fingerprints["operators"]
    with opened(name, checkpoint=stored) as pipe:
        assert pipe.is_restored_from_checkpoint


def built_in(name, kind):
    """The operator that these bytes, as a serialized pipeline has them, stand for."""
    return pickle.loads(f"cbatonpipe.serialization\n_built_in\n(V{name}\nV{kind}\ntR.".encode())


def test_every_built_in_keeps_its_name_kind_inputs_arguments_and_defaults():
    """Checkpoints leave out arguments at their defaults, so a new default would go unnoticed."""
    assert len(SCHEMAS) == 177
    for key, then in SCHEMAS.items():
        now = stored_names.schema(built_in(*key.split(", ")))
        assert now["least_inputs"] <= then["least_inputs"], key
        assert now["most_inputs"] >= then["most_inputs"], key
        kept = {name: now["arguments"].pop(name, "<gone>") for name in then["arguments"]}
        assert kept == then["arguments"], key
        assert '"<required>"' not in now["arguments"].values(), key


def test_no_stored_file_holds_an_absolute_path():
    for path in FOLDER.glob("*.*"):
        assert not re.search(rb"/(tmp|home|root|Users|work|usr|var)/", path.read_bytes()), path
