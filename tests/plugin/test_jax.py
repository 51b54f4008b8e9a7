"""The JAX iterator lays batches out over devices, here four on the CPU."""

import numpy as np
import pytest

from batonpipe import fn
from support.numbers import numbered, sourced

jax = pytest.importorskip("jax")
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
from batonpipe.plugin.jax import DALIGenericIterator, LastBatchPolicy, data_iterator  # noqa: E402


def graph(shard_id=0, num_shards=1):
    shard = {"shard_id": shard_id, "num_shards": num_shards}
    return fn.readers.dataset(range(16), random_shuffle=True, shuffle_seed=1, name="R", **shard)


def make(checkpoints=None, **layout):
    create = data_iterator(output_map=["x"], reader_name="R", **layout)(graph)
    return create(batch_size=4, num_threads=0, checkpoints=checkpoints)


def sharding(*spec):
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("tp", "dp"))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))


def batches(iterator):
    return [sorted(np.ravel(batch["x"]).tolist()) for batch in iterator]


@pytest.mark.parametrize("spec", [("dp",), (("tp", "dp"),), ()])
def test_a_sharding_gives_global_arrays_with_the_same_batches(spec):
    iterator = make(sharding=sharding(*spec))
    first = next(iterator)["x"]
    assert (first.shape, first.sharding) == ((4,), sharding(*spec))
    for shard in first.addressable_shards:
        assert np.array_equal(shard.data, np.asarray(first)[shard.index])
    alone = make()
    alone.load_state_dict(iterator.state_dict())
    assert batches(alone) == batches(iterator) == batches(make())[1:]


def test_devices_give_what_pmap_takes_and_checkpoints_restore():
    iterator = make(devices=jax.devices()[2:])
    first = next(iterator)["x"]
    assert (first.shape, first.devices()) == ((2, 2), set(jax.devices()[2:]))
    doubled = jax.pmap(lambda x: 2 * x, devices=jax.devices()[2:])(first)
    assert np.array_equal(doubled, 2 * np.asarray(first))
    assert batches(make(iterator.checkpoints(), devices=jax.devices())) == batches(iterator)


def test_one_pipeline_may_end_with_a_short_batch():
    policy = {"reader_name": "Reader", "last_batch_policy": LastBatchPolicy.PARTIAL}
    assert batches(DALIGenericIterator(numbered(5), ["x", "y"], **policy)) == [[0, 1, 2, 3], [4]]
    with pytest.raises(ValueError, match="must be equal"):
        DALIGenericIterator([numbered(5), numbered(5)], ["x", "y"], **policy)


def test_what_jax_would_get_wrong_is_refused():
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        next(DALIGenericIterator(sourced([np.array([2**40])]), ["x", "y"]))
    with pytest.raises(ValueError, match="first axis only"):
        make(sharding=sharding("dp", "tp"))
