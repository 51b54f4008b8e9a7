"""Written by tools/generate.py. Change the operators, and run `make generate`."""

# ruff: noqa: E501

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import types
from .data_node import DataNode

_T = TypeVar("_T")
_Many: TypeAlias = _T | Sequence[_T] | NDArray[Any]
_Numbers: TypeAlias = float | np.generic | NDArray[Any] | Sequence[_Numbers]
_Input: TypeAlias = DataNode | types.ScalarConstant | _Numbers
_DType: TypeAlias = types.DALIDataType | DTypeLike
_Path: TypeAlias = str | os.PathLike[str]

class _CastHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    output_dtype: Any
    seed: Any

class _CropHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    image_type: Any
    output_dtype: Any
    seed: Any

class _DecodersImageHints(TypedDict, total=False):
    affine: Any
    bytes_per_sample_hint: Any
    cache_batch_copy: Any
    cache_debug: Any
    cache_threshold: Any
    cache_type: Any
    device_memory_padding: Any
    device_memory_padding_jpeg2k: Any
    host_memory_padding: Any
    host_memory_padding_jpeg2k: Any
    hw_decoder_load: Any
    hybrid_huffman_threshold: Any
    jpeg_fancy_upsampling: Any
    memory_stats: Any
    output_dtype: Any
    preallocate_height_hint: Any
    preallocate_width_hint: Any
    seed: Any
    split_stages: Any
    use_chunk_allocator: Any

class _DecodersImageRandomCropHints(TypedDict, total=False):
    affine: Any
    bytes_per_sample_hint: Any
    cache_batch_copy: Any
    cache_debug: Any
    cache_threshold: Any
    cache_type: Any
    device_memory_padding: Any
    device_memory_padding_jpeg2k: Any
    host_memory_padding: Any
    host_memory_padding_jpeg2k: Any
    hw_decoder_load: Any
    hybrid_huffman_threshold: Any
    jpeg_fancy_upsampling: Any
    memory_stats: Any
    output_dtype: Any
    preallocate_height_hint: Any
    preallocate_width_hint: Any
    split_stages: Any
    use_chunk_allocator: Any

class _FlipHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    seed: Any

class _RandomCoinFlipHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    output_dtype: Any

class _RandomResizedCropHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    minibatch_size: Any
    output_dtype: Any
    temp_buffer_hint: Any

class _ReadersFileHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    dont_use_mmap: Any
    initial_fill: Any
    lazy_init: Any
    prefetch_queue_depth: Any
    read_ahead: Any
    shuffle_after_epoch_seed: Any
    skip_cached_images: Any
    tensor_init_bytes: Any

class _ResizeHints(TypedDict, total=False):
    bytes_per_sample_hint: Any
    image_type: Any
    minibatch_size: Any
    output_dtype: Any
    seed: Any
    temp_buffer_hint: Any

@overload
def cast(
    data: _Input,
    /,
    *,
    dtype: _DType,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_CastHints],
) -> DataNode:
    """Convert to another type, rounding to the nearest value and clamping to the type's range."""

@overload
def cast(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def crop(
    image: _Input,
    /,
    *,
    crop: _Many[float] | DataNode | None = None,
    crop_d: float | DataNode | None = 0.0,
    crop_h: float | DataNode | None = 0.0,
    crop_w: float | DataNode | None = 0.0,
    crop_pos_x: float | DataNode | None = 0.5,
    crop_pos_y: float | DataNode | None = 0.5,
    crop_pos_z: float | DataNode | None = 0.5,
    rounding: str | None = "round",
    out_of_bounds_policy: str | None = "error",
    fill_values: _Many[float] | None = (0.0,),
    dtype: _DType | None = None,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_CropHints],
) -> DataNode:
    """Cut out a window of `crop=(height, width)`, or of `crop_h` by `crop_w`.

    `crop_pos_*` slide it from the top left (0) to the bottom right (1). Where it is larger than the
    image, `out_of_bounds_policy` says whether to fail, pad with `fill_values`, or trim it.
    """

@overload
def crop(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def crop_mirror_normalize(
    image: _Input,
    /,
    *,
    crop: _Many[float] | DataNode | None = None,
    crop_d: float | DataNode | None = 0.0,
    crop_h: float | DataNode | None = 0.0,
    crop_w: float | DataNode | None = 0.0,
    crop_pos_x: float | DataNode | None = 0.5,
    crop_pos_y: float | DataNode | None = 0.5,
    crop_pos_z: float | DataNode | None = 0.5,
    rounding: str | None = "round",
    out_of_bounds_policy: str | None = "error",
    fill_values: _Many[float] | None = (0.0,),
    mirror: bool | int | DataNode | None = False,
    mean: _Many[float] | DataNode | None = (0.0,),
    std: _Many[float] | DataNode | None = (1.0,),
    scale: float | None = 1.0,
    shift: float | None = 0.0,
    output_layout: str | None = "CHW",
    pad_output: bool | int | None = False,
    dtype: _DType | None = types.FLOAT,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_CropHints],
) -> DataNode:
    """Crop as `crop` does, mirror left to right, and give `scale * (x - mean) / std + shift`.

    `mean` and `std` have one value, or one per channel. The axes are put in the order of
    `output_layout`, and `pad_output` adds channels up to a power of two. They are 0 or, under the
    policy "pad", `fill_values`.
    """

@overload
def crop_mirror_normalize(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
def external_source(
    source: Any = None,
    num_outputs: int | None = None,
    *,
    cycle: Any = None,
    name: str | None = None,
    device: str | None = "cpu",
    layout: Any = None,
    dtype: Any = None,
    ndim: Any = None,
    cuda_stream: Any = None,
    blocking: bool | int | None = None,
    batch: bool | int | None = None,
    repeat_last: bool | int | None = False,
    parallel: bool | int | None = None,
    no_copy: bool | int | None = None,
    prefetch_queue_depth: int | None = None,
    batch_info: bool | int | None = None,
    seed: int | None = None,
    preserve: bool | None = False,
    **more: Any,
) -> Any:
    """Take batches from Python. docs/sources.md says how each kind of source resumes.

    Args:
        source: A function, an iterable, or a generator function; without one, use `feed_input`. A
            function with a parameter gets a `SampleInfo`, or else the batch's number in the epoch.
            It may also ask for `rng`. `StopIteration` ends the epoch.
        num_outputs: The source gives tuples of this length, and a list of nodes is returned.
        cycle: At an iterable's end: "no" stays there, "quiet" or True starts it again, and "raise"
            ends the epoch and starts it again after `reset()`.
        layout, dtype, ndim: For all outputs, or a list. The first is set, the others are checked.
        cuda_stream: If given, GPU arrays are read only after the work on all streams.
        blocking, repeat_last: When nothing has been fed, wait for it, or use the last batch again.
        batch: Whether the source gives whole batches, which may be short. The default is True, or
            False with `parallel`.
        parallel: Run it in `py_num_workers` processes, `prefetch_queue_depth` batches ahead.
        no_copy: A promise that the arrays stay unchanged until their batch is delivered.
        batch_info: Give a batch function a `BatchInfo` in place of the number.
    """

@overload
def flip(
    image: _Input,
    /,
    *,
    horizontal: bool | int | DataNode | None = True,
    vertical: bool | int | DataNode | None = False,
    depthwise: bool | int | DataNode | None = False,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_FlipHints],
) -> DataNode:
    """Mirror each sample along its width, its height, its depth if it has one, or several."""

@overload
def flip(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def peek_image_shape(
    encoded: _Input,
    /,
    *,
    image_type: types.DALIImageType | None = types.RGB,
    adjust_orientation: bool | int | None = True,
    dtype: _DType | None = types.INT64,
    max_pixels: int | None = 536870912,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_CastHints],
) -> DataNode:
    """The height, width and channels that `decoders.image` would give, read from the header."""

@overload
def peek_image_shape(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
def python_function(
    *inputs: Any,
    function: Callable[..., Any],
    num_outputs: int | None = 1,
    batch_processing: bool | int | None = False,
    output_layouts: Any = None,
    thread_safe: bool | int | None = False,
    preserve: bool | None = True,
    seed: int | None = None,
    name: str | None = None,
    device: str | None = None,
    **more: Any,
) -> Any:
    """Call a function on each sample's arrays: NumPy's, or CuPy's on the GPU.

    Args:
        function: It returns an array, or a tuple of `num_outputs`. With a parameter `rng`, it gets
            a NumPy generator that follows the sample. An object's `state_dict` is checkpointed.
        batch_processing: Call it once per batch, with a list for each input and for `rng`.
        output_layouts: One layout for all outputs, or a list for the first of them.
        thread_safe: Allow several calls at once. Otherwise they take turns, in the samples' order.
        preserve: Run it even if no output needs it.
    """

@overload
def random_resized_crop(
    image: _Input,
    /,
    *,
    size: _Many[int],
    random_area: _Many[float] | None = (0.08, 1.0),
    random_aspect_ratio: _Many[float] | None = (0.75, 1.3333333333333333),
    num_attempts: int | None = 10,
    interp_type: types.DALIInterpType | DataNode | None = types.INTERP_LINEAR,
    min_filter: types.DALIInterpType | DataNode | None = None,
    mag_filter: types.DALIInterpType | DataNode | None = None,
    antialias: bool | int | None = True,
    dtype: _DType | None = None,
    seed: int | None = None,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_RandomResizedCropHints],
) -> DataNode:
    """Resize a random window to `size=(height, width)`, and note it in the trace as "window".

    Its share of the area comes from `random_area`, and its width over height from
    `random_aspect_ratio`. If none fits in `num_attempts` tries, the largest that does is taken.
    """

@overload
def random_resized_crop(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def reshape(
    data: _Input,
    shape_input: _Input | None = None,
    /,
    *,
    shape: _Many[int] | DataNode | None = None,
    rel_shape: _Many[float] | DataNode | None = None,
    src_dims: _Many[int] | DataNode | None = None,
    layout: str | None = None,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_FlipHints],
) -> DataNode:
    """Give the same elements another shape or layout.

    The shape is `shape`, the second input, or the extents of the axes `src_dims` (-1 inserts one)
    times `rel_shape`. One negative extent takes what is left. Without `layout`, the layout is kept
    if the number of axes is.
    """

@overload
def reshape(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def resize(
    image: _Input,
    /,
    *,
    size: _Many[float] | DataNode | None = None,
    resize_x: float | DataNode | None = None,
    resize_y: float | DataNode | None = None,
    resize_z: float | DataNode | None = None,
    resize_shorter: float | DataNode | None = None,
    resize_longer: float | DataNode | None = None,
    mode: str | None = "default",
    max_size: _Many[float] | None = None,
    roi_start: _Many[float] | DataNode | None = None,
    roi_end: _Many[float] | DataNode | None = None,
    roi_relative: bool | int | None = False,
    subpixel_scale: bool | int | None = True,
    interp_type: types.DALIInterpType | DataNode | None = types.INTERP_LINEAR,
    min_filter: types.DALIInterpType | DataNode | None = None,
    mag_filter: types.DALIInterpType | DataNode | None = None,
    antialias: bool | int | None = True,
    dtype: _DType | None = None,
    save_attrs: bool | int | None = False,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_ResizeHints],
) -> Any:
    """Resize each image, or its region from `roi_start` to `roi_end`.

    Give `size=(height, width)`, sizes by axis, or the length of the shorter or longer side. An axis
    left at 0 keeps the aspect ratio (`mode="default"`) or its size (`"stretch"`); `"not_larger"`
    and `"not_smaller"` always keep the ratio. `max_size` caps the result; a negative size flips.
    With `subpixel_scale`, a fractional size keeps its exact scale, and the region gives way.

    `min_filter` and `mag_filter` replace `interp_type` for shrinking and enlarging. `dtype` is the
    input's or FLOAT. `save_attrs` adds the input's spatial shape as a second output.
    """

@overload
def resize(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def slice(
    data: _Input,
    anchor: _Input | None = None,
    shape_input: _Input | None = None,
    /,
    *,
    start: _Many[int] | DataNode | None = None,
    rel_start: _Many[float] | DataNode | None = None,
    end: _Many[int] | DataNode | None = None,
    rel_end: _Many[float] | DataNode | None = None,
    shape: _Many[int] | DataNode | None = None,
    rel_shape: _Many[float] | DataNode | None = None,
    axes: _Many[int] | DataNode | None = None,
    axis_names: str | None = None,
    normalized_anchor: bool | int | None = True,
    normalized_shape: bool | int | None = True,
    out_of_bounds_policy: str | None = "error",
    fill_values: _Many[float] | None = (0.0,),
    dtype: _DType | None = None,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_CropHints],
) -> DataNode:
    """Cut a window out of each sample.

    Give its start and its end or shape, each in elements or (`rel_`) as a fraction of the extent,
    or give start and shape as two more inputs, which count as fractions if they are floats and
    `normalized_*` is set. Values are listed for `axis_names` or `axes`: by default width, height.
    """

@overload
def slice(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
@overload
def transpose(
    data: _Input,
    /,
    *,
    perm: _Many[int] | None = None,
    transpose_layout: bool | int | None = True,
    output_layout: str | None = None,
    name: str | None = None,
    device: str | None = None,
    preserve: bool | None = False,
    **hints: Unpack[_FlipHints],
) -> DataNode:
    """Make axis `perm[i]` the i-th axis; by default, reverse the axes.

    The layout follows the axes, unless `output_layout` is given or `transpose_layout` is off.
    """

@overload
def transpose(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...

class decoders:
    @overload
    @staticmethod
    def image(
        encoded: _Input,
        /,
        *,
        output_type: types.DALIImageType | None = types.RGB,
        dtype: _DType | None = types.UINT8,
        adjust_orientation: bool | int | None = True,
        use_fast_idct: bool | int | None = False,
        palette_indices: bool | int | None = False,
        max_pixels: int | None = 536870912,
        min_size: int | None = None,
        cache_size: float | None = 0.0,
        cache_policy: str | None = "score",
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_DecodersImageHints],
    ) -> DataNode:
        """Decode JPEG, PNG, WebP, BMP, TIFF, PNM, GIF or JPEG 2000 into an HWC image.

        Values span the range of `dtype`, or 0 to 1 for floats. `adjust_orientation` applies the EXIF
        orientation, and `use_fast_idct` allows libjpeg's faster, less exact transform.

        `palette_indices` reads a mask: one channel of palette indices or grey levels, unscaled in any
        `dtype`. An image of more than `max_pixels` pixels is refused from its header.

        With `min_size`, a JPEG comes at 1/2, 1/4 or 1/8 of its size if its shorter side keeps that many
        pixels. `cache_size` keeps up to that many MiB of decoded images, chosen by `cache_policy`.
        """
    @overload
    @staticmethod
    def image(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
    @overload
    @staticmethod
    def image_crop(
        encoded: _Input,
        /,
        *,
        crop: _Many[float] | DataNode | None = None,
        crop_d: float | DataNode | None = 0.0,
        crop_h: float | DataNode | None = 0.0,
        crop_w: float | DataNode | None = 0.0,
        crop_pos_x: float | DataNode | None = 0.5,
        crop_pos_y: float | DataNode | None = 0.5,
        crop_pos_z: float | DataNode | None = 0.5,
        rounding: str | None = "round",
        output_type: types.DALIImageType | None = types.RGB,
        dtype: _DType | None = types.UINT8,
        adjust_orientation: bool | int | None = True,
        use_fast_idct: bool | int | None = False,
        palette_indices: bool | int | None = False,
        max_pixels: int | None = 536870912,
        cache_size: float | None = 0.0,
        cache_policy: str | None = "score",
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_DecodersImageHints],
    ) -> DataNode:
        """`decoders.image` followed by `crop`."""
    @overload
    @staticmethod
    def image_crop(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
    @overload
    @staticmethod
    def image_random_crop(
        encoded: _Input,
        /,
        *,
        random_area: _Many[float] | None = (0.08, 1.0),
        random_aspect_ratio: _Many[float] | None = (0.75, 1.3333333333333333),
        num_attempts: int | None = 10,
        output_type: types.DALIImageType | None = types.RGB,
        dtype: _DType | None = types.UINT8,
        adjust_orientation: bool | int | None = True,
        use_fast_idct: bool | int | None = False,
        palette_indices: bool | int | None = False,
        max_pixels: int | None = 536870912,
        min_size: int | None = None,
        cache_size: float | None = 0.0,
        cache_policy: str | None = "score",
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_DecodersImageRandomCropHints],
    ) -> DataNode:
        """`decoders.image` of a window chosen as in `random_resized_crop`, noted in the trace."""
    @overload
    @staticmethod
    def image_random_crop(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
    @overload
    @staticmethod
    def image_slice(
        encoded: _Input,
        anchor: _Input | None = None,
        shape_input: _Input | None = None,
        /,
        *,
        start: _Many[int] | DataNode | None = None,
        rel_start: _Many[float] | DataNode | None = None,
        end: _Many[int] | DataNode | None = None,
        rel_end: _Many[float] | DataNode | None = None,
        shape: _Many[int] | DataNode | None = None,
        rel_shape: _Many[float] | DataNode | None = None,
        axes: _Many[int] | DataNode | None = None,
        axis_names: str | None = None,
        normalized_anchor: bool | int | None = True,
        normalized_shape: bool | int | None = True,
        output_type: types.DALIImageType | None = types.RGB,
        dtype: _DType | None = types.UINT8,
        adjust_orientation: bool | int | None = True,
        use_fast_idct: bool | int | None = False,
        palette_indices: bool | int | None = False,
        max_pixels: int | None = 536870912,
        cache_size: float | None = 0.0,
        cache_policy: str | None = "score",
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_DecodersImageHints],
    ) -> DataNode:
        """`decoders.image` followed by `slice`."""
    @overload
    @staticmethod
    def image_slice(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...

class random:
    @overload
    @staticmethod
    def coin_flip(
        shape_like: _Input | None = None,
        /,
        *,
        probability: float | DataNode | None = 0.5,
        shape: _Many[int] | DataNode | None = None,
        dtype: _DType | None = types.INT32,
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_RandomCoinFlipHints],
    ) -> DataNode:
        """Draw 1 with this probability, else 0: a scalar, or of `shape` or like the input."""
    @overload
    @staticmethod
    def coin_flip(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
    @overload
    @staticmethod
    def normal(
        shape_like: _Input | None = None,
        /,
        *,
        mean: float | DataNode | None = 0.0,
        stddev: float | DataNode | None = 1.0,
        shape: _Many[int] | DataNode | None = None,
        dtype: _DType | None = types.FLOAT,
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_RandomCoinFlipHints],
    ) -> DataNode:
        """Draw from a normal distribution: a scalar, or an array of `shape` or like the input."""
    @overload
    @staticmethod
    def normal(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...
    @overload
    @staticmethod
    def uniform(
        shape_like: _Input | None = None,
        /,
        *,
        range: _Many[float] | DataNode | None = (-1.0, 1.0),
        values: _Many[float] | DataNode | None = None,
        shape: _Many[int] | DataNode | None = None,
        dtype: _DType | None = types.FLOAT,
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_RandomCoinFlipHints],
    ) -> DataNode:
        """Draw evenly from `range`, without its upper end, or from the list `values`.

        Each sample is a scalar, or has `shape` or the shape of the input. Integer types drop the
        fractions of `range` and then round each value, so they can reach its upper end.
        """
    @overload
    @staticmethod
    def uniform(inputs: list[DataNode], /, *more: Any, **arguments: Any) -> Any: ...

class readers:
    @staticmethod
    def dataset(
        dataset: Any,
        num_outputs: int | None = None,
        *,
        keys: Any = None,
        fingerprint: str | None = None,
        parallel: bool | int | None = False,
        random_shuffle: bool | int | None = False,
        shuffle_after_epoch: bool | int | None = False,
        shuffle_seed: int | None = None,
        num_shards: int | None = 1,
        shard_id: int | None = 0,
        pad_last_batch: bool | int | None = False,
        stick_to_shard: bool | int | None = False,
        sample_weights: _Many[float] | None = None,
        samples_per_epoch: int | None = None,
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **more: Any,
    ) -> Any:
        """Read any object with `__len__` and `__getitem__`, such as a torch or Hugging Face dataset.

        It shuffles, shards and resumes as `readers.file` does, with the same arguments.

        Args:
            dataset: Several threads index it at once. Items are arrays, tensors, numbers, bytes, text
                or PIL images, or tuples or dicts of those.
            num_outputs: The length of each item's tuple.
            keys: Which entries of each item become the outputs.
            fingerprint: Names the dataset's version, in place of what batonpipe can find out itself.
            parallel: Index it in `py_num_workers` processes, each with its own copy.
        """
    @staticmethod
    def file(
        *,
        file_root: _Path | None = None,
        file_list: _Path | None = None,
        files: _Many[str] | None = None,
        labels: _Many[float] | None = None,
        file_filters: _Many[str] | None = None,
        dir_filters: _Many[str] | None = None,
        case_sensitive_filter: bool | int | None = False,
        max_file_bytes: int | None = 2147483648,
        random_shuffle: bool | int | None = False,
        shuffle_after_epoch: bool | int | None = False,
        shuffle_seed: int | None = None,
        num_shards: int | None = 1,
        shard_id: int | None = 0,
        pad_last_batch: bool | int | None = False,
        stick_to_shard: bool | int | None = False,
        sample_weights: _Many[float] | None = None,
        samples_per_epoch: int | None = None,
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **hints: Unpack[_ReadersFileHints],
    ) -> list[DataNode]:
        """Read each file's bytes, and its label as an array of one element.

        The files come from one of three places:

        - `file_root` alone: each of its subfolders is a class, numbered in the order of their names.
          `dir_filters` and `file_filters` are glob patterns for the two levels. Hidden names are left
          out. A folder with no classes gives its own files, all labelled 0.
        - `file_list`: a text file with a name and a label on each line, or with names alone, which are
          labelled by position. Names are relative to `file_root`, or else to the list.
        - `files`, with `labels` or else labelled by position, relative to `file_root` if given.

        Labels are int32, or all float32 if any has a fraction. Files above `max_file_bytes` raise.
        """
    @staticmethod
    def mix(
        *readers: Any,
        weights: Any = None,
        random_shuffle: bool | int | None = False,
        shuffle_after_epoch: bool | int | None = False,
        shuffle_seed: int | None = None,
        num_shards: int | None = 1,
        shard_id: int | None = 0,
        pad_last_batch: bool | int | None = False,
        stick_to_shard: bool | int | None = False,
        sample_weights: _Many[float] | None = None,
        samples_per_epoch: int | None = None,
        seed: int | None = None,
        name: str | None = None,
        device: str | None = None,
        preserve: bool | None = False,
        **more: Any,
    ) -> Any:
        """Draw from several readers in fixed proportions, as one reader that shards and resumes.

        Every epoch has `samples_per_epoch` samples, by default as many as the readers together. None
        of a reader's items comes again before the epoch in which all of them have come.

        Args:
            readers: For each, the outputs to take from it. They must agree in number, type and axes.
                Order and shards are arguments of the mix, which shuffles unless told otherwise.
            weights: Each reader's share of the samples; by default its length.
        """

coin_flip = random.coin_flip
_experimental_decoders_image = decoders.image
_experimental_decoders_image_crop = decoders.image_crop
_experimental_decoders_image_random_crop = decoders.image_random_crop
_experimental_decoders_image_slice = decoders.image_slice
_experimental_peek_image_shape = peek_image_shape
file_reader = readers.file
image_decoder = decoders.image
image_decoder_crop = decoders.image_crop
image_decoder_random_crop = decoders.image_random_crop
image_decoder_slice = decoders.image_slice
normal_distribution = random.normal
uniform = random.uniform

class experimental:
    peek_image_shape = _experimental_peek_image_shape
    class decoders:
        image = _experimental_decoders_image
        image_crop = _experimental_decoders_image_crop
        image_random_crop = _experimental_decoders_image_random_crop
        image_slice = _experimental_decoders_image_slice
