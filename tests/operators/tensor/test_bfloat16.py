"""bfloat16 outputs are float32 ones rounded to even, on every path, and reach torch."""

import numpy as np
import pytest

from batonpipe import fn, types
from support.cases import JPEGS
from support.graphs import Feed, compute, ours

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16


def recipe(_, files, dtype=types.BFLOAT16, device="cpu"):
    images = fn.resize(fn.decoders.image(files, device=device), size=(40, 48))
    return fn.crop_mirror_normalize(images, mean=[1, 99, 200], std=7.3, dtype=dtype)


@pytest.mark.parametrize("device", ["cpu", "mixed"])
@pytest.mark.parametrize("optimize", [False, True])
def test_the_recipe_gives_rounded_floats(gpu, device, optimize):
    floats = compute(lambda _, x: recipe(_, x, types.FLOAT), JPEGS)
    found = compute(lambda _, x: recipe(_, x, device=device), JPEGS, optimize=optimize)
    assert found[0].dtype == bfloat16
    assert np.stack(found).tobytes() == np.stack(floats).astype(bfloat16).tobytes()


@pytest.mark.parametrize("on_gpu", [False, True])
def test_ties_infinities_and_nans_are_cast_as_ml_dtypes_does(gpu, on_gpu):
    odd = [1 + 2.0**-8, 1 + 3 * 2.0**-8, -0.0, 3.4e38, -np.inf, np.nan, -np.nan, 257]
    values = np.array(odd, np.float32)
    (found,) = compute(lambda _, x: fn.cast(x, dtype=types.BFLOAT16), Feed([values]), gpu=on_gpu)
    assert found.tobytes() == values.astype(bfloat16).tobytes()


def test_no_operator_reads_it_and_only_two_write_it():
    with pytest.raises(TypeError, match="outputs only"):
        ours(lambda _, x: recipe(_, x).gpu() + 1, [JPEGS])
    with pytest.raises(TypeError, match=r"only fn\.cast and"):
        fn.random.uniform(dtype=types.BFLOAT16)
