"""Operators that crop, mirror and normalise images."""

import functools

import numpy as np

from batonpipe_executor.api.data import DType, Sample, Shape
from batonpipe_executor.api.operators import Floats, LazySample, OutputType, Varying

from ...frontend.operator import per_sample
from ...kernels.copy.gather import Arrangement, Border
from ...kernels.copy.view import arrange
from ..tensor.slice import BoundsPolicy, bound, with_fill
from .crop_windows import CROP_RULE, Rounding, crop_window, image_layout

_FLOAT32 = OutputType(np.dtype(np.float32))


@per_sample
def flip(
    image: LazySample,
    *,
    horizontal: Varying[bool] = True,
    vertical: Varying[bool] = False,
    depthwise: Varying[bool] = False,
) -> Sample:
    """Mirror each sample along its width, its height, its depth if it has one, or several."""
    layout = image_layout(image.layout, len(image.shape))
    wanted = {"W": horizontal, "H": vertical, "D": depthwise}
    axes = [axis for axis, name in enumerate(layout) if wanted.get(name)]
    return Sample(arrange(image.data, Arrangement.identity(image.shape).mirrored(axes)), layout)


@per_sample(exclusive=[CROP_RULE])
def crop(
    image: LazySample,
    *,
    crop: Varying[Floats | None] = None,
    crop_d: Varying[float] = 0.0,
    crop_h: Varying[float] = 0.0,
    crop_w: Varying[float] = 0.0,
    crop_pos_x: Varying[float] = 0.5,
    crop_pos_y: Varying[float] = 0.5,
    crop_pos_z: Varying[float] = 0.5,
    rounding: Rounding = "round",
    out_of_bounds_policy: BoundsPolicy = "error",
    fill_values: Floats = (0.0,),
    dtype: DType | None = None,
) -> Sample:
    """Cut out a window of `crop=(height, width)`, or of `crop_h` by `crop_w`.

    `crop_pos_*` slide it from the top left (0) to the bottom right (1). Where it is larger than the
    image, `out_of_bounds_policy` says whether to fail, pad with `fill_values`, or trim it.
    """
    layout = image_layout(image.layout, len(image.shape), "DHWC")
    sizes, positions = (crop_d, crop_h, crop_w), (crop_pos_z, crop_pos_y, crop_pos_x)
    window = crop_window(image.shape, layout, crop, sizes, positions, rounding)
    how = bound(image.shape, layout, *window, out_of_bounds_policy, fill_values)
    return Sample(arrange(image.data, how, dtype, truncates=True), layout)


@per_sample(exclusive=[CROP_RULE])
def crop_mirror_normalize(
    image: LazySample,
    *,
    crop: Varying[Floats | None] = None,
    crop_d: Varying[float] = 0.0,
    crop_h: Varying[float] = 0.0,
    crop_w: Varying[float] = 0.0,
    crop_pos_x: Varying[float] = 0.5,
    crop_pos_y: Varying[float] = 0.5,
    crop_pos_z: Varying[float] = 0.5,
    rounding: Rounding = "round",
    out_of_bounds_policy: BoundsPolicy = "error",
    fill_values: Floats = (0.0,),
    mirror: Varying[bool] = False,
    mean: Varying[Floats] = (0.0,),
    std: Varying[Floats] = (1.0,),
    scale: float = 1.0,
    shift: float = 0.0,
    output_layout: str = "CHW",
    pad_output: bool = False,
    dtype: OutputType = _FLOAT32,
) -> Sample:
    """Crop as `crop` does, mirror left to right, and give `scale * (x - mean) / std + shift`.

    `mean` and `std` have one value, or one per channel. The axes are put in the order of
    `output_layout`, and `pad_output` adds channels up to a power of two. They are 0 or, under the
    policy "pad", `fill_values`.
    """
    how, layout = _plan(
        image.shape,
        image.layout,
        (crop, (crop_d, crop_h, crop_w), (crop_pos_z, crop_pos_y, crop_pos_x), rounding),
        (out_of_bounds_policy, fill_values, pad_output),
        (mean, std, scale, shift),
        mirror,
        output_layout,
    )
    return Sample(arrange(image.data, how, dtype), layout)


@functools.lru_cache(maxsize=256)
def _plan(
    extents: Shape,
    layout: str,
    window: tuple[Floats | None, Floats, Floats, Rounding],
    padding: tuple[BoundsPolicy, Floats, bool],
    normalization: tuple[Floats, Floats, float, float],
    mirror: bool,
    output_layout: str,
) -> tuple[Arrangement, str]:
    """Return the copy's arrangement and layout. After a resize, most samples share one plan."""
    layout = image_layout(layout, len(extents), "DHWC")
    output_layout = output_layout or layout
    if sorted(output_layout) != sorted(layout):
        raise ValueError(f'output_layout "{output_layout}" must reorder the input\'s "{layout}".')
    axis = layout.find("C")
    channels = extents[axis] if axis >= 0 else 1
    policy, fill, pad_channels = padding
    fill = fill if policy in ("pad", "constant") else (0.0,)
    how = bound(extents, layout, *crop_window(extents, layout, *window), policy, fill[:1])
    mean, scale = _affine(channels, *normalization)

    padded = 1 << (channels - 1).bit_length() if pad_channels else channels
    if padded > channels:
        if how.border > Border.CONSTANT:
            raise ValueError(f'pad_output pads with constants, so it excludes "{policy}".')
        how = how._replace(shape=(*how.shape[:axis], padded, *how.shape[axis + 1 :]))
        if len(mean) > 1:
            mean, scale = (values + (0.0,) * (padded - channels) for values in (mean, scale))
        if len(fill) == channels > 1:
            fill += (0.0,) * (padded - channels)
    if padded > channels or how.border is Border.CONSTANT:
        how = with_fill(how, layout, fill)
    how = how._replace(channel_axis=axis, mean=mean, scale=scale)
    how = how.mirrored([layout.index("W")] if mirror else [])
    return how.transposed([layout.index(name) for name in output_layout]), output_layout


def _affine(
    channels: int, mean: Floats, std: Floats, scale: float, shift: float
) -> tuple[Floats, Floats]:
    """Fold `std` and `shift` in, and return the mean and scale for `(x - mean) * scale`."""
    if not {len(mean), len(std)} <= {1, channels}:
        raise ValueError(
            f"mean has {len(mean)} values and std {len(std)}, for an image of {channels} channels. "
            "Give one value, or one per channel."
        )
    if 0 in std or scale == 0:
        raise ValueError("std and scale cannot be 0.")
    means, stds = np.broadcast_arrays(np.array(mean, np.float32), np.array(std, np.float32))
    means, stds = means.astype(float), stds.astype(float)
    return tuple((means - shift * stds / scale).tolist()), tuple((scale / stds).tolist())
