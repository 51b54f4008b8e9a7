"""A rank is always the rank within the slice."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonpipe import Mesh
from support.graphs import take
from support.numbers import numbered

MESH = Mesh(dp=4, tp=2)


def test_a_slice_counts_its_own_ranks_and_shards():
    part = MESH.slice(dp=slice(2, 4))
    assert [part.rank(r) for r in range(4, 8)] == [0, 1, 2, 3]
    assert [part.shard(r, over="dp") for r in range(4, 8)] == [(0, 2), (0, 2), (1, 2), (1, 2)]
    assert (part.shape, len(part), part.coordinates(5)) == (
        {"dp": 2, "tp": 2},
        4,
        {"dp": 0, "tp": 1},
    )
    assert part.shard(5, over=("tp", "dp")) == (2, 4)
    assert pickle.loads(pickle.dumps(part)) == part != Mesh(dp=2, tp=2)
    assert 3 not in part
    with pytest.raises(ValueError, match=r"Rank 3 is no member of Mesh\(dp=2, tp=2\) of root"):
        part.rank(3)


@given(st.data())
def test_repeated_strided_slices_agree_with_numpy(data):
    mesh, grid = Mesh(a=5, b=3, c=4), np.arange(60).reshape(5, 3, 4)
    for axis in data.draw(st.lists(st.integers(0, 2), max_size=4)):
        size = grid.shape[axis]
        where = data.draw(
            st.slices(size).filter(range(size).__getitem__) | st.integers(-size, size - 1)
        )
        mesh = mesh.slice(**{"abc"[axis]: where})
        grid = grid.take(np.atleast_1d(np.arange(size)[where]), axis)
    for number, (place, root) in enumerate(np.ndenumerate(grid)):
        assert (mesh.rank(root), mesh.shard(root, "c")) == (number, (place[2], grid.shape[2]))


@pytest.mark.parametrize(
    "mistake, complaint",
    [
        (lambda: Mesh(), "at least one axis"),
        (lambda: Mesh(dp=0), "at least 1"),
        (lambda: MESH.slice(pp=0), "has the axes"),
        (lambda: MESH.slice(dp=4), "outside"),
        (lambda: MESH.slice(dp=slice(2, 9)), "outside"),
        (lambda: MESH.slice(dp=slice(2, 2)), "empty"),
        (lambda: MESH.shard(0, over=["dp", "dp"]), "has the axes"),
        (lambda: MESH.rank(), "RANK is not set"),
        (lambda: Mesh.from_env(dp=2), "job's 1 processes"),
        (lambda: Mesh.from_device_mesh(SimpleNamespace(mesh_dim_names=None)), "no names"),
    ],
)
def test_mistakes_are_refused(mistake, complaint):
    with pytest.raises(ValueError, match=complaint):
        mistake()


def test_tensor_parallel_peers_under_torchrun_get_identical_batches(monkeypatch):
    def batches(rank):
        monkeypatch.setenv("RANK", str(rank))
        shard = Mesh.from_env(dp=-1, tp=2).shard()
        return take(numbered(40, {"random_shuffle": True, **shard._asdict()}), 3)

    monkeypatch.setenv("WORLD_SIZE", "4")
    assert batches(0) == batches(1) != batches(2) == batches(3)


def test_a_device_mesh_and_its_slices_carry_over():
    dist = pytest.importorskip("torch.distributed")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=5, world_size=8, store=FakeStore())
    try:
        theirs = dist.init_device_mesh("cpu", (4, 2), mesh_dim_names=("dp", "tp"))
        assert Mesh.from_device_mesh(theirs) == MESH == Mesh.from_env(dp=4, tp=-1)
        column = Mesh.from_device_mesh(theirs["dp"])
        assert (column.ranks, column.shard()) == ((1, 3, 5, 7), (theirs["dp"].get_local_rank(), 4))
    finally:
        dist.destroy_process_group()
