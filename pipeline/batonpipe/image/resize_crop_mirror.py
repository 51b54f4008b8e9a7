"""The operator that resizes, crops and mirrors, under its two names."""

from batonpipe_executor.data.batch import DType, Sample
from batonpipe_executor.graph.arguments import LazySample, Varying

from .. import types
from ..kernels.convert import single
from ..operators import OperatorFunction, per_sample
from ..tensor.windows import Floats
from ..types import DALIInterpType
from .resize import SIZE_RULES, Filters, plan_resize, resample
from .sizes import Mode
from .windows import CROP_RULE, Rounding, crop_window, image_layout

_LARGEST = 2**24


def _define(name: str, antialiases: bool) -> OperatorFunction:
    def implementation(
        image: LazySample,
        *,
        size: Varying[Floats | None] = None,
        resize_x: Varying[float | None] = None,
        resize_y: Varying[float | None] = None,
        resize_z: Varying[float | None] = None,
        resize_shorter: Varying[float | None] = None,
        resize_longer: Varying[float | None] = None,
        mode: Mode = "default",
        max_size: Floats | None = None,
        roi_start: Varying[Floats | None] = None,
        roi_end: Varying[Floats | None] = None,
        roi_relative: bool = False,
        subpixel_scale: bool = True,
        crop: Varying[Floats | None] = None,
        crop_d: Varying[float] = 0.0,
        crop_h: Varying[float] = 0.0,
        crop_w: Varying[float] = 0.0,
        crop_pos_x: Varying[float] = 0.5,
        crop_pos_y: Varying[float] = 0.5,
        crop_pos_z: Varying[float] = 0.5,
        rounding: Rounding = "round",
        mirror: Varying[int] = 0,
        interp_type: Varying[DALIInterpType] = types.INTERP_LINEAR,
        min_filter: Varying[DALIInterpType | None] = None,
        mag_filter: Varying[DALIInterpType | None] = None,
        antialias: bool = antialiases,
        dtype: DType | None = None,
    ) -> Sample:
        """Resize as `resize` does, crop the result as `crop` does, and mirror it, in one pass.

        The arguments are those of the two. `mirror` is a sum of 1 for the width, 2 for the height
        and 4 for the depth. A window larger than the resized image shows what lies around the ROI,
        and then repeats the edge. `fast_resize_crop_mirror` is the same without `antialias`.
        """
        layout = image_layout(image.layout, len(image.shape))
        first, resized, spans = plan_resize(
            *(image.shape, layout, size, (resize_z, resize_y, resize_x)),
            *(resize_shorter, resize_longer, mode, max_size),
            *((roi_start, roi_end, roi_relative), subpixel_scale),
        )
        ndim, sides = len(resized), (crop_d, crop_h, crop_w)
        if not all(abs(side) < _LARGEST for side in crop or sides):
            raise ValueError(f"a side of the crop is not a number below {_LARGEST:,}.")
        positions = crop_pos_z, crop_pos_y, crop_pos_x
        starts, counts = crop_window((*resized,), "DHW"[-ndim:], crop, sides, positions, rounding)
        filters, axes = Filters(interp_type, min_filter, mag_filter, antialias), []
        for axis, (start, end) in enumerate(spans):
            scale = single(end - start) / max(resized[axis], 1)
            edges = [single(start + (starts[axis] + n) * scale) for n in (0, counts[axis])]
            low, high = reversed(edges) if mirror >> (ndim - 1 - axis) & 1 else edges
            axes.append(filters.axis(low, high, counts[axis]))
        return Sample(resample(image.data, first, counts, axes, dtype), layout)

    implementation.__name__ = implementation.__qualname__ = name
    return per_sample(exclusive=[*SIZE_RULES, CROP_RULE])(implementation)


resize_crop_mirror = _define("resize_crop_mirror", antialiases=True)
fast_resize_crop_mirror = _define("fast_resize_crop_mirror", antialiases=False)
