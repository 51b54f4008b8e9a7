"""Videos, sequences, and arguments that vary by frame."""

import importlib.util

import numpy as np

from ..graphs import Feed
from ..videos import film
from . import FLOAT, add, varying
from .color import FILTERS, small, unnamed


def by_frame(*samples, dtype=np.float32):
    return lambda lib: lib.fn.per_frame(varying(*samples, dtype=dtype)(lib))


if importlib.util.find_spec("av"):
    FILMS = Feed([np.frombuffer(film(count=n, size=(16, 3 * n)), np.uint8) for n in (12, 5, 9)])
    LATER = {"start_frame": varying(9, -2, 3, dtype="i4"), "stride": varying(1, 3, 2, dtype="i4")}
    add(
        "decoders.video",
        [FILMS],
        {},
        LATER | {"sequence_length": 6, "fill_value": [1, 2, 3]},
        LATER | {"end_frame": 20, "pad_mode": "reflect_101"},
        {"start_frame": 2, "end_frame": 11, "pad_mode": "none"},
        {"frames": varying([11, 0, 11], [7], [30, -1], dtype="i4"), "pad_mode": "symmetric"},
        {"frames": [20, 3], "pad_mode": "edge"},
    )

CLIPS = small("FHWC")
add("per_frame", [unnamed(CLIPS)])
add("per_frame", [small("DHWC")], {"replace": True})
add("sequence_rearrange", [CLIPS], {"new_order": varying([1, 0], [1], [0, 1, 0], dtype="i4")})
add("element_extract", [CLIPS], {"element_map": [1, 0]})
add("element_extract", [unnamed(small("FW"))], {"element_map": 1})

FACTORS = by_frame([0.5, 1.5], [1.25], [0, 2])
add("color_twist", [CLIPS], {"hue": by_frame([9, 80], [0, 1], [-7, 3]), "contrast": FACTORS})
add("hsv", [CLIPS], {"value": FACTORS, "hue": varying(1, 20, 300)})
add("brightness_contrast", [CLIPS], {"brightness": FACTORS, "contrast_center": FACTORS})
SIGMAS = by_frame([0.5, 2], [1], [3, 1]), lambda lib: FACTORS(lib) + 0.5, varying(*[[0.5, 2]] * 3)
add("gaussian_blur", [CLIPS], *({"sigma": sigma} for sigma in SIGMAS), tolerance=2e-3)
SIZES = by_frame([[3, 5], [7, 3]], [[5, 3]], [[3, 3], [3, 5]], dtype="i4")
add("laplacian", [small("CFHW")], {"window_size": SIZES, "scale": FACTORS, "dtype": FLOAT})
ANCHORS = by_frame([[0, 2], [1, 1]], [[3, 4], [0, 0]], [[1, 0]], dtype="i4")
add("filter", [CLIPS, FILTERS], {"anchor": ANCHORS})
