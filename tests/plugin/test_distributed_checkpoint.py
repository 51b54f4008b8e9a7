"""An iterator's state among the shards of `torch.distributed.checkpoint`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from batonpipe import Pipeline
from support.golden import write_picture

dcp = pytest.importorskip("torch.distributed.checkpoint")
from batonpipe.plugin.pytorch import ClassificationIterator, LastBatchPolicy  # noqa: E402

GOLDEN = Path(__file__).parents[1] / "golden"
JOB = """
import sys, torch, torch.distributed.checkpoint as dcp
from batonpipe.plugin.pytorch import GenericIterator
from support.numbers import numbered

def loader(rank):
    pipe = numbered(50, {"random_shuffle": True, "shard_id": rank, "num_shards": 4})
    return GenericIterator(pipe, ["x", "noise"], reader_name="Reader")

def main(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=4, rank=rank)
    saved, restored = loader(rank), loader(rank)
    next(saved)
    dcp.save({"data": saved}, checkpoint_id=folder + "/step")
    dcp.load({"data": restored}, checkpoint_id=folder + "/step")
    assert repr(list(restored)) == repr(list(saved))
    torch.distributed.destroy_process_group()

torch.multiprocessing.start_processes(main, (sys.argv[1],), 4, start_method="fork")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and names the loopback device")
def test_four_ranks_save_and_load_their_loaders(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", JOB, tmp_path]
    done = subprocess.run(command, cwd=GOLDEN.parent, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr[-1000:]


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint_of_a_version_1_state_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path)
    stored = json.loads((GOLDEN / "v1-iterator.json").read_text())
    dcp.save({"data": stored["state"]}, checkpoint_id="step")
    pipe = Pipeline.deserialize(filename=GOLDEN / "v1-graph.pipeline")
    loader = ClassificationIterator(
        pipe, reader_name="R", last_batch_policy=LastBatchPolicy.PARTIAL
    )
    dcp.load({"data": loader}, checkpoint_id="step")
    assert [[b[0]["label"].tolist() for b in loader] for _ in "12"] == stored["epochs"]
