"""torch takes bfloat16 batches as they are."""

import numpy as np
import pytest

from batonpipe import fn, types
from support.graphs import ours


def test_torch_takes_bfloat16_through_dlpack_and_from_the_iterator():
    torch = pytest.importorskip("torch")
    from batonpipe.plugin.pytorch import GenericIterator

    def graph(_):
        return (x := fn.random.normal(shape=5)), fn.cast(x, dtype=types.BFLOAT16)

    floats, brains = ours(graph).run()
    expected = torch.from_numpy(np.array(floats)).bfloat16()
    (named,) = next(iter(GenericIterator(ours(graph), ["a", "b"], size=4)))
    for found in (torch.from_dlpack(brains), torch.from_dlpack(brains.__dlpack__()), named["b"]):
        assert found.dtype == torch.bfloat16 and torch.equal(found, expected)
