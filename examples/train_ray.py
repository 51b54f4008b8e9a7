"""Train under Ray Train with preprocessing on Ray workers, and resume with other trainers.

    python examples/train_ray.py photos run --trainers 2 1

Each number of trainers takes `--steps` steps, from the checkpoint of the one before. They share one
pool of workers. It needs the extra `ray`, `ray[train]` and torch.
"""

import argparse
import os
import tempfile
from typing import Any

import classifier
import ray.cloudpickle
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchTrainer

from batonpipe.plugin.ray import RayWorkers

ray.cloudpickle.register_pickle_by_value(classifier)  # Other nodes do not have this folder.


def batches(loader: Any, steps: int) -> Any:
    while steps:
        for batch in loader:
            yield batch
            if not (steps := steps - 1):
                return


def pixel_sums(batch: Any) -> list[float]:
    return [image.double().sum().item() for image in batch[0]["data"]]


def train(config: dict[str, Any]) -> None:
    loader, classes = classifier.make_loader(config["photos"], workers=config["workers"])
    model, seen = classifier.make_model(classes), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if config["checkpoint"] is not None:
        with config["checkpoint"].as_directory() as folder:
            for name, state in torch.load(f"{folder}/state.pt").items():
                parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for batch in batches(loader, config["steps"]):
        optimizer.zero_grad()
        (loss := classifier.loss_of(parallel, batch)).backward()
        optimizer.step()
        real = [not sample.padding for sample in loader.last_iteration.samples]
        own = [total for total, is_real in zip(pixel_sums(batch), real, strict=True) if is_real]
        dist.all_gather_object(ranks := [[]] * dist.get_world_size(), own)
        seen.append(sorted(total for rank in ranks for total in rank))

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if dist.get_rank() == 0:  # One rank's state restores any rank of any number of them.
            torch.save({name: p.state_dict() for name, p in parts.items()}, f"{folder}/state.pt")
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report({"loss": loss.item(), "seen": seen}, checkpoint=checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=os.path.abspath, help="a folder that every node sees")
    parser.add_argument("run", type=os.path.abspath, help="where Ray Train keeps checkpoints")
    parser.add_argument("--trainers", type=int, nargs="+", default=[2, 1], choices=[1, 2, 4, 8])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()

    config, seen = {"photos": options.photos, "steps": options.steps, "checkpoint": None}, []
    with RayWorkers(options.workers) as workers:
        for count in options.trainers:
            result = TorchTrainer(
                train,
                train_loop_config=config | {"workers": workers},
                scaling_config=ray.train.ScalingConfig(
                    num_workers=count, resources_per_worker={"CPU": 0.5}
                ),
                run_config=ray.train.RunConfig(storage_path=options.run),
            ).fit()
            config["checkpoint"] = result.checkpoint
            seen += result.metrics["seen"]
            print(f"{count} trainers reached step {len(seen)}, loss {result.metrics['loss']:.3f}")

    loader, _ = classifier.make_loader(options.photos)
    for step, batch in enumerate(batches(loader, len(seen))):
        pairs = zip(pixel_sums(batch), loader.last_iteration.samples, strict=True)
        if sorted(total for total, sample in pairs if not sample.padding) != seen[step]:
            raise SystemExit(f"Step {step} had other images than an unbroken local run.")
    print(f"All {len(seen)} steps had the batches of an unbroken run in one process.")


if __name__ == "__main__":
    main()
