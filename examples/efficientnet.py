"""EfficientNet's training input, with AutoAugment, from a folder of class folders."""

from typing import Any

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def graph(lib: Any, root: str, size: int = 224) -> Any:
    """`lib` is batonpipe, or nvidia.dali once its auto_aug.auto_augment has been imported."""
    fn, policies = lib.fn, lib.auto_aug.auto_augment
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
    images = fn.decoders.image_random_crop(
        jpegs, random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 4 / 3]
    )
    images = fn.resize(images, size=(size, size))
    images = fn.flip(images, horizontal=fn.random.coin_flip())
    images = policies.auto_augment_image_net(images, shape=[size, size])
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD), labels


def tiles(image: Any, label: Any) -> list[Any]:
    return [(image, f"class {label[0]}")]


if __name__ == "__main__":
    from showing import show

    show(__doc__, graph, tiles, MEAN, STD)
