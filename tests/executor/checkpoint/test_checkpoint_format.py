"""The stored form: small, checked to the last bit, written atomically, and stable for good."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batonpipe import (
    Checkpoint,
    CheckpointCorruptError,
    CheckpointError,
    CheckpointVersionError,
    OperatorError,
    Pipeline,
)
from batonpipe_executor import checkpoint as module
from batonpipe_executor.checkpoint import state_encoding
from batonpipe_executor.io import envelope
from support.golden import continuation, golden_pipeline, iterate, short_epochs, write_picture
from support.pictures import training

GOLDEN = Path(__file__).parents[2] / "golden"


@pytest.fixture(scope="module")
def stored(photos):
    with training(photos, size=224) as pipe:
        pipe.run()
        return pipe.checkpoint()


def test_the_recipes_checkpoint_is_small_and_readable_alone(stored):
    checkpoint = Checkpoint.from_bytes(stored)
    assert len(stored) < 2048
    assert (checkpoint.iteration, checkpoint.epoch, checkpoint.to_bytes()) == (1, 0, stored)
    assert pickle.loads(pickle.dumps(checkpoint)) == checkpoint


def test_a_delivered_checkpoint_is_frozen(photos):
    checkpoint = next(iter(training(photos))).checkpoint
    with pytest.raises(AttributeError):
        checkpoint.iteration = 5
    with pytest.raises(CheckpointError, match="frozen"):
        module.writable(checkpoint)


def test_every_flipped_bit_and_every_cut_is_noticed(stored):
    for index in range(len(stored)):
        with pytest.raises(CheckpointCorruptError, match="cut short" if index else "empty"):
            Checkpoint.from_bytes(stored[:index])
        for bit in range(8):
            damaged = bytearray(stored)
            damaged[index] ^= 1 << bit
            with pytest.raises(CheckpointCorruptError):
                Checkpoint.from_bytes(damaged)


def test_a_newer_format_asks_for_an_upgrade(stored, monkeypatch):
    checkpoint = Checkpoint.from_bytes(stored)
    with monkeypatch.context() as patch:
        patch.setattr(module, "FORMAT_VERSION", module.FORMAT_VERSION + 1)
        newer = checkpoint.to_bytes()
    with pytest.raises(CheckpointVersionError, match="Upgrade"):
        Checkpoint.from_bytes(newer)


def test_a_failed_save_leaves_the_earlier_file_and_no_litter(stored, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "data.ckpt"
    path.write_bytes(b"earlier")
    with (
        monkeypatch.context() as patch,
        pytest.raises(CheckpointError, match=r"data.ckpt: No space"),
    ):
        patch.setattr(os, "fsync", full_disk)
        Checkpoint.from_bytes(stored).save(path)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"earlier"]
    Checkpoint.from_bytes(stored).save(path)
    assert Checkpoint.load(path).to_bytes() == stored


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CheckpointError, match=r"nowhere\.ckpt"):
        Checkpoint.load(tmp_path / "nowhere.ckpt")


def test_state_of_every_allowed_type_comes_back_as_it_was():
    state = {
        (1, "a"): [None, True, 2**80, -0.0, 0.1, float("inf"), "é", b"\xff"],
        "ordered": OrderedDict(b=1, a=2),
        "dict": {"tuple": (np.float16(1.5), np.arange(6, dtype=">u2").reshape(2, 3))},
    }
    assert repr(
        state_encoding.decode_state(json.loads(json.dumps(state_encoding.encode_state(state))))
    ) == repr(state)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.ckpt")), ids=lambda path: path.stem)
def test_stored_checkpoints_continue_with_the_same_samples_and_random_values(path, tmp_path):
    pipe = golden_pipeline(path.stem.split("-")[1], tmp_path, checkpoint=path)
    assert Checkpoint.load(path).to_bytes() == path.read_bytes()
    assert continuation(pipe) == json.loads(path.with_suffix(".json").read_text())


def test_the_current_format_has_golden_files():
    assert list(GOLDEN.glob(f"v{module.FORMAT_VERSION}-*.ckpt"))


def test_state_that_would_come_back_as_another_type_is_refused():
    with pytest.raises(TypeError, match="Counter"):
        state_encoding.encode_state({"seen": Counter()})


def test_torch_tensors_in_a_state_come_back():
    torch = pytest.importorskip("torch")
    state = torch.Generator().manual_seed(3).get_state()
    assert torch.equal(
        state_encoding.decode_state(json.loads(json.dumps(state_encoding.encode_state(state)))),
        state,
    )


def test_size_and_nesting_have_limits(stored, tmp_path, monkeypatch):
    nested = []
    for _ in range(state_encoding.MAX_DEPTH):
        nested = [nested]
    assert state_encoding.decode_state(state_encoding.encode_state(nested)) == nested
    with pytest.raises(ValueError, match="nested 64 levels"):
        state_encoding.encode_state([nested])
    body = json.loads(stored.split(b"\n")[1]) | {"states": {"deep": [nested]}}
    for text in (json.dumps(body), "[" * 100_000):
        with pytest.raises(CheckpointCorruptError, match="malformed"):
            Checkpoint.from_bytes(envelope.seal("checkpoint", 1, text.encode()))
    with open(tmp_path / "model.pt", "wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(CheckpointCorruptError, match=r"model.pt has 68,719,476,736 bytes"):
        Checkpoint.load(tmp_path / "model.pt")
    checkpoint = Checkpoint.from_bytes(stored)
    monkeypatch.setattr(module, "MAX_BYTES", 100)
    with pytest.raises(CheckpointError, match="the limit is 100"):
        checkpoint.save(tmp_path / "unreadable")


JUNK = st.sampled_from(
    [None, -1, 0, 7, 2**70, 1.5, "", "x", [], [1], {}, {"array": ["O", [1], ""]}]
)


@given(st.data(), st.sampled_from(["sources", "sampling"]), st.sampled_from(["v1", "v2"]))
@settings(max_examples=300)
def test_any_wrong_field_under_a_sound_checksum_is_a_checkpoint_error_or_runs(data, kind, version):
    body = place = json.loads((GOLDEN / f"{version}-{kind}.ckpt").read_bytes().split(b"\n")[1])
    while True:
        key = data.draw(
            st.sampled_from(sorted(place) if isinstance(place, dict) else range(len(place)))
        )
        if not (
            isinstance(place[key], dict | list) and place[key] and data.draw(st.integers(0, 4))
        ):
            break
        place = place[key]
    place[key] = data.draw(JUNK)
    pipe = golden_pipeline(kind, None)
    before = pipe.checkpoint()
    try:
        pipe.restore(envelope.seal("checkpoint", 1, json.dumps(body).encode()))
    except CheckpointError:
        assert pipe.checkpoint() == before
    else:
        with contextlib.suppress(OperatorError):  # The user's state may be junk to the user.
            assert len(pipe.run()[0]) > 0


def test_a_kill_during_save_leaves_a_whole_checkpoint(stored, tmp_path):
    path = tmp_path / "data.ckpt"
    path.write_bytes(stored)
    script = (
        "import os, sys; from batonpipe import Checkpoint;"
        "os.fsync = lambda file: (os.ftruncate(file, 9), os.kill(os.getpid(), 9));"
        "Checkpoint.load(sys.argv[1]).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert path.read_bytes() == stored


def test_a_stored_pipeline_of_python_sources_runs():
    pipe = Pipeline.deserialize(filename=GOLDEN / "v1-python.pipeline")
    assert continuation(pipe) == json.loads((GOLDEN / "v1-python.json").read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_pipeline_and_iterator_state_continue(tmp_path, monkeypatch, version):
    iterators = pytest.importorskip("batonpipe.plugin.pytorch")
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path)
    pipe = Pipeline.deserialize(filename=GOLDEN / "v1-graph.pipeline")
    stored = json.loads((GOLDEN / f"v{version}-iterator.json").read_text())
    assert iterate(iterators, pipe, stored["state"])[1] == stored["epochs"]


def test_a_save_clears_away_old_temporary_files_of_its_own_and_no_others(stored, tmp_path):
    litter = {".now.ckpt.0123abcd.tmp": b"", ".step-9.ckpt.0123abcd.tmp": stored}
    others = {".notes.0123abcd.tmp": b"someone else's", ".now.ckpt.tmp": stored}
    for name, data in (litter | others).items():
        (tmp_path / name).write_bytes(data)
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / ".now.ckpt.89abcdef.tmp").write_bytes(b"another rank is saving")
    Checkpoint.from_bytes(stored).save(tmp_path / "now.ckpt")
    assert set(os.listdir(tmp_path)) == {"now.ckpt", ".now.ckpt.89abcdef.tmp", *others}


def test_a_version_1_checkpoint_finishes_its_short_weighted_epoch_as_it_would_have():
    stored = json.loads((GOLDEN / "weights" / "v1.json").read_text())
    pipe = short_epochs(checkpoint=GOLDEN / "weights" / "v1.ckpt")
    pipe.run()
    pipe = short_epochs(checkpoint=pipe.checkpoint())
    rest, later = ([x for it in pipe for x in it.outputs[0].as_array().tolist()] for _ in "12")
    assert rest == stored[20:]
    assert (len({x % 10 for x in rest}), len({x % 10 for x in later})) == (2, 10)
