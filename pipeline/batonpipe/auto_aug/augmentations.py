"""The built-in augmentations, for uint8 images ("HWC") and sequences of them ("FHWC").

Those that move pixels put `fill_value` outside the image, or with None its nearest edge, and
interpolate by `interp_type`: INTERP_LINEAR, which is the default, or INTERP_NN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ..data_node import DataNode
from ..frontend.operator import as_node
from ..types import DALIInterpType
from .magnitudes import Augmentation, augmentation
from .pixels import KINDS, augment

__all__ = [
    "augmentation",
    "auto_contrast",
    "brightness",
    "color",
    "contrast",
    "equalize",
    "identity",
    "invert",
    "poster_mask_uint8",
    "posterize",
    "rotate",
    "sharpness",
    "sharpness_kernel",
    "sharpness_kernel_shifted",
    "shear_x",
    "shear_y",
    "shift_enhance_range",
    "solarize",
    "solarize_add",
    "solarize_add_shift",
    "translate_x",
    "translate_x_no_shape",
    "translate_y",
    "translate_y_no_shape",
    "warp_x_param",
    "warp_y_param",
]

_Fill = float | None
_Interp = DALIInterpType | None
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_SAME = np.diag(np.array([0, 1, 0], np.float32))


def warp_x_param(magnitude: float) -> list[float]:
    return [magnitude, 0]


def warp_y_param(magnitude: float) -> list[float]:
    return [0, magnitude]


def shift_enhance_range(magnitude: float) -> float:
    """A factor from a signed magnitude, so that 0 changes nothing."""
    return 1 + magnitude


def sharpness_kernel(magnitude: float) -> Array:
    """A filter that smooths at -1, changes nothing at 0, and sharpens above."""
    return (1 + magnitude) * _SAME - magnitude * _SMOOTH


def sharpness_kernel_shifted(magnitude: float) -> Array:
    """A filter that smooths at 0, changes nothing at 1, and sharpens above."""
    return sharpness_kernel(magnitude - 1)


def poster_mask_uint8(magnitude: float) -> Array:
    """A byte with that many high bits set, and at least one. A negative number sets all."""
    bits = round(float(magnitude))
    return np.array(256 - 2 ** (8 - max(bits, 1)) if 0 <= bits < 8 else 255, np.uint8)


def solarize_add_shift(shift: float) -> np.uint8:
    if not 0 <= shift < 128:
        raise ValueError(f"solarize_add takes shifts from 0 to 127, not {shift}.")
    return np.uint8(shift)


def _built_in(kind: str, *settings: Any, **more: Any) -> Callable[[Any], Augmentation]:
    def register(function: Any) -> Augmentation:
        KINDS[function] = kind
        return Augmentation(function, *settings, **more)

    return register


def _one(kind: str, data: DataNode, *inputs: Any, **arguments: Any) -> DataNode:
    result: DataNode = augment(data, *inputs, kinds=(kind,), **arguments)
    return result


@_built_in("shear", (0, 0.3), True, warp_x_param)
def shear_x(
    data: DataNode, shear: DataNode, fill_value: _Fill = 128, interp_type: _Interp = None
) -> DataNode:
    """Move each row to the right by the magnitude times its distance from the top."""
    return _one("shear", data, shear, fill_value=fill_value, interp_type=interp_type)


@_built_in("shear", (0, 0.3), True, warp_y_param)
def shear_y(
    data: DataNode, shear: DataNode, fill_value: _Fill = 128, interp_type: _Interp = None
) -> DataNode:
    """Move each column down by the magnitude times its distance from the left."""
    return _one("shear", data, shear, fill_value=fill_value, interp_type=interp_type)


@_built_in("translate_x", (0.0, 1.0), True, warp_x_param)
def translate_x(
    data: DataNode,
    rel_offset: DataNode,
    shape: Any,
    fill_value: _Fill = 128,
    interp_type: _Interp = None,
) -> DataNode:
    """Move the image to the right by a share of the width in `shape=(height, width, ...)`."""
    return _one(
        "translate_x",
        data,
        rel_offset,
        as_node(shape),
        fill_value=fill_value,
        interp_type=interp_type,
    )


@_built_in("translate", (0, 250), True, warp_x_param, name="translate_x")
def translate_x_no_shape(
    data: DataNode, offset: DataNode, fill_value: _Fill = 128, interp_type: _Interp = None
) -> DataNode:
    """Move the image to the right by a number of pixels."""
    return _one("translate", data, offset, fill_value=fill_value, interp_type=interp_type)


@_built_in("translate_y", (0.0, 1.0), True, warp_y_param)
def translate_y(
    data: DataNode,
    rel_offset: DataNode,
    shape: Any,
    fill_value: _Fill = 128,
    interp_type: _Interp = None,
) -> DataNode:
    """Move the image down by a share of the height in `shape=(height, width, ...)`."""
    return _one(
        "translate_y",
        data,
        rel_offset,
        as_node(shape),
        fill_value=fill_value,
        interp_type=interp_type,
    )


@_built_in("translate", (0, 250), True, warp_y_param, name="translate_y")
def translate_y_no_shape(
    data: DataNode, offset: DataNode, fill_value: _Fill = 128, interp_type: _Interp = None
) -> DataNode:
    """Move the image down by a number of pixels."""
    return _one("translate", data, offset, fill_value=fill_value, interp_type=interp_type)


@_built_in("rotate", (0, 30), True)
def rotate(
    data: DataNode,
    angle: DataNode,
    fill_value: _Fill = 128,
    interp_type: _Interp = None,
    rotate_keep_size: bool = True,
) -> DataNode:
    """Turn anticlockwise by degrees. Without `rotate_keep_size`, the image grows to fit."""
    return _one(
        "rotate",
        data,
        angle,
        fill_value=fill_value,
        interp_type=interp_type,
        rotate_keep_size=rotate_keep_size,
    )


@_built_in("brightness", (0, 0.9), True, shift_enhance_range)
def brightness(data: DataNode, parameter: DataNode) -> DataNode:
    """Multiply all values by the parameter."""
    return _one("brightness", data, parameter)


@_built_in("contrast", (0, 0.9), True, shift_enhance_range)
def contrast(data: DataNode, parameter: DataNode) -> DataNode:
    """Multiply each value's distance from the frame's mean grey by the parameter."""
    return _one("contrast", data, parameter)


@_built_in("color", (0, 0.9), True, shift_enhance_range)
def color(data: DataNode, parameter: DataNode) -> DataNode:
    """Multiply the saturation by the parameter."""
    return _one("color", data, parameter)


@_built_in("sharpness", (0, 0.9), True, sharpness_kernel, "auto")
def sharpness(data: DataNode, kernel: DataNode) -> DataNode:
    """Sharpen or smooth with a 3 by 3 filter, mirroring the edges."""
    return _one("sharpness", data, kernel)


@_built_in("posterize", (0, 4), False, poster_mask_uint8, "auto")
def posterize(data: DataNode, mask: DataNode) -> DataNode:
    """Keep as many high bits of each value as the magnitude says."""
    return _one("posterize", data, mask)


@_built_in("solarize", (256, 0), param_device="auto")
def solarize(data: DataNode, threshold: DataNode) -> DataNode:
    """Invert the values from the threshold up."""
    return _one("solarize", data, threshold)


@_built_in("solarize_add", (0, 110), False, solarize_add_shift, "auto")
def solarize_add(data: DataNode, shift: DataNode) -> DataNode:
    """Add the magnitude to the values under 128."""
    return _one("solarize_add", data, shift)


@_built_in("invert")
def invert(data: DataNode, _: None) -> DataNode:
    """Subtract each value from 255."""
    return _one("invert", data, 0)


@_built_in("equalize")
def equalize(data: DataNode, _: None) -> DataNode:
    """Spread each channel's levels evenly, as `fn.equalize` does."""
    return _one("equalize", data, 0)


@_built_in("auto_contrast")
def auto_contrast(data: DataNode, _: None) -> DataNode:
    """Stretch each channel of each frame so that it reaches from 0 to 255."""
    return _one("auto_contrast", data, 0)


@_built_in("identity")
def identity(data: DataNode, _: None) -> DataNode:
    """Change nothing."""
    return data
