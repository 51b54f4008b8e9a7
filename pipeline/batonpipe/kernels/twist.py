"""The matrix that changes hue and saturation, by way of the YIQ colour space.

It is rounded to float32 at each step. Factors such as 1.5 put many pixels on a tie, and those
roundings then decide whether the result is DALI's.
"""

from typing import Any

import numpy as np

from .jit import brief_jit, inner_jit

_Y, _I, _Q = (
    tuple(np.array(row, np.float32))
    for row in [(0.299, 0.587, 0.114), (0.596, -0.274, -0.321), (0.211, -0.523, 0.311)]
)
# The inverse, with the last bits that reproduce DALI's results.
_RED, _GREEN, _BLUE = (
    tuple(np.array(row, np.float32))
    for row in [
        (0.99966437, 0.9565412, 0.6208617),
        (0.99962485, -0.27227446, -0.6474513),
        (1.0028123, -1.106848, 1.7054056),
    ]
)


@inner_jit
def _row(channel: Any, cos: Any, sin: Any, saturation: Any, value: Any, gain: Any) -> Any:
    y, i, q = gain * channel[0], gain * channel[1], gain * channel[2]
    i, q = (i * cos - q * sin) * saturation * value, (i * sin + q * cos) * saturation * value
    y *= value
    return (
        y * _Y[0] + i * _I[0] + q * _Q[0],
        y * _Y[1] + i * _I[1] + q * _Q[1],
        y * _Y[2] + i * _I[2] + q * _Q[2],
    )


@brief_jit
def twist_matrix(cos: float, sin: float, saturation: float, value: float, gain: float) -> Any:
    """Nine numbers, row by row. `value` and `gain` are both factors, applied at different steps."""
    single = np.float32
    rest = single(cos), single(sin), single(saturation), single(value), single(gain)
    return _row(_RED, *rest) + _row(_GREEN, *rest) + _row(_BLUE, *rest)
