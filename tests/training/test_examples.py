"""The training examples, killed with SIGKILL, end where unbroken runs do."""

import json
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from support.pictures import write_photos

torch = pytest.importorskip("torch")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("training"), count=27)


def start(launcher, script, *arguments):
    command = [sys.executable, *launcher, EXAMPLES / script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def torchrun(ranks, *arguments):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return start([*launcher, f"--nproc-per-node={ranks}"], "train_torchrun.py", *arguments)


@pytest.fixture
def run_here(monkeypatch):
    """Runs an example in this process, which has already paid for its imports."""

    def run(script, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")

    return run


def weights(run):
    return {name: value.numpy().tobytes() for name, value in torch.load(run / "final.pt").items()}


def take_batches(run):
    """The global batches that the logs hold, which are then removed."""
    steps = defaultdict(list)
    for log in run.glob("steps-*.jsonl"):
        for line in map(json.loads, log.read_text().splitlines()):
            steps[line["step"]] += line["samples"]
        log.unlink()
    return {step: sorted(samples) for step, samples in steps.items()}


def test_torchrun_resumes_to_the_same_weights_and_on_one_rank_to_the_same_batches(
    dataset, tmp_path, run_here, monkeypatch
):
    whole, broken, alone = (tmp_path / name for name in ("whole", "broken", "alone"))
    torchrun(2, dataset, whole).check_returncode()
    assert "SIGKILL" in torchrun(2, dataset, broken, "--kill-at=6").stderr
    assert max(take_batches(broken)) == 6
    shutil.copytree(broken, alone)
    torchrun(2, dataset, broken).check_returncode()
    for name, value in {
        "RANK": 0,
        "WORLD_SIZE": 1,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    run_here("train_torchrun.py", dataset, alone)
    assert weights(broken) == weights(whole)
    rest = {step: samples for step, samples in take_batches(whole).items() if step > 4}
    assert sorted(rest) == list(range(5, 12))
    assert take_batches(broken) == take_batches(alone) == rest


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_to_the_same_weights(dataset, tmp_path, run_here):
    pytest.importorskip("lightning")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    run_here("train_lightning.py", dataset, whole)
    assert start([], "train_lightning.py", dataset, broken, "--kill-at=7").returncode == -9
    take_batches(broken)
    run_here("train_lightning.py", dataset, broken)
    assert sorted(take_batches(broken)) == list(range(6, 12))
    assert weights(broken) == weights(whole)
