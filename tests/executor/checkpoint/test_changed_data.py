"""A restore notices data that has changed under the same names, and tolerates repairs and moves."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from batonpipe import CheckpointMismatchError, Pipeline, fn
from batonpipe.testing import assert_survives_resharding
from support.graphs import ours, take
from support.numbers import numbered

needs = pytest.importorskip
NAMES = [f"{number:02}.jpg" for number in range(40)]


@dataclass(slots=True)
class Row:
    path: str
    label: int


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return index


HOLDERS = {
    "names": lambda names: Holder(paths=names),
    "array": lambda names: Holder(paths=np.array(names)),
    "pairs": lambda names: Holder(rows=[(name, 0) for name in names]),
    "dicts": lambda names: Holder(rows=[{"label": 0, "file": name} for name in names]),
    "records": lambda names: Holder(rows=[Row(name, 0) for name in names]),
    "ids": lambda names: Holder(ids=[int(name[-6:-4]) for name in names]),
    "nested": lambda names: Holder(index=SimpleNamespace(splits={"train": names})),
    "wrapped": lambda names: Holder(parts=[Holder(paths=names), Holder()]),
    "bytes": lambda names: Holder(paths=np.array(names).astype("S")),
    "matrix": lambda names: Holder(rows=np.array([(name, "cat") for name in names])),
    "fields": lambda names: Holder(rows=np.array([(0, name) for name in names], "i4, U30")),
    "frame": lambda names: Holder(table=needs("pandas").DataFrame({"y": 0, "path": names})),
    "index": lambda names: Holder(table=needs("pandas").DataFrame({"y": 0}, index=names)),
    "arrow": lambda names: Holder(table=needs("pyarrow").table({"path": names})),
    "id pairs": lambda names: Holder(rows=[(int(name[-6:-4]), 0) for name in names]),
    "by index": lambda names: Holder(paths=dict(enumerate(names))),
    "clips": lambda names: Holder(rows=[([name, name], 0) for name in names]),
    "long": lambda names: Holder(frames=np.repeat(names, 4000)),
    "fewer than items": lambda names: Holder(videos=names[15:25]),
}


def reading(dataset, **settings):
    return ours(lambda _: fn.readers.dataset(dataset, random_shuffle=True), **settings)


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_datasets_own_list_may_move_but_not_change_its_order(kind):
    make = HOLDERS[kind]
    pipe = reading(make([f"/here/{name}" for name in NAMES]))
    pipe.run()
    moved = reading(make([f"/there/too/{name}" for name in NAMES]), checkpoint=pipe.checkpoint())
    assert take(moved, 2) == take(pipe, 2)
    with pytest.raises(CheckpointMismatchError, match=r"entries in its dataset's .* another order"):
        reading(make([f"/here/{name}" for name in NAMES[::-1]])).restore(pipe.checkpoint())


def test_a_datasets_logs_and_counters_are_no_part_of_it():
    used = Holder(log=NAMES[:3], reads=[1, 2] * 20, seen=[4, 2], cache=[None] * 40)
    checkpoint = reading(used).checkpoint()
    fresh = Holder(log=NAMES[5:9], reads=[2, 1] * 20, seen=[5, 6], cache=["x"] * 39 + [None])
    assert reading(fresh).restore(checkpoint) == []


def test_extensions_may_come_in_any_order():
    checkpoint = reading(Holder(extensions=[".jpg", ".png"])).checkpoint()
    assert reading(Holder(extensions=[".png", ".jpg"])).restore(checkpoint) == []


def test_a_huge_array_is_not_read_whole():
    tokens = np.broadcast_to(np.uint16(7), 10**12)
    assert reading(Holder(tokens=tokens)).restore(reading(Holder()).checkpoint()) == []


READERS = {
    "file": lambda root: fn.readers.file(file_root=root, file_filters="*.npy")[0],
    "numpy": lambda root: fn.readers.numpy(file_root=root),
    "mix": lambda root: fn.readers.mix(fn.readers.numpy(file_root=root)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("count, changed", [(8, 3), (8, 8), (2, 1), (2, 2), (90, 9), (90, 80)])
def test_a_few_files_may_be_repaired_but_not_most_replaced(tmp_path, reader, count, changed):
    def write(numbers, length):
        for number in numbers:
            np.save(tmp_path / f"{number:02}.npy", np.zeros(length))

    write(range(count), 2)
    checkpoint = ours(lambda _: READERS[reader](tmp_path)).checkpoint()
    write(range(changed), 5)
    pipe = ours(lambda _: READERS[reader](tmp_path))
    if changed > count / 2:
        with pytest.raises(CheckpointMismatchError, match="were replaced"):
            pipe.restore(checkpoint)
    else:
        assert pipe.restore(checkpoint) == []


@pytest.mark.parametrize(
    "before, after, is_same",
    [
        ("get?id={}", "get?id=9{}", False),
        ("{}.jpg?version=1", "{}.jpg?version=2", False),
        ("get?sample_token={}", "get?sample_token=9{}", False),
        ("get?key={}.jpg", "get?key={}.png", False),
        ("get?id={}&ts=1&token=a{}", "get?id=9{}&ts=1&token=a{}", False),
        ("get?id={}&ts=1&token=a{}", "get?id={}&ts=2&token=b{}", True),
        ("{}.jpg?se=1&sig=a{}", "{}.jpg?se=2&sig=b{}", True),
        ("{}.jpg?versionId=1&X-Amz-Signature=a", "{}.jpg?versionId=2&X-Amz-Signature=a", False),
        ("{}.jpg?X-Amz-Date=1&X-Amz-Signature=a", "{}.jpg", True),
    ],
)
def test_a_query_counts_unless_it_only_grants_access(before, after, is_same):
    pytest.importorskip("fsspec")

    def make(pattern):
        files = [f"memory://host/{pattern.format(n, n)}" for n in range(4)]
        return ours(lambda _: fn.readers.file(files=files))

    if is_same:
        assert make(after).restore(make(before).checkpoint()) == []
    else:
        with pytest.raises(CheckpointMismatchError, match="queries in its URLs"):
            make(after).restore(make(before).checkpoint())


def with_noise(shard_id, num_shards, **settings):
    def graph(_):
        shard = {"shard_id": shard_id, "num_shards": num_shards}
        speech = fn.readers.dataset(range(120), random_shuffle=True, **shard)
        return speech, fn.readers.dataset(range(50), random_shuffle=True, name="Noise")

    return ours(graph, **settings)


@pytest.mark.parametrize("shards", [(4, 3), (4, 1), (1, 2)])
def test_an_unsharded_second_reader_cannot_follow_another_world_size(shards):
    with pytest.raises(AssertionError, match=r'"Noise" .* keeps its number of shards') as caught:
        assert_survives_resharding(with_noise, shards, steps=1)
    assert isinstance(caught.value, CheckpointMismatchError)


def test_an_unsharded_second_reader_keeps_its_ranks_own_order():
    zero, one = with_noise(0, 2, seed=10), with_noise(1, 2, seed=11)
    zero.run(), one.run()
    assert take(with_noise(1, 2, seed=11, checkpoint=zero.checkpoint()), 3) == take(one, 3)


class Fed(Pipeline):
    count = 0

    def define_graph(self):
        self.fed = fn.external_source()
        return self.fed

    def iter_setup(self):
        self.feed_input(self.fed, np.int32([self.count]))
        self.count += 1


def test_iter_setup_is_refused_unless_it_has_taken_its_own_place():
    pipe = Fed(batch_size=1, num_threads=0)
    start, _ = pipe.checkpoint(), take(pipe, 2)
    for target, checkpoint in ((pipe, start), (Fed(batch_size=1), pipe.checkpoint())):
        with pytest.raises(CheckpointMismatchError, match=r"iter_setup.*source of external_source"):
            target.restore(checkpoint)
    assert pipe.restore(pipe.checkpoint()) == Fed(batch_size=1).restore(start) == []
    placed = Fed(batch_size=1)
    placed.count = 2
    with pytest.warns(UserWarning, match="up to iter_setup"):
        placed.restore(pipe.checkpoint(), strict=False)
    assert take(placed, 2) == take(pipe, 2)


@pytest.fixture
def on_rank(monkeypatch):
    """Builds a pipeline whose shuffled reader has no shards, on one of two ranks."""

    def build(rank, **settings):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        pipe = numbered(40, {"random_shuffle": True}, **settings)
        pipe.build()
        return pipe

    return build


@pytest.mark.parametrize("seeds", [(1, 1), (1, 2)])
def test_ranks_without_shards_share_a_checkpoint_under_the_seeds_that_they_had(on_rank, seeds):
    ranks = [on_rank(rank, seed=seed) for rank, seed in enumerate(seeds)]
    for pipe in ranks:
        pipe.run()
    checkpoint = ranks[0].checkpoint()
    for rank, seed in enumerate(seeds):
        assert take(on_rank(rank, seed=seed, checkpoint=checkpoint), 3) == take(ranks[rank], 3)


@pytest.mark.parametrize(
    "rank, seed, message",
    [(0, 2, "seed of .* has changed"), (1, None, "neither shards nor a seed")],
)
def test_ranks_without_shards_refuse_seeds_that_would_part_them(on_rank, rank, seed, message):
    first = on_rank(0, seed=1)
    first.run()
    with pytest.raises(CheckpointMismatchError, match=message):
        on_rank(rank, seed=seed).restore(first.checkpoint())


def test_an_unseeded_rank_without_shards_restores_its_own_checkpoint(on_rank):
    for rank in (0, 1):
        pipe = on_rank(rank, seed=None)
        pipe.run()
        assert take(on_rank(rank, seed=None, checkpoint=pipe.checkpoint()), 3) == take(pipe, 3)
