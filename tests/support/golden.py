"""The pipelines behind `tests/golden`. Stored files never change; a new format adds its own.

To write the current format's: `cd tests && python -m support.golden`.
"""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np

from batonpipe import Batch, Random, fn, pipeline_def, stateful, types
from batonpipe_executor.checkpoint import FORMAT_VERSION

from .pictures import encode, picture

READERS = {
    "small": (20, {"random_shuffle": True}),
    "large": (5000, {"random_shuffle": True, "num_shards": 3, "shard_id": 1}),
    "contiguous": (41, {"num_shards": 2, "pad_last_batch": True}),
    "sticking": (41, {"num_shards": 2, "random_shuffle": True, "stick_to_shard": True}),
}


@stateful
class RunningSum:
    def __init__(self):
        self.total = np.zeros(1, np.int64)

    def __call__(self, labels: Batch) -> Batch:
        sums = self.total + np.cumsum(labels.dense)[:, None]
        self.total = sums[-1]
        return Batch(sums)

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Countdown:
    left = 1000

    def __call__(self):
        self.left -= 1
        return self.left

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


def sources():
    def noisy(info, rng: Random):
        return info.idx_in_epoch + rng.uniform()

    cycled = fn.external_source(np.arange(12).reshape(3, 4), cycle=True)
    checked = fn.python_function(cycled, function=lambda x: 12 // (int(x) - 5))
    samples = [fn.external_source(each, batch=False) for each in (noisy, Countdown())]
    return checked, cycled, *samples, fn.random.uniform()


def sampling():
    parts = [fn.readers.dataset(range(start, end)) for start, end in ((0, 9), (50, 53))]
    weighted = fn.readers.dataset(range(5), random_shuffle=True, sample_weights=[1, 2, 0, 4, 0.5])
    mixed = fn.readers.mix(*parts, weights=[1, 2], samples_per_epoch=14)
    return weighted, weighted, mixed, fn.random.uniform()


@pipeline_def(batch_size=20, num_threads=0, seed=7)
def short_epochs():
    weights = {"sample_weights": np.ones(1000), "samples_per_epoch": 200}
    return fn.readers.dataset(range(1000), random_shuffle=True, **weights)


def write_picture(folder):
    (folder / "a.jpg").write_bytes(encode(picture(48, 64)).tobytes())


def recipe(folder, size, reader):
    jpegs, labels = fn.readers.file(file_root=folder, files=["a.jpg"] * size, name="R", **reader)
    crops = fn.resize(fn.decoders.image_random_crop(jpegs, name="crop"), size=(8, 8))
    return fn.crop_mirror_normalize(crops, mean=[1, 2, 3], mirror=fn.random.coin_flip()), labels


@pipeline_def(batch_size=4, num_threads=0, on_error="skip")
def golden_pipeline(kind, folder):
    if kind not in READERS:
        return {"sources": sources, "sampling": sampling}[kind]()
    write_picture(folder)
    images, labels = recipe(folder, *READERS[kind])
    noise = fn.random.normal(seed=3) * 2, fn.random.uniform(shape=[2]), fn.random.coin_flip()
    return images, labels, RunningSum(labels), *noise


def continuation(pipe):
    rows = []
    for _ in range(4):
        values = [batch.as_array().ravel().tolist() for batch in pipe.run()[1:]]
        iteration = pipe.last_iteration
        windows = iteration.trace["crop"].values["window"] if "crop" in iteration.trace else []
        rows.append([iteration.index, iteration.epoch, list(map(list, windows)), *values])
    return rows


@pipeline_def(batch_size=4, num_threads=0, seed=7)
def serializable():
    images, labels = recipe(Path(), 10, {"random_shuffle": True})
    small = fn.resize(images, size=(4, 4), interp_type=types.INTERP_NN, dtype=types.FLOAT)
    return small, fn.cast(labels, dtype=types.INT64) + fn.random.uniform() * np.float32([1, 2])


@pipeline_def(batch_size=2, num_threads=0, seed=7)
def pythonic():
    """It has only functions that are stored by name, and so suits any Python."""
    x, y = fn.external_source([([1.0, 2.0], [3, 4])], 2, cycle=True, dtype=[types.FLOAT64])
    each = fn.python_function(x, function=np.negative)
    whole = fn.python_function(y, function=sorted, batch_processing=True, thread_safe=True)
    parts = [fn.readers.dataset([{"a": n}, {"a": -n}], keys=["a"]) for n in (1, 2)]
    return x, each, whole, fn.readers.mix(*parts, weights=[1, 3])


def iterate(plugin, pipe, state=None):
    """The state after one batch unless one is given, and the two loops that follow it."""
    policy = plugin.LastBatchPolicy.PARTIAL
    iterator = plugin.ClassificationIterator(pipe, reader_name="R", last_batch_policy=policy)
    iterator.load_state_dict(state) if state else next(iterator)
    return iterator.state_dict(), [[b[0]["label"].tolist() for b in iterator] for _ in "12"]


if __name__ == "__main__":
    from batonpipe import serialization
    from batonpipe.plugin import pytorch, states

    stem = Path(__file__).resolve().parents[1] / "golden" / f"v{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in [*READERS, "sources", "sampling"]:
            if not (path := Path(f"{stem}-{name}.ckpt")).exists():
                pipeline = golden_pipeline(name, Path(scratch), seed=7)
                continuation(pipeline)
                pipeline.checkpoint(path)
                path.with_suffix(".json").write_text(json.dumps(continuation(pipeline)) + "\n")
        if not (path := stem.with_name(f"v{states.STATE_VERSION}-iterator.json")).exists():
            write_picture(Path())
            state, epochs = iterate(pytorch, serializable())
            path.write_text(json.dumps({"state": state, "epochs": epochs}) + "\n")
        stem = stem.with_name(f"v{serialization.FORMAT_VERSION}")
        if not (path := Path(f"{stem}-graph.pipeline")).exists():
            serializable().serialize(filename=path)
        if not (path := Path(f"{stem}-python.pipeline")).exists():
            pythonic().serialize(filename=path)
            path.with_suffix(".json").write_text(json.dumps(continuation(pythonic())) + "\n")
