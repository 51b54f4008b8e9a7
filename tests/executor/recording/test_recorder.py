"""The flight recorder, its file, and replays."""

import gc
import itertools
import threading
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest

from batonpipe import (
    Batch,
    CheckpointError,
    CheckpointMismatchError,
    Context,
    OperatorError,
    Recording,
    RecordingError,
    Sample,
    fn,
    per_sample,
    pipeline_def,
    stateful,
    types,
)
from batonpipe_executor.io import envelope
from batonpipe_executor.recording import body_of
from support.graphs import arrays, content, ours, take

GOLDEN = Path(__file__).parents[2] / "golden" / "recordings" / "v1.recording"


@stateful
class Total:
    def __init__(self, *, ballast: int = 0):
        self.sum, self.ballast = 0, bytes(ballast)

    def __call__(self, values: Batch) -> Batch:
        self.sum += int(values.dense.sum())
        return Batch(values.dense + self.sum)

    def state_dict(self):
        return {"sum": self.sum, "ballast": self.ballast}

    def load_state_dict(self, state):
        self.sum = state["sum"]


@pipeline_def(batch_size=4, seed=2, num_threads=2, enable_conditionals=True)
def recipe(root, device="cpu", **reader):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader", **reader)
    images = fn.random_resized_crop(fn.decoders.image(jpegs, device=device), size=(12, 12))
    if fn.random.coin_flip(dtype=types.BOOL):
        images = fn.flip(images)
    return fn.crop_mirror_normalize(images, mean=[100.0]), Total(labels)


@pipeline_def(batch_size=3, seed=4, num_threads=0, record_digests=True)
def plain(ballast=0):
    numbers = fn.readers.dataset(list(range(11)), random_shuffle=True, name="Reader")
    return Total(numbers, ballast=ballast), fn.random.uniform(shape=[2])


def test_it_keeps_the_last_iterations_and_none_of_their_buffers(photos, tmp_path):
    with recipe(photos, record_iterations=3) as pipe:
        first = weakref.ref(pipe.run()[1]._output.buffer.flat)
        pipe.run()
        gc.collect()
        assert first() is None
        iterations = [*pipe, *pipe]
    recording = Recording.load(pipe.dump_recording(tmp_path / "a.recording"))
    assert recording.iterations == [2, 3, 4] == [each.index for each in iterations]
    assert recording.sources(3) == [sample.source for sample in iterations[1].samples]
    assert recording.checkpoint(4) == iterations[1].checkpoint
    with pytest.raises(RecordingError, match="iterations 2 to 4, and not iteration 1"):
        recording.checkpoint(1)


def test_large_states_shorten_it(monkeypatch, tmp_path):
    monkeypatch.setattr("batonpipe_executor.recording.recorder._STATE_BYTES", 60_000)
    take(pipe := plain(10_000), 9)
    assert Recording.load(pipe.dump_recording(tmp_path)).iterations == [5, 6, 7, 8]


def test_an_error_and_a_timeout_write_it(photos, tmp_path):
    names = ["class0/0000.jpg"] * 11 + ["gone.jpg"]
    with recipe(photos, files=names, recording_dir=tmp_path / "new") as pipe:
        with pytest.raises(OperatorError) as raised:
            list(pipe)
        (path,) = (tmp_path / "new").iterdir()
        assert str(path) in raised.value.__notes__[0]
        assert Recording.load(path).failure == str(raised.value)
        with pytest.raises(OperatorError, match=r"gone\.jpg"):
            pipe.replay(path)

    released = threading.Event()

    @pipeline_def(batch_size=1, timeout=0.05, recording_dir=tmp_path / "hung")
    def hangs():
        return fn.python_function(function=lambda: np.array(released.wait()))

    with hangs() as pipe:
        with pytest.raises(OperatorError, match="timeout"):
            pipe.run()
        released.set()
    assert "still working" in Recording.load(*(tmp_path / "hung").iterdir()).failure


def test_a_folder_that_cannot_be_written_does_not_hide_the_error(photos, caplog):
    with pytest.raises(OperatorError, match="gone"):
        recipe(photos, files=["gone"], recording_dir=photos / "class0/0000.jpg").run()
    assert "No recording was written" in caplog.text


def test_a_files_name_stays_text_in_errors_and_logs(photos, caplog):
    with recipe(photos, files=["\x1b[2J\n.jpg", "class0/0000.jpg"], on_error="skip") as pipe:
        pipe.run()
    assert r"\x1b[2J\n.jpg" in caplog.messages[0] and caplog.messages[0].isprintable()
    assert pipe.last_iteration.skipped[0].source.endswith("\x1b[2J\n.jpg")


def test_a_damaged_or_newer_recording_is_refused(tmp_path):
    data, path = GOLDEN.read_bytes(), tmp_path / "x"
    text = zlib.decompress(envelope.unseal("recording", data)[1])
    wrong = text.replace(b'"size":3', b'"size":4')
    for content_, message in [
        (data[:-9], "cut short"),
        (data[:-1] + b"?", "checksum"),
        (plain().checkpoint(), "no batonpipe recording"),
        (envelope.seal("recording", 99, b"?"), "Upgrade"),
        (envelope.seal("recording", 1, b"?"), "malformed"),
        (envelope.seal("recording", 1, zlib.compress(wrong)), "malformed"),
    ]:
        path.write_bytes(content_)
        with pytest.raises(RecordingError, match=message):
            Recording.load(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", [1, 2])
def test_a_recording_of_each_version_replays_to_the_recorded_bytes(version):
    recording = Recording.load(GOLDEN.with_stem(f"v{version}"))
    assert recording.iterations == [0, 1, 2, 3, 4]
    assert body_of(recording)["iterations"][3]["digests"]
    assert plain().replay(recording, 3).iteration.index == 3


@pytest.mark.parametrize("device", ["cpu", "mixed"])
def test_a_replay_has_every_operators_output_and_leaves_the_run_alone(photos, device, request):
    simulated = request.getfixturevalue("simulate")() if device == "mixed" else None
    with recipe(photos, device, record_digests=True) as pipe:
        start, expected = pipe.checkpoint(), take(pipe, 5)
        pipe.restore(start)
        take(pipe, 3)
        replay = pipe.replay(iteration=1)
        assert content(pipe.replay(start, 4).iteration.outputs) == expected[4]
        assert take(pipe, 2) == expected[3:]
    assert content(replay.iteration.outputs) == expected[1]
    assert list(replay) == list(replay.iteration.trace)
    assert {each is None for each in replay["flip"]} == {True, False}
    for n, sample in enumerate(replay.iteration.samples):
        assert replay["Reader"][0][n].tobytes() == Path(sample.source).read_bytes()
        crop, flipped = replay["random_resized_crop"][n], replay["flip"][n]
        assert flipped is None or np.array_equal(flipped, crop[:, ::-1])
        final = (crop if flipped is None else flipped).transpose(2, 0, 1) - 100.0
        assert np.array_equal(arrays(replay.iteration.outputs[0])[n], final)
    assert simulated is None or "decoders.image" in simulated.ranges


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_replay_is_in_step_with_the_samples_that_were_left(photos, on_error):
    names = ["class0/0000.jpg", "class1/0004.jpg", "class2/0007.jpg", __file__]
    with recipe(photos, files=names, on_error=on_error) as pipe:
        pipe.run()
        replay = pipe.replay()
    labels = [label.item() for label in replay["Reader"][1]]
    assert labels == [sample.index for sample in pipe.last_iteration.samples]


def test_a_replay_moves_a_source_and_moves_it_back():
    @pipeline_def(batch_size=2, num_threads=1)
    def counting():
        return fn.external_source([np.full(2, n) for n in range(4)], cycle="quiet") * 2

    with counting() as pipe:
        take(pipe, 3)
        assert pipe.replay(iteration=1)["external_source"] == [1, 1]
        assert pipe.run()[0].at(0) == 6


def test_a_replay_never_rewinds_what_may_not_come_back():
    @pipeline_def(batch_size=1, num_threads=1)
    def shuffling(seed):
        rng = np.random.default_rng(seed)
        return fn.external_source(lambda: (yield from rng.permutation(9)[:, None]))

    with shuffling(1) as pipe:
        start, first = pipe.checkpoint(), take(pipe, 3)
        with pytest.raises(CheckpointError, match="on a new pipeline"):
            pipe.replay(iteration=1)
        assert first + take(pipe, 6) == take(shuffling(1), 9)
    assert content(shuffling(1).replay(start, 1).iteration.outputs) == first[1]


@pytest.mark.parametrize("order", [{"random_shuffle": True}, {}, {"pad_last_batch": True}])
def test_a_replay_goes_far_ahead_at_once(order):
    @pipeline_def(batch_size=2, seed=1, num_threads=0)
    def far():
        return fn.readers.dataset(range(11), shard_id=1, num_shards=3, **order)

    pipe = far()
    pipe.seek(10**9, 1)
    expected = content(pipe.run())
    replay = far().replay(far().checkpoint(), pipe.last_iteration.index)
    assert content(replay.iteration.outputs) == expected


def test_a_noted_view_keeps_no_batch_alive():
    @per_sample
    def noting(sample: Sample, *, context: Context) -> Sample:
        context.note("first", sample.data[:1])
        return sample

    (pipe := ours(lambda _: noting(fn.random.uniform(shape=[9])))).run()
    assert pipe.last_iteration.trace["noting"].values["first"][0].base is None


def test_a_replay_that_is_not_the_recorded_batch_says_so(photos):
    counter = itertools.count()

    @pipeline_def(batch_size=2, num_threads=0, record_digests=True)
    def hidden():
        return fn.python_function(function=lambda: np.array(next(counter)))

    (pipe := hidden()).run()
    with pytest.warns(UserWarning, match="other bytes than were recorded"):
        pipe.replay()
    with pytest.raises(CheckpointMismatchError, match="shard 1 of 2"):
        recipe(photos).replay(recipe(photos, shard_id=1, num_shards=2).checkpoint())
    with pytest.raises(CheckpointError, match="needs checkpoints"):
        plain(enable_checkpointing=False).replay(plain().checkpoint())
