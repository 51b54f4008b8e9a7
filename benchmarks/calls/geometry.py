"""Warps, affine matrices, points, pasting, padding and masks."""

from typing import Any

import numpy as np

from . import Call

_CORNERS = np.array([[0, 0], [0, 224], [224, 0], [224, 224]], np.int32)
_YCBCR = np.array([[0.3, 0.59, 0.11], [-0.17, -0.33, 0.5], [0.5, -0.42, -0.08]], np.float32)


def _drawn(b: Any, low: float, high: float, *shape: int) -> Any:
    return b.fn.random.uniform(range=[low, high], shape=list(shape) or None)


def _shear(b: Any, images: Any, **options: Any) -> Any:
    matrix = b.fn.transforms.shear(shear=_drawn(b, -0.3, 0.3, 2), center=[112.0, 112.0])
    return b.fn.warp_affine(images, matrix=matrix, fill_value=128, inverse_map=False, **options)


def _paste(b: Any, images: Any) -> Any:
    if b.__name__ == "batonpipe":
        return b.fn.paste(images, ratio=2.0, fill_value=[124, 116, 104])
    # DALI pastes on the GPU only. This is how it gets the same on the CPU.
    padding = {"out_of_bounds_policy": "pad", "fill_values": [124, 116, 104]}
    return b.fn.slice(images, rel_start=[-0.5, -0.5], rel_shape=[2.0, 2.0], **padding)


def _mosaic(b: Any, images: Any) -> Any:
    ids = b.fn.random.uniform(values=list(range(32)), shape=[4], dtype=b.types.INT32)
    return b.fn.multi_paste(images, in_ids=ids, out_anchors=_CORNERS, output_size=[448, 448])


def _erase(b: Any, images: Any) -> Any:
    anchor, shape = _drawn(b, 0, 0.7, 2), _drawn(b, 0.1, 0.5, 2)
    return b.fn.erase(images, anchor=anchor, shape=shape, normalized=True)


def _matrices(b: Any) -> Any:
    return _drawn(b, -1, 1, 2, 3)


CALLS = {
    "warp_affine": Call("crops", _shear),
    "warp_affine, nearest": Call("crops", lambda b, x: _shear(b, x, interp_type=b.types.INTERP_NN)),
    "warp_affine to float": Call("crops", lambda b, x: _shear(b, x, dtype=b.types.FLOAT)),
    "rotate": Call("crops", lambda b, x: b.fn.rotate(x, angle=_drawn(b, -30, 30), fill_value=0)),
    "transforms.combine": Call("", lambda b: b.fn.transforms.combine(_matrices(b), _matrices(b))),
    "transforms.crop": Call("", lambda b: b.fn.transforms.crop(to_end=_drawn(b, 1, 2, 2))),
    "transforms.rotation": Call("", lambda b: b.fn.transforms.rotation(angle=_drawn(b, 0, 90))),
    "transforms.scale": Call("", lambda b: b.fn.transforms.scale(scale=_drawn(b, 1, 2, 2))),
    "transforms.shear": Call("", lambda b: b.fn.transforms.shear(shear=_drawn(b, 0, 1, 2))),
    "transforms.translation": Call(
        "", lambda b: b.fn.transforms.translation(offset=_drawn(b, 0, 9, 2))
    ),
    "coord_transform": Call("points", lambda b, x: b.fn.coord_transform(x, MT=_matrices(b))),
    "coord_transform of colours": Call("crops", lambda b, x: b.fn.coord_transform(x, M=_YCBCR)),
    "coord_flip": Call("points", lambda b, x: b.fn.coord_flip(x, flip_x=b.fn.random.coin_flip())),
    "resize_crop_mirror": Call(
        "photos",
        lambda b, x: b.fn.resize_crop_mirror(
            x, resize_shorter=256, crop=(224, 224), mirror=b.fn.random.coin_flip()
        ),
    ),
    "fast_resize_crop_mirror": Call(
        "photos", lambda b, x: b.fn.fast_resize_crop_mirror(x, resize_shorter=256, crop=(224, 224))
    ),
    "paste": Call("crops", _paste),
    "multi_paste": Call("crops", _mosaic),
    "pad": Call("photos", lambda b, x: b.fn.pad(x)),
    "pad boxes": Call("boxes", lambda b, x: b.fn.pad(x, fill_value=-1)),
    "erase": Call("crops", _erase),
    "grid_mask": Call("crops", lambda b, x: b.fn.grid_mask(x, tile=40, angle=_drawn(b, 0, 1))),
}
