"""Two random views of each photo, as BYOL and its kin train on, from a folder of class folders."""

from typing import Any

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def view(lib: Any, images: Any, size: int, blur: float, solarize: float) -> Any:
    """`blur` and `solarize` are probabilities."""
    fn, coin, uniform = lib.fn, lib.fn.random.coin_flip, lib.fn.random.uniform
    images = fn.random_resized_crop(images, size=(size, size), random_area=[0.08, 1.0])
    if coin(probability=0.8):
        images = fn.color_twist(
            images,
            brightness=uniform(range=[0.6, 1.4]),
            contrast=uniform(range=[0.6, 1.4]),
            saturation=uniform(range=[0.8, 1.2]),
            hue=uniform(range=[-36, 36]),
        )
    if coin(probability=0.2):
        images = fn.saturation(images, saturation=0)
    if coin(probability=blur):
        images = fn.gaussian_blur(images, sigma=uniform(range=[0.1, 2.0]), window_size=23)
    if solarize and coin(probability=solarize, dtype=lib.types.BOOL):
        levels = [min(level, 255 - level) for level in range(256)]
        images = fn.lookup_table(
            images, keys=list(range(256)), values=levels, dtype=lib.types.UINT8
        )
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=coin())


def graph(lib: Any, root: str, size: int = 224) -> Any:
    """`lib` is batonpipe, or nvidia.dali."""
    jpegs, labels = lib.fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
    images = lib.fn.decoders.image(jpegs)
    return view(lib, images, size, 1.0, 0.0), view(lib, images, size, 0.1, 0.2), labels


def tiles(first: Any, second: Any, label: Any) -> list[Any]:
    return [(first, f"class {label[0]}, first view"), (second, "second view")]


if __name__ == "__main__":
    from showing import show

    show(__doc__, graph, tiles, MEAN, STD)
