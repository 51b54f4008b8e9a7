"""Under Lightning's Trainer, a checkpoint from any moment resumes with the very next batch."""

import logging

import numpy as np
import pytest

from support.numbers import numbered, sourced

lightning = pytest.importorskip("lightning")
import torch  # noqa: E402

from batonpipe.plugin.pytorch import GenericIterator  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def sized():
    pipe = numbered(7, {"random_shuffle": True, "pad_last_batch": True}, batch_size=3)
    return GenericIterator(pipe, ["x", "noise"], reader_name="Reader")


def unsized():
    def batches():
        yield from np.arange(6).reshape(3, 2)

    return GenericIterator(sourced(batches, cycle="raise"), ["x", "noise"])


class Recorder(lightning.LightningModule):
    def __init__(self, folder=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.folder, self.trained, self.validated, self.saved = folder, [], [], []

    def training_step(self, batch, _):
        self.trained.append(
            (self.current_epoch, batch[0]["x"].tolist(), batch[0]["noise"].tolist())
        )
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.validated[-1] += batch[0]["x"].tolist()

    def on_validation_start(self):
        self.validated.append([])

    def save(self, *_):
        if self.folder:
            self.saved.append((self.folder / f"{len(self.saved)}.ckpt", len(self.trained)))
            self.trainer.save_checkpoint(self.saved[-1][0])

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.save()

    on_train_batch_end = on_train_epoch_end = save

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(module, make, checkpoint=None, **more):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", enable_model_summary=False, **quiet | more
    )
    validation = GenericIterator(numbered(8, batch_size=2), ["x", "noise"], reader_name="Reader")
    trainer.fit(module, make(), validation, ckpt_path=checkpoint)
    return module


@pytest.mark.parametrize("make", [sized, unsized])
def test_every_checkpoint_resumes_with_the_same_batches_in_the_same_epochs(make, tmp_path):
    whole = fit(Recorder(tmp_path), make)
    plain = make()
    assert [x for _, x, _ in whole.trained] == [b[0]["x"].tolist() for _ in "123" for b in plain]
    assert whole.validated == [[0, 1, 2, 3], *[list(range(8))] * 3]
    for path, done in whole.saved:
        assert fit(Recorder(), make, path).trained == whole.trained[done:], path.name


@pytest.mark.parametrize("how", [{"reader_name": "Reader"}, {"size": 7}])
def test_epochs_that_would_differ_in_length_are_made_equal(how, tmp_path):
    def make():
        pipe = numbered(7, {"random_shuffle": True}, batch_size=3)
        return GenericIterator(pipe, ["x", "noise"], **how)

    whole = fit(Recorder(tmp_path), make)
    assert ([epoch for epoch, *_ in whole.trained], len(whole.validated)) == (
        sorted([0, 1, 2] * 3),
        4,
    )
    for path, done in whole.saved[1:8]:
        assert fit(Recorder(), make, path).trained == whole.trained[done:]


def test_a_limited_epoch_is_given_up_and_resumes(tmp_path):
    whole = fit(Recorder(tmp_path), sized, limit_train_batches=2)
    assert [epoch for epoch, *_ in whole.trained] == [0, 0, 1, 1, 2, 2]
    for path, done in whole.saved[:8]:
        assert fit(Recorder(), sized, path, limit_train_batches=2).trained == whole.trained[done:]
