"""Under Lightning's Trainer, a checkpoint from any moment resumes with the very next batch."""

import logging
import traceback

import numpy as np
import pytest

from support.numbers import numbered, sourced

lightning = pytest.importorskip("lightning")
import torch  # noqa: E402

from batonpipe.plugin.pytorch import GenericIterator, LastBatchPolicy  # noqa: E402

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
        self.check(batch)
        return self.weight.sum()

    def check(self, batch):
        """Tests put their own in its place."""

    def predict_step(self, batch, _):
        return batch[0]["x"].tolist()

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


def quiet_trainer(**more):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    settings = {"max_epochs": 3, "accelerator": "cpu", "enable_model_summary": False}
    return lightning.Trainer(**settings | quiet | more)


def fit(module, make, checkpoint=None, **more):
    trainer = quiet_trainer(**more)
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


def listed(reader=(), **how):
    pipe = numbered(10, reader)
    return GenericIterator(pipe, ["x", "noise"], **how or {"reader_name": "Reader"})


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"reader_name": "Reader", "last_batch_policy": LastBatchPolicy.PARTIAL},
        {"size": 10},
    ],
)
def test_every_evaluation_has_each_sample_once_in_the_listed_order(how):
    module, loader = Recorder(), listed(**how)
    list(loader)
    for limit in (None, 2, 2):
        quiet_trainer(limit_val_batches=limit).validate(module, loader, verbose=False)
    predictions = quiet_trainer().predict(module, loader)
    whole = [x for batch in predictions for x in batch]
    assert module.validated == [whole, whole[:8], whole[:8]]
    assert whole == list(range(10))


def test_each_rank_evaluates_its_own_shard_every_time():
    module = Recorder()
    for rank in range(3):
        loader = listed({"shard_id": rank, "num_shards": 3})
        for _ in "12":
            quiet_trainer().validate(module, loader, verbose=False)
    assert module.validated == [x for x in ([0, 1, 2], [3, 4, 5], [6, 7, 8, 9]) for _ in "12"]


@pytest.mark.parametrize(
    "shards, how, limit, expected",
    [
        (1, {"size": -1}, 2, list(range(8))),
        (1, {"size": 3}, None, [0, 1, 2]),
        (3, {"size": 3}, None, [0, 1, 2]),
        (3, {"size": 4}, None, [0, 1, 2]),
    ],
)
def test_an_evaluation_without_reader_name_stays_the_same_too(shards, how, limit, expected):
    module, loader = Recorder(), listed({"num_shards": shards}, **how)
    for _ in "123":
        quiet_trainer(limit_val_batches=limit).validate(module, loader, verbose=False)
    assert module.validated == [expected] * 3


@pytest.mark.parametrize("mode", ["max_size_cycle", "min_size"])
def test_two_loaders_of_different_lengths_resume_from_any_checkpoint(mode, tmp_path):
    class Both(Recorder):
        def training_step(self, batch, _):
            self.trained.append([self.current_epoch, *(each[0]["x"].tolist() for each in batch)])
            return self.weight.sum()

    def make():
        pipes = [numbered(size, {"random_shuffle": True}, batch_size=2) for size in (10, 6)]
        loaders = [GenericIterator(pipe, ["x", "noise"], reader_name="Reader") for pipe in pipes]
        return lightning.pytorch.utilities.CombinedLoader(loaders, mode)

    whole = fit(Both(tmp_path), make, max_epochs=2)
    for path, done in whole.saved[:8]:
        assert fit(Both(), make, path, max_epochs=2).trained == whole.trained[done:], path.name


def test_an_evaluation_is_filled_if_that_was_asked_for():
    loader = listed(reader_name="Reader", last_batch_policy=LastBatchPolicy.FILL)
    assert quiet_trainer().predict(Recorder(), loader)[-1] == [8, 9, 9, 9]


def test_unshuffled_training_epochs_all_begin_at_the_start_and_resume(tmp_path):
    def make():
        return listed(reader_name="Reader", last_batch_policy=LastBatchPolicy.PARTIAL)

    whole = fit(Recorder(tmp_path), make)
    assert [x for _, x, _ in whole.trained] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] * 3
    for path, done in whole.saved[:9]:
        assert fit(Recorder(), make, path).trained == whole.trained[done:]


@pytest.mark.parametrize("make", [sized, unsized])
@pytest.mark.parametrize("every", [1, 2])
def test_reloaded_loaders_give_the_epochs_of_one_that_is_kept(make, every, tmp_path):
    def run(module, checkpoint=None):
        module.train_dataloader = make
        trainer = quiet_trainer(limit_val_batches=0, reload_dataloaders_every_n_epochs=every)
        trainer.fit(module, ckpt_path=checkpoint)
        return module

    whole = run(Recorder(tmp_path))
    assert whole.trained == fit(Recorder(), make).trained
    for path, done in whole.saved[2:9]:
        assert run(Recorder(), path).trained == whole.trained[done:]


@pytest.mark.parametrize("make", [sized, unsized])
@pytest.mark.parametrize("steps", [3, 4, 5])
def test_the_epochs_after_lr_find_are_whole(make, steps, tmp_path):
    module, loader = Recorder(), make()
    trainer = quiet_trainer(default_root_dir=tmp_path, limit_val_batches=0)
    tuner = lightning.pytorch.tuner.Tuner(trainer)
    tuner.lr_find(module, loader, num_training=steps, update_attr=False, early_stop_threshold=None)
    module.trained.clear()
    trainer.fit(module, loader)
    for epoch in range(3):
        batches = [x for number, x, _ in module.trained if number == epoch]
        assert len(batches) == 3
        assert {x for batch in batches for x in batch} >= set(range(6))


def test_last_iteration_is_the_batch_of_the_step_and_not_the_one_fetched_ahead():
    module, loader, behind = Recorder(), unsized(), []
    module.check = lambda _: behind.append(loader.last_iteration.outputs[0].as_array().tolist())
    fit(module, lambda: loader)
    assert behind == [x for _, x, _ in module.trained]


def test_a_private_attribute_that_is_gone_raises(monkeypatch):
    monkeypatch.setattr(
        lightning.pytorch.loops._FitLoop,
        "_load_combined_loader_states",
        lambda loop: vars(loop).pop("_combined_loader_states_to_load"),
    )
    with pytest.raises(RuntimeError) as caught:
        fit(Recorder(), sized)
    told = "".join(traceback.format_exception(caught.value))  # Lightning's teardown fails in turn.
    assert "Lightning has no _combined_loader_states_to_load" in told


def test_a_loop_before_the_fit_shortens_no_epoch():
    loader = listed({"random_shuffle": True})
    list(loader)
    trained = fit(Recorder(), lambda: loader).trained
    for epoch in (1, 2):
        assert {x for number, xs, _ in trained if number == epoch for x in xs} == set(range(10))
