"""The operator that puts images through JPEG and back."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, LazyArray, Renderer, Sample
from batonpipe_executor.api.operators import Varying

from ...codecs.image.encoded import DecodeOptions, open_image
from ...frontend.operator import per_sample
from ...types import RGB
from .channels import layout_among, require_bytes, require_channels

_LONGEST_SIDE = 65500


@dataclass(slots=True, eq=False)
class _Compressed(LazyArray):
    source: Array
    quality: int

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        files, targets = [], []
        for item, target in zip(items, into, strict=True):
            if 0 not in item.shape:
                frames = (-1, *item.shape[-3:])
                files += [_encoded(frame, item.quality) for frame in item.source.reshape(frames)]
                targets += list(target.reshape(frames))
        renderer.fill(files, targets)


def _encoded(pixels: Array, quality: int) -> LazyArray:
    from ...codecs.image.private_pillow import Image

    height, width, _ = pixels.shape
    file, image = io.BytesIO(), Image.new("RGB", (width, height), None)
    image.frombytes(np.ascontiguousarray(pixels))
    image.save(file, "JPEG", quality=quality, subsampling="4:2:0")
    data = np.frombuffer(file.getvalue(), np.uint8)
    return open_image(data, DecodeOptions(RGB, pixels.dtype, max_pixels=height * width))


@per_sample(through_host=True)
def jpeg_compression_distortion(image: Sample, *, quality: Varying[int] = 50) -> Sample:
    """Give a uint8 RGB image, or each frame, the artefacts of JPEG with halved chroma.

    `quality` is clamped to the range from 1, the worst, to 100. The CPU does the work, even for
    images on the GPU.
    """
    layout, shape = layout_among(image, ("HWC", "FHWC")), image.shape
    require_bytes(image)
    require_channels(image, 3)
    if max(shape[-3:]) > _LONGEST_SIDE:
        raise ValueError(f"JPEG has sides of up to {_LONGEST_SIDE} pixels. Resize {shape} first.")
    quality = min(max(quality, 1), 100)
    return image.with_data(_Compressed(shape, image.dtype, image.data, quality), layout)
