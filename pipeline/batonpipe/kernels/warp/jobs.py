"""The tables that the geometry kernels read.

`warp.cu` declares the same structs. Sources and targets are contiguous, except a piece's.
"""

import numpy as np

from ..common.tables import MAX_AXES

TILE = 256
"""DALI adds up source coordinates along a row, and starts afresh after this many pixels."""

WARP_JOB = np.dtype(
    [
        ("source", "i8"),
        ("target", "i8"),
        ("extents", "i8", 3),  # the source's depth, height and width
        ("sizes", "i8", 3),  # and the target's
        ("channels", "i8"),
        ("ndim", "i8"),
        ("fill", "i8"),  # where a pixel of the fill value begins, or -1 to repeat the edge
        ("matrix", "f4", 12),  # three rows, from the target's (x, y, z, 1) to the source's
    ]
)

GRID_JOB = np.dtype(
    [
        ("source", "i8"),
        ("target", "i8"),
        ("planes", "i8"),
        ("height", "i8"),
        ("width", "i8"),
        ("pixel_bytes", "i8"),
        ("cos", "f4"),  # these four count in tiles
        ("sin", "f4"),
        ("shift_x", "f4"),
        ("shift_y", "f4"),
        ("ratio", "f4"),
    ],
    align=True,
)

POINTS_JOB = np.dtype(
    [(name, "i8") for name in ("source", "target", "count", "inputs", "outputs", "matrix")]
)

COLLAGE_JOB = np.dtype(
    [(name, "i8") for name in ("target", "count", "ndim", "first_piece", "pieces")]
    + [("shape", "i8", MAX_AXES)]
)

PIECE = np.dtype(
    [
        ("source", "i8"),  # an address, or 0 to read from the table of fill values
        ("fill", "i8"),
        ("start", "i8", MAX_AXES),
        ("end", "i8", MAX_AXES),
        ("stride", "i8", MAX_AXES),
    ]
)
