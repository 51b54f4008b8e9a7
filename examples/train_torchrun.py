"""Train on several ranks, and resume after a kill on the same number of ranks or another.

    torchrun --standalone --nproc-per-node 2 examples/train_torchrun.py photos run --kill-at 5
    torchrun --standalone --nproc-per-node 2 examples/train_torchrun.py photos run

The weights in run/final.pt are then those of an unbroken run, bit for bit.
"""

import argparse
import os

import torch
import torch.distributed as dist
from classifier import log_step, loss_of, make_loader, make_model, parse_arguments


def train(arguments: argparse.Namespace) -> None:
    loader, classes = make_loader(arguments.photos)
    model = make_model(classes)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    saved = arguments.run / "last.pt"
    if saved.exists():
        for name, state in torch.load(saved).items():
            parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    while loader.epoch < arguments.epochs:
        for batch in loader:
            log_step(arguments, loader, batch)
            optimizer.zero_grad()
            loss_of(parallel, batch).backward()
            optimizer.step()
            # One rank's state is enough: it restores any rank of any number of them.
            if dist.get_rank() == 0 and loader.last_iteration.index % arguments.save_every == 0:
                torch.save({name: part.state_dict() for name, part in parts.items()}, f"{saved}~")
                os.replace(f"{saved}~", saved)

    if dist.get_rank() == 0:
        torch.save(model.state_dict(), arguments.run / "final.pt")
        print(f"Trained for {arguments.epochs} epochs; the weights are in {arguments.run}/final.pt")


def main() -> None:
    arguments = parse_arguments(__doc__)
    dist.init_process_group("gloo")
    # The DDP wrapper must be freed before the group is destroyed, so it lives in a function of its
    # own. As the group's last owner, it would wait for gloo's threads while holding the GIL, which
    # they may need, and the process would hang.
    train(arguments)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
