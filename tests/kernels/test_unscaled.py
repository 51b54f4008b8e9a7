"""The kernel for passes that resize nothing gives the resampler's bytes."""

import pytest

from batonpipe import fn
from batonpipe.kernels.resample import resampled
from support.cases import RGB
from support.graphs import ours, take


def graph(_, images):
    flag, window = (
        fn.random.coin_flip,
        {"crop": (20, 23), "crop_pos_x": fn.random.uniform(range=[0, 1])},
    )
    return (
        fn.flip(images, horizontal=flag(), vertical=flag()),
        fn.flip(fn.crop(images, **window), vertical=flag()),
        fn.crop_mirror_normalize(images, mirror=flag(), mean=[0, 9, 200], std=[1, 3, -7], **window),
    )


@pytest.mark.parametrize("optimize", [False, True])
def test_mirroring_and_normalising_agree_with_the_resampler(monkeypatch, optimize):
    answers, ask = [], resampled._is_unscaled
    monkeypatch.setattr(resampled, "_is_unscaled", lambda p: answers.append(ask(p)) or answers[-1])
    found = take(ours(graph, [RGB], optimize=optimize), 4)
    assert answers and all(answers)
    monkeypatch.setattr(resampled, "_is_unscaled", lambda _: False)
    assert found == take(ours(graph, [RGB], optimize=optimize), 4)
