"""The stored form: small, checked to the last bit, written atomically, and stable for good."""

import json
import os
import pickle
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest

from batonpipe import Checkpoint, CheckpointCorruptError, CheckpointError, CheckpointVersionError
from batonpipe_executor import checkpoint as module
from batonpipe_executor import plain
from support.golden import continuation, golden_pipeline
from support.pictures import training

GOLDEN = Path(__file__).parents[1] / "golden"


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
    assert repr(plain.decode(json.loads(json.dumps(plain.encode(state))))) == repr(state)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.ckpt")), ids=lambda path: path.stem)
def test_stored_checkpoints_continue_with_the_same_samples_and_random_values(path, tmp_path):
    pipe = golden_pipeline(path.stem.split("-")[1], tmp_path, checkpoint=path)
    assert continuation(pipe) == json.loads(path.with_suffix(".json").read_text())


def test_the_current_format_has_golden_files():
    assert list(GOLDEN.glob(f"v{module.FORMAT_VERSION}-*.ckpt"))


def test_state_that_would_come_back_as_another_type_is_refused():
    with pytest.raises(TypeError, match="Counter"):
        plain.encode({"seen": Counter()})
