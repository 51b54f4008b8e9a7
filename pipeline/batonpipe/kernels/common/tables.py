"""The job tables that several families share. `resample.cu` and `copy.cu` mirror them."""

import enum

import numpy as np

MAX_AXES = 8
MOST_CHANNELS = 4
"""A longer last axis is handled as a row, not as the channels of a pixel."""
USUAL_SCRATCH = 1 << 17
LANES, BLOCK = 16, 64
"""A cache line holds `LANES` floats, and the host adds up `BLOCK` at a time in registers."""


NEAREST, NEAREST_ROW, TRIANGLE, CUBIC, LANCZOS, GAUSSIAN = range(6)

AXIS = np.dtype(
    [
        ("origin", "f8"),  # the source coordinate of the whole output's leading edge
        ("scale", "f8"),  # source pixels per output pixel, negative to flip
        ("radius", "f8"),
        ("filter", "i8"),
        ("start", "i8"),  # the pixel of the whole output that is written first
        ("step", "i8"),  # 1, or -1 to mirror
        ("count", "i8"),
        ("shift", "i8"),  # where the part of the source that is present begins
        ("extent", "i8"),  # and how long it is
        ("taps", "i8"),  # `taps.py` fills in this field and the next two
        ("firsts", "i8"),
        ("weights", "i8"),
    ]
)

RESAMPLE_JOB = np.dtype(
    [
        ("source", "i8"),  # planes of rows of pixels of channels; strides count elements
        ("source_plane", "i8"),
        ("source_row", "i8"),
        ("target", "i8"),
        ("target_plane", "i8"),
        ("target_row", "i8"),
        ("target_channel", "i8"),  # 0 for interleaved channels
        ("planes", "i8"),
        ("channels", "i8"),
        ("affine", "i8"),  # where this job's means, and then its scales, begin
        ("low", "f4"),  # if low < high, round and clamp to this range before normalising
        ("high", "f4"),
    ]
)

GATHER_JOB = np.dtype(
    [
        ("source", "i8"),
        ("target", "i8"),
        ("count", "i8"),
        ("ndim", "i8"),
        ("border", "i8"),
        ("channel_axis", "i8"),  # -1 for none
        ("channels", "i8"),
        ("affine", "i8"),  # -1 for none
        ("fill", "i8"),
        ("truncates", "i8"),
        ("shape", "i8", MAX_AXES),  # these five are by output axis
        ("extent", "i8", MAX_AXES),
        ("stride", "i8", MAX_AXES),
        ("start", "i8", MAX_AXES),
        ("step", "i8", MAX_AXES),
    ]
)

CALL = np.dtype(
    [
        ("jobs", "i8"),
        ("other", "i8"),  # the resampler's axes, or the decoder's functions
        ("affine", "i8"),
        ("first", "i8"),  # the kernel counts this up to `stop`
        ("stop", "i8"),
        ("base", "i8"),  # is added to the address of decoded pixels
        ("scratch", "i8"),
        ("room", "i8"),  # if this is too little, the kernel returns how much it needs
    ]
)


class LevelMapping(enum.IntEnum):
    """How a table of levels follows from the histograms."""

    EQUALIZE = 0
    STRETCH = 1
    """Levels are mapped linearly, the darkest to 0 and the brightest to 255."""
    CONTRAST = 2
    """Levels are scaled by a gain about the mean grey of one channel or three."""
