"""Train under Lightning, which saves and loads the loader's state by itself.

    python examples/train_lightning.py photos run --kill-at 5
    python examples/train_lightning.py photos run

The weights in run/final.pt are then those of an unbroken run, bit for bit.
"""

import argparse
from typing import Any

import lightning
import torch
from classifier import log_step, loss_of, make_loader, make_model, parse_arguments
from lightning.pytorch.callbacks import ModelCheckpoint


class Classifier(lightning.LightningModule):
    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__()
        self.arguments = arguments
        self.loader, classes = make_loader(arguments.photos)
        self.model = make_model(classes)

    def train_dataloader(self) -> Any:
        return self.loader

    def training_step(self, batch: Any, _: int) -> torch.Tensor:
        log_step(self.arguments, self.loader, batch)
        return loss_of(self.model, batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def main() -> None:
    arguments = parse_arguments(__doc__)
    module, saved = Classifier(arguments), arguments.run / "latest.ckpt"
    saver = ModelCheckpoint(
        arguments.run,
        filename=saved.stem,
        every_n_train_steps=arguments.save_every,
        enable_version_counter=False,
    )
    trainer = lightning.Trainer(
        max_epochs=arguments.epochs, accelerator="cpu", callbacks=[saver], logger=False
    )
    trainer.fit(module, ckpt_path=saved if saved.exists() else None)
    torch.save(module.model.state_dict(), arguments.run / "final.pt")


if __name__ == "__main__":
    main()
