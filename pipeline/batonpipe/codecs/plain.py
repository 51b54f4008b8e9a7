"""Finds the files of a batch that are ordinary JPEGs, or whose pixels a cache has kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, Batch
from batonpipe_executor.trace import OperatorRecord

from .encoded import codec
from .header import reductions


@dataclass
class Sources:
    files: Sequence[Array]
    arguments: Mapping[str, Any]
    sizes: Array
    """Heights and widths, which are 0 for a file that needs the ordinary decoder."""
    places: Array
    """The address and length of each file, or the address of its kept pixels."""
    is_progressive: Array | None = None
    reductions: Array | None = None
    kept: list[Array | None] | None = None

    @classmethod
    def open(
        cls, batch: Batch, arguments: Mapping[str, Any], record: OperatorRecord
    ) -> "Sources | None":
        files, places = batch.arrays, getattr(batch, "places", None)
        if batch.dtype != np.uint8 or codec("libjpeg").load() is None:
            return None
        if places is None:
            places = np.array([(f.ctypes.data, f.size * (f.strides == (1,))) for f in files], "i8")
        if arguments["cache_size"] or arguments["cache_policy"] != "score":
            if not record.memos:
                return None
            from ..kernels.digest import digests

            # Misses take the steps as written, which fill the cache.
            kept, places = record.memos[0].get_kept(digests(places))
            return cls(files, arguments, places[:, 1:], places, kept=kept)
        sizes, is_progressive = codec("jpeg").plain_headers(
            files, places, arguments["adjust_orientation"]
        )
        sizes[sizes[:, 0] * sizes[:, 1] > min(arguments["max_pixels"], 2**62)] = 0
        factors = None
        if (min_size := arguments["min_size"]) is not None:
            factors, sizes = reductions(sizes * (min_size > 0), min_size)
        return cls(files, arguments, sizes, places, is_progressive, factors)
