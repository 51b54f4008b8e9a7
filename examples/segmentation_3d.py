"""Patches for 3D segmentation in the manner of nnU-Net, from a folder of NAME_x.npy and NAME_y.npy.

The first is a float32 scan as (channels, depth, height, width), the second its mask of one channel.
No side may be shorter than the patch.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

CHANCE, FOREGROUND = 0.15, 0.4


def graph(lib: Any, folder: str, side: int = 128, shard_id: int = 0, num_shards: int = 1) -> Any:
    """`lib` is batonpipe, or nvidia.dali. The pipeline needs `enable_conditionals`."""
    fn, types, patch = lib.fn, lib.types, [side] * 3
    uniform, coin = fn.random.uniform, fn.random.coin_flip
    # Readers of equal length and order seed stay in lockstep.
    order = {"seed": 1, "shuffle_after_epoch": True, "pad_last_batch": True}
    order |= {"file_root": folder, "shard_id": shard_id, "num_shards": num_shards}
    scan = fn.readers.numpy(file_filter="*_x.npy", name="Reader", **order)
    mask = fn.readers.numpy(file_filter="*_y.npy", name="Masks", **order)
    scan, mask = fn.reshape(scan, layout="CDHW"), fn.reshape(mask, layout="CDHW")

    start, end = fn.segmentation.random_object_bbox(
        mask, format="start_end", foreground_prob=FOREGROUND, cache_objects=True
    )
    anchor = fn.roi_random_crop(mask, roi_start=start, roi_end=end, crop_shape=[1, *patch])
    anchor = fn.slice(anchor, start=[1], shape=[3], axes=[0])
    shape = types.Constant(patch, dtype=types.INT64, device="cpu")
    scan, mask = fn.slice([scan, mask], anchor, shape, axis_names="DHW")

    if coin(probability=CHANCE):  # Zoom in.
        inner = uniform(range=[0.7 * side, side])
        scan, mask = fn.crop([scan, mask], crop_d=inner, crop_h=inner, crop_w=inner)
        scan = fn.resize(scan, size=patch, interp_type=types.INTERP_CUBIC)
        mask = fn.resize(mask, size=patch, interp_type=types.INTERP_NN)
    if coin(probability=CHANCE):
        scan = fn.noise.gaussian(scan, stddev=uniform(range=[0.0, 0.33]))
    if coin(probability=CHANCE):
        scan = fn.gaussian_blur(scan, sigma=uniform(range=[0.5, 1.5]))
    if coin(probability=CHANCE):  # Brightness.
        scan = scan * uniform(range=[0.7, 1.3])
    if coin(probability=CHANCE):  # Contrast, within the range that the patch had.
        low, high = fn.reductions.min(scan), fn.reductions.max(scan)
        scan = lib.math.clamp(scan * uniform(range=[0.65, 1.5]), low, high)
    flips = {"horizontal": coin(), "vertical": coin(), "depthwise": coin()}
    return fn.flip(scan, **flips), fn.flip(mask, **flips)


def write_dataset(folder: str, count: int, shape: tuple[int, ...] = (4, 140, 170, 140)) -> None:
    """Noise with a few bright balls of three classes. The sizes vary by a twentieth."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        rng = np.random.default_rng(number)
        extents = (np.array(shape[1:]) * rng.uniform(0.95, 1.05, 3)).astype(int)
        mask, places = np.zeros((1, *extents), np.uint8), np.indices(extents, sparse=True)
        for label in (1, 1, 2, 3):
            centre, radius = rng.uniform(0, extents), rng.uniform(0.08, 0.2) * extents.min()
            distance = sum((a - b) ** 2 for a, b in zip(places, centre, strict=True))
            mask[0, distance < radius**2] = label
        scan = rng.random((shape[0], *extents), np.float32) + mask
        np.save(Path(folder, f"case{number:03}_x.npy"), scan)
        np.save(Path(folder, f"case{number:03}_y.npy"), mask)


def main() -> None:
    import batonpipe
    from batonpipe.testing import assert_pipelines_equal

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the data")
    parser.add_argument("--write", type=int, metavar="N", help="first put N synthetic cases there")
    parser.add_argument("--side", type=int, default=128, help="of the patches")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--batches", type=int, default=3, help="before and after the checkpoint")
    options = parser.parse_args()
    if options.write:
        if any(Path(options.folder).glob("*.npy")):
            parser.error(f"{options.folder} has .npy files already. Leave out --write.")
        sides = (options.side * each // 128 for each in (140, 170, 140))
        write_dataset(options.folder, options.write, (4, *sides))

    @batonpipe.pipeline_def(batch_size=options.batch_size, seed=7, enable_conditionals=True)
    def recipe() -> Any:
        return graph(batonpipe, options.folder, options.side)

    with recipe() as pipe:
        for _ in range(options.batches):
            scans, masks = (batch.as_array() for batch in pipe.run())
            print(f"{scans.dtype} {scans.shape}, {(masks > 0).mean():.1%} foreground")
        with recipe(checkpoint=pipe.checkpoint()) as resumed:
            assert_pipelines_equal(pipe, resumed, options.batches)
    print(f"Resumed exactly: the next {options.batches} batches are those of the unbroken run.")


if __name__ == "__main__":
    main()
