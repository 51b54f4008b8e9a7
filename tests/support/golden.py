"""The pipelines behind `tests/golden`. Stored files never change; a new format adds its own.

To write the current format's: `cd tests && python -m support.golden`.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from batonpipe import Batch, fn, pipeline_def, stateful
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


@pipeline_def(batch_size=4, num_threads=0)
def golden_pipeline(kind, folder):
    size, reader = READERS[kind]
    (folder / "a.jpg").write_bytes(encode(picture(48, 64)).tobytes())
    jpegs, labels = fn.readers.file(file_root=folder, files=["a.jpg"] * size, name="R", **reader)
    crops = fn.resize(fn.decoders.image_random_crop(jpegs, name="crop"), size=(8, 8))
    images = fn.crop_mirror_normalize(crops, mean=[1, 2, 3], mirror=fn.random.coin_flip())
    noise = fn.random.normal(seed=3) * 2, fn.random.uniform(shape=[2]), fn.random.coin_flip()
    return images, labels, RunningSum(labels), *noise


def continuation(pipe):
    rows = []
    for _ in range(4):
        values = [batch.as_array().ravel().tolist() for batch in pipe.run()[1:]]
        iteration = pipe.last_iteration
        windows = [list(window) for window in iteration.trace["crop"].values["window"]]
        rows.append([iteration.index, iteration.epoch, windows, *values])
    return rows


if __name__ == "__main__":
    for name in READERS:
        path = Path(__file__).parents[1] / "golden" / f"v{FORMAT_VERSION}-{name}.ckpt"
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                pipeline = golden_pipeline(name, Path(scratch), seed=7)
                continuation(pipeline)
                pipeline.checkpoint(path)
                path.with_suffix(".json").write_text(json.dumps(continuation(pipeline)) + "\n")
