"""Operators that add random noise. It is the same on either device."""

import functools

import numpy as np

from batonpipe_executor.api.data import Array, DType, Random, Sample
from batonpipe_executor.api.operators import Varying

from ...frontend.operator import per_sample
from ...kernels.common.convert import saturate
from ...kernels.noise.noise import speckled, with_gaussian_noise, with_shot_noise
from .channels import output_type


def _key(rng: Random) -> int:
    return int(rng.uniform() * 2**53)


@per_sample(name="noise.gaussian")
def gaussian(
    data: Sample, *, mean: Varying[float] = 0.0, stddev: Varying[float] = 1.0, rng: Random
) -> Sample:
    """Add normal noise of this `mean` and `stddev` to each value, keeping the input's type."""
    output_type(data)
    return data.with_data(with_gaussian_noise(data.data, _key(rng), mean, stddev))


@per_sample(name="noise.shot")
def shot(data: Sample, *, factor: Varying[float] = 12.0, rng: Random) -> Sample:
    """Imitate a sensor that counts photons, each of which adds `factor` to a value.

    A value becomes `factor` times a Poisson number with the mean `value / factor`, or 0 where that
    is negative. A larger factor gives more noise, and 0 none. The default is the one that DALI
    uses, though it documents 20.
    """
    output_type(data)
    return data.with_data(with_shot_noise(data.data, _key(rng), factor) if factor else data.data)


@functools.lru_cache(maxsize=64)
def _salt_and_pepper_values(salt: float | None, pepper: float | None, dtype: DType) -> Array:
    usual = (1.0, -1.0) if dtype.kind == "f" else (np.inf, -np.inf)
    values = np.array([usual[0] if salt is None else salt, usual[1] if pepper is None else pepper])
    return saturate(values if dtype.kind == "f" else np.trunc(values), dtype)


@per_sample(name="noise.salt_and_pepper")
def salt_and_pepper(
    data: Sample,
    *,
    prob: Varying[float] = 0.05,
    salt_vs_pepper: Varying[float] = 0.5,
    salt_val: Varying[float | None] = None,
    pepper_val: Varying[float | None] = None,
    per_channel: bool = False,
    rng: Random,
) -> Sample:
    """Replace each pixel with the probability `prob`, by `salt_val` or by `pepper_val`.

    `salt_vs_pepper` is the share of salt. The two values default to 1 and -1 for floats, and else
    to the type's largest and smallest. With `per_channel`, each value is drawn on its own.
    Without a layout, the last axis counts as the channels.
    """
    for name, chance in (("prob", prob), ("salt_vs_pepper", salt_vs_pepper)):
        if not 0 <= chance <= 1:
            raise ValueError(f"{name} must lie between 0 and 1, not {chance}.")
    axis = data.layout.find("C") if data.layout else len(data.shape) - 1
    shared = None if per_channel or axis < 0 else axis
    values = _salt_and_pepper_values(salt_val, pepper_val, output_type(data))
    chances = prob * salt_vs_pepper, prob
    return data.with_data(speckled(data.data, _key(rng), values, chances, shared))
