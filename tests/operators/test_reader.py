"""`readers.file`: what it lists, and in which order shards and epochs see it."""

import logging
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonpipe import OperatorError
from support.graphs import dalis, ours


def reading(make=ours, batch_size=3, seed=1, **arguments):
    def graph(lib):
        return tuple(lib.fn.readers.file(name="Reader", **arguments))

    return make(graph, batch_size=batch_size, seed=seed)


def stream(pipe, steps):
    return [
        (np.array(content).tobytes(), np.array(label).tolist())
        for _ in range(steps)
        for content, label in zip(*pipe.run(), strict=True)
    ]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())
    return root


def listing(**arguments):
    pipe = reading(batch_size=1, **arguments)
    return [(data.decode(), label[0]) for data, label in stream(pipe, pipe.epoch_size("Reader"))]


@pytest.mark.parametrize("batch_size", [1, 3, 12])
@pytest.mark.parametrize("shard_id, num_shards", [(0, 1), (1, 2), (0, 3), (2, 3), (3, 4)])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("stick", [False, True])
def test_order_and_metadata_are_dalis(photos, batch_size, shard_id, num_shards, pad, stick):
    arguments = {"file_root": str(photos), "shard_id": shard_id, "num_shards": num_shards}
    arguments |= {"pad_last_batch": pad, "stick_to_shard": stick}
    found, expected = (reading(make, batch_size, **arguments) for make in (ours, dalis))
    assert stream(found, 17) == stream(expected, 17)
    assert found.reader_meta() == expected.reader_meta()
    assert found.epoch_size() == expected.epoch_size()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"file_filters": "*.png"},
        {"file_filters": ["*.JPG"], "case_sensitive_filter": True},
        {"dir_filters": ["[ad]*"]},
        {"file_filters": ["[^1]*.jpg"]},
        {"files": ["d/4.jpg", "a/1.jpg"]},
        {"files": ["d/4.jpg", "a/1.jpg"], "labels": [-4, 9]},
        {"file_list": "list.txt"},
    ],
    ids=str,
)
def test_files_and_labels_are_dalis(tmp_path, monkeypatch, arguments):
    touch(tmp_path, "a/1.jpg", "a/Z.JPG", "a/b c.jpg", "a/sub/2.jpg", "B/3.png", "c/x.txt")
    touch(tmp_path, "d/4.jpg", "top.jpg")
    (tmp_path / "list.txt").write_text("a/b c.jpg 7\nB/3.png 2\n")
    monkeypatch.chdir(tmp_path)
    found, expected = (reading(make, file_root=".", **arguments) for make in (ours, dalis))
    assert stream(found, 4) == stream(expected, 4)
    assert found.run()[0][0].source_info() == expected.run()[0][0].source_info()


def test_hidden_names_are_no_samples_and_take_no_label(tmp_path):
    touch(tmp_path, ".ipynb_checkpoints/1.jpg", "a/._1.jpg", "a/1.jpg", "b/2.jpg")
    assert listing(file_root=tmp_path) == [("a/1.jpg", 0), ("b/2.jpg", 1)]


def test_a_flat_folder_is_one_class_and_what_is_passed_over_is_told(tmp_path, caplog):
    touch(tmp_path, "b.jpg", "a.PNG", "notes.txt")
    with caplog.at_level(logging.WARNING, "batonpipe"):
        assert listing(file_root=tmp_path) == [("a.PNG", 0), ("b.jpg", 0)]
    assert "passes over 1 " in caplog.text


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("a/é 1.jpg 3\nb/2.jpg -1\n", "utf-8"),
        ("a/é 1.jpg\t3\r\n\r\n  b/2.jpg   -1  ", "utf-8-sig"),
        ("a\\é 1.jpg 3\r\nb\\2.jpg -1\r\n", "utf-16"),
        ('path,label\n"a/é 1.jpg",3\n"b/2.jpg","-1"\n,\n', "utf-8"),
        ("# made by hand\na/é 1.jpg;3.0\nb/2.jpg; -1\n", "utf-8"),
    ],
)
def test_lists_as_people_save_them_read_alike(tmp_path, text, encoding):
    touch(tmp_path, "a/é 1.jpg", "b/2.jpg")
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert listing(file_list=tmp_path / "list.txt") == [("a/é 1.jpg", 3), ("b/2.jpg", -1)]


@pytest.mark.parametrize(
    "data, complaint",
    [
        (b"a.jpg 1\nb.jpg\n", "line 2.*no integer label"),
        (b"a.jpg cat\nb.jpg 1\n", "line 1.*no integer label"),
        (b"a.jpg 1\nb.jpg 0.5\n", "line 2.*no integer label"),
        (b"a.jpg;1.000\n", "line 1.*no integer label"),
        (b'a.jpg,"1,000"\n', "line 1.*several numbers"),
        (b"a.jpg 3 5\n", "line 1.*several numbers"),
        (b"a.jpg 4294967296\n", "line 1.*does not fit"),
        (b"a.jpg 1\n\xe9.jpg 2\n", "line 2.*UTF-8"),
        (b"\n", "lists no files"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(tmp_path, data, complaint):
    (tmp_path / "list.txt").write_bytes(data)
    with pytest.raises(OperatorError, match=f"readers.file.*list.txt.*{complaint}"):
        reading(file_list=tmp_path / "list.txt").build()


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ({}, "nothing to read"),
        ({"file_root": "no/such/folder"}, "not a folder"),
        ({"files": []}, "empty"),
        ({"files": ["a"], "labels": [1, 2]}, "one per file"),
        ({"files": ["a"], "labels": [2**31]}, "int32"),
        ({"files": ["a"], "shard_id": 2, "num_shards": 2}, "no shard"),
        ({"files": ["a"], "num_shards": 2}, "cannot fill"),
        ({"files": ["a"], "shuffle_after_epoch": True, "random_shuffle": True}, "excludes"),
    ],
)
def test_senseless_arguments_are_refused(arguments, complaint):
    with pytest.raises(OperatorError, match=complaint):
        reading(**arguments).build()


def test_reading_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "set/a/1.jpg", "other/x"))
    pipe = reading(batch_size=1, file_root="set")
    pipe.build()
    monkeypatch.chdir("other")
    assert stream(pipe, 1) == [(b"set/a/1.jpg", [0])]


@given(
    size=st.integers(1, 40),
    batch_size=st.integers(1, 7),
    shards=st.integers(1, 5),
    pad=st.booleans(),
    mode=st.sampled_from(["random_shuffle", "shuffle_after_epoch"]),
)
def test_shards_with_a_seed_each_see_every_sample_once_per_epoch(
    size, batch_size, shards, pad, mode
):
    arguments = {
        "files": [__file__] * size,
        "num_shards": shards,
        "pad_last_batch": pad,
        mode: True,
    }
    seen, steps = Counter(), set()
    for rank in range(shards):
        pipe = reading(batch_size=batch_size, seed=12 + rank, shard_id=rank, **arguments)
        iterations = [*pipe, *pipe]
        steps.add(len(iterations))
        samples = [sample for iteration in iterations for sample in iteration.samples]
        assert [s.index for s in samples] == [
            label for it in iterations for label in it.outputs[1].as_array().ravel()
        ]
        seen.update((s.epoch, s.index) for s in samples if s.epoch < 2 and not s.padding)
    assert seen == Counter((epoch, index) for epoch in range(2) for index in range(size))
    assert len(steps) == 1


def order(size=50, epoch=0, **arguments):
    pipe = reading(batch_size=size, files=[__file__] * size, random_shuffle=True, **arguments)
    pipe.seek(epoch)
    return pipe.run()[1].as_array().ravel().tolist()


def test_the_order_follows_seed_and_epoch_unless_shuffle_seed_is_given():
    assert len({tuple(order(seed=seed, epoch=epoch)) for seed in (1, 2) for epoch in (0, 1)}) == 4
    assert order(seed=1, shuffle_seed=5) == order(seed=2, shuffle_after_epoch_seed=5) != order()


def test_a_shard_that_sticks_shuffles_its_own_files():
    files = [__file__] * 40
    pipe = reading(
        ours, 20, files=files, random_shuffle=True, stick_to_shard=True, num_shards=2, shard_id=1
    )
    first, second = ([label[0] for _, label in stream(pipe, 1)] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(20, 40))
    assert first != second


def test_readers_of_images_and_masks_stay_in_lockstep(photos, tmp_path):
    masks = shutil.copytree(photos, tmp_path / "masks")

    def graph(lib):
        roots = (photos, masks)
        return [lib.fn.readers.file(file_root=root, random_shuffle=True)[0] for root in roots]

    pipe = ours(graph)
    for _ in range(6):
        for image, mask in zip(*pipe.run(), strict=True):
            assert image.source_info() == mask.source_info() != ""
