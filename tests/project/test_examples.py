"""The training examples, killed with SIGKILL, end where unbroken runs do."""

import gc
import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from support.pictures import write_photos

torch = pytest.importorskip("torch")
from support.scripts import run_script  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("training"), count=27)


@pytest.fixture(scope="module")
def start():
    """Starts an example in a new process, forked from one that has only imported the frameworks."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["torch._dynamo", "lightning", "numba"])

    def run(script, *arguments, **environment):
        command = [str(each) for each in (EXAMPLES / script, *arguments)]
        process = processes.Process(target=run_script, args=(command, environment), daemon=True)
        process.start()
        return process

    return run


def exit_codes(*processes):
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def two_ranks(start, *arguments):
    """What torchrun does, without the imports that it and each of its ranks take."""
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    world = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port}
    world |= {"TORCHELASTIC_USE_AGENT_STORE": True, "OMP_NUM_THREADS": 1}
    return exit_codes(*[start("train_torchrun.py", *arguments, RANK=n, **world) for n in (0, 1)])


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launcher += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [*launcher, EXAMPLES / "train_torchrun.py", *arguments]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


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
    dataset, tmp_path, start, run_here, monkeypatch
):
    whole, broken, alone = (tmp_path / name for name in ("whole", "broken", "alone"))
    assert two_ranks(start, dataset, whole) == [0, 0]
    assert -9 in two_ranks(start, dataset, broken, "--kill-at=6")
    assert max(take_batches(broken)) == 6
    shutil.copytree(broken, alone)
    torchrun(dataset, broken)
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


def test_torchrun_frees_its_wrapper_before_the_group(dataset, tmp_path, run_here, monkeypatch):
    """In the other order, a rank hangs at its end now and then."""
    wrappers, destroy = [], torch.distributed.destroy_process_group

    def count_and_destroy():
        kinds = [type(each) for each in gc.get_objects()]
        wrappers.append(kinds.count(torch.nn.parallel.DistributedDataParallel))
        destroy()

    monkeypatch.setattr(torch.distributed, "destroy_process_group", count_and_destroy)
    world = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    for name, value in world.items():
        monkeypatch.setenv(name, value)
    run_here("train_torchrun.py", dataset, tmp_path, "--epochs=1")
    assert wrappers == [0]


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_to_the_same_weights(dataset, tmp_path, start, run_here):
    pytest.importorskip("lightning")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    run_here("train_lightning.py", dataset, whole)
    assert exit_codes(start("train_lightning.py", dataset, broken, "--kill-at=7")) == [-9]
    take_batches(broken)
    run_here("train_lightning.py", dataset, broken)
    assert sorted(take_batches(broken)) == list(range(6, 12))
    assert weights(broken) == weights(whole)
