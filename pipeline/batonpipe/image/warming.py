"""Chooses the kernels of `express` that a second process compiles, and when it does."""

import numpy as np

from ..kernels import ahead


def compile_ahead(*types: str) -> None:
    """`types` name the resampler's source and target."""
    from ..kernels.resample_cpu import uncompiled

    if uncompiled(*types).was_never_stored:
        ahead.start(compile_now, *types)


def compile_now(*types: str) -> list[int]:
    """The kernels that a batch needs last, in that order."""
    from ..codecs.relay import relay
    from ..kernels.batch_windows import random_windows
    from ..kernels.resample_cpu import uncompiled

    random_windows(np.ones((2, 4), np.int64), (1.0,) * 4, 1, np.ones(2, np.uint64))
    return [relay.address, uncompiled(*types).address]
