"""The speech example resumes exactly, and its padded batches reach torch with their lengths."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import batonpipe
from support.sounds import encode, noise

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples/speech.py")
LENGTHS = [16000, 4000, 9000, 12345]


@pytest.fixture
def speech(tmp_path):
    (folder := tmp_path / "speech").mkdir()
    for length, kind in zip(LENGTHS, ["wav", "flac", "ogg", "mp3"], strict=True):
        (folder / f"{length}.{kind}").write_bytes(encode(noise(length) / 2, kind.upper()))
    return folder


def test_the_example_resumes(speech, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["speech", str(speech), "--batch-size=3"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "Resumed exactly" in capsys.readouterr().out


def test_the_recipe_delivers_masked_and_padded_features_to_torch(speech):
    torch = pytest.importorskip("torch")
    from batonpipe.plugin.pytorch import DALIGenericIterator

    graph = runpy.run_path(EXAMPLE)["graph"]
    pipe = batonpipe.pipeline_def(batch_size=4, seed=1)(lambda: graph(batonpipe, speech))()
    with pipe:
        ((batch,),) = DALIGenericIterator(pipe, ["x", "frames", "labels"], reader_name="Reader")
    assert (batch["x"].shape, batch["frames"].dtype) == ((4, 80, 112), torch.int32)
    assert sorted(batch["frames"].tolist()) == sorted(n // 160 + 1 for n in LENGTHS)
    for features, frames in zip(batch["x"], batch["frames"], strict=True):
        assert not features[:, frames:].any()
        assert 26 <= features.any(1).sum() < 80
        assert 0.8 * frames <= features.any(0).sum() <= frames


def test_the_manuals_loader_gives_lengths(speech, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(speech.parent)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/speech.md").read_text(), re.S)[1], names)
    assert names["features"].shape[2] == names["lengths"].max() == 101
