"""The operator that takes a window along any axes."""

from batonpipe_executor.data.batch import DType, Sample
from batonpipe_executor.graph.arguments import HostSample, LazySample, Varying

from ..kernels.view import arrange
from ..operators import per_sample
from .windows import SLICE_RULES, Floats, Ints, Policy, bound, slice_window


@per_sample(exclusive=SLICE_RULES)
def slice(
    data: LazySample,
    anchor: HostSample | None = None,
    shape_input: HostSample | None = None,
    *,
    start: Varying[Ints | None] = None,
    rel_start: Varying[Floats | None] = None,
    end: Varying[Ints | None] = None,
    rel_end: Varying[Floats | None] = None,
    shape: Varying[Ints | None] = None,
    rel_shape: Varying[Floats | None] = None,
    axes: Varying[Ints | None] = None,
    axis_names: str | None = None,
    normalized_anchor: bool = True,
    normalized_shape: bool = True,
    out_of_bounds_policy: Policy = "error",
    fill_values: Floats = (0.0,),
    dtype: DType | None = None,
) -> Sample:
    """Cut a window out of each sample.

    Give its start and its end or shape, each in elements or (`rel_`) as a fraction of the extent,
    or give start and shape as two more inputs, which count as fractions if they are floats and
    `normalized_*` is set. Values are listed for `axis_names` or `axes`: by default width, height.
    """
    starts, lengths = slice_window(
        *(data, anchor, shape_input, (normalized_anchor, normalized_shape), axes, axis_names),
        start=start,
        rel_start=rel_start,
        end=end,
        rel_end=rel_end,
        shape=shape,
        rel_shape=rel_shape,
    )
    how = bound(data.shape, data.layout, starts, lengths, out_of_bounds_policy, fill_values)
    return data.with_data(arrange(data.data, how, dtype, truncates=True))
