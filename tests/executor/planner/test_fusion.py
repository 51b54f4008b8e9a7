"""Chains of operators give the same bytes fused or not, on either device."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batonpipe import fn, types
from support.graphs import Feed, compute, content, ours
from support.pictures import MEAN, STD, encode, picture, training

FILES = Feed(
    [
        encode(picture(90, 131), subsampling=2),
        encode(picture(77, 60), subsampling=1, orientation=7),
        encode(picture(33, 41), "PNG"),
    ]
)
SIDES, FRACTIONS = st.integers(1, 70), st.floats(0, 1)
FILTERS = st.sampled_from(list(types.DALIInterpType))


def step(operator, **arguments):
    return st.fixed_dictionaries(arguments).map(lambda chosen: (operator, chosen))


WINDOW = {
    "crop": st.tuples(SIDES, SIDES),
    "crop_pos_x": FRACTIONS,
    "crop_pos_y": FRACTIONS,
    "out_of_bounds_policy": st.sampled_from(["pad", "trim_to_shape", "reflect"]),
}
GEOMETRY = st.one_of(
    step(fn.resize, size=st.tuples(SIDES, SIDES | st.just(-40)), interp_type=FILTERS),
    step(fn.resize, resize_shorter=st.floats(20, 90), dtype=st.sampled_from([None, types.FLOAT])),
    step(fn.random_resized_crop, size=SIDES, interp_type=FILTERS),
    step(fn.crop, **WINDOW),
    step(fn.flip, horizontal=st.booleans(), vertical=st.booleans()),
)
ENDINGS = st.one_of(
    step(
        fn.crop_mirror_normalize,
        **WINDOW,
        mean=st.sampled_from([MEAN, 3.0]),
        std=st.sampled_from([STD, 2.0]),
        mirror=st.booleans(),
        dtype=st.sampled_from([types.FLOAT, types.FLOAT16, types.INT8]),
        output_layout=st.sampled_from(["CHW", "HWC", "WCH"]),
    ),
    step(fn.cast, dtype=st.sampled_from([types.FLOAT, types.UINT8, types.INT32])),
    step(fn.transpose, perm=st.permutations(range(3))),
    step(fn.slice, start=st.just([1]), axis_names=st.just("C")),
)


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(GEOMETRY, max_size=4), st.lists(ENDINGS, max_size=1), st.booleans())
def test_any_chain_gives_the_same_bytes(gpu, geometry, ending, reverse_axes):
    def run(device, **options):
        def graph(_, files):
            images = fn.decoders.image(files, device=device)
            for operator, arguments in geometry + ending:
                images = operator(images, **arguments)
            return fn.transpose(images) if reverse_axes else images

        with ours(graph, [FILES], **options) as pipe:
            return content(pipe.run())

    expected = run("cpu", optimize=False)
    assert run("cpu") == expected
    assert run("mixed") == expected


def test_the_training_recipe_is_one_fused_chain_unless_told_otherwise(photos):
    (iteration, *_), (plain, *_) = training(photos), training(photos, optimize=False)
    assert iteration.trace["resize"].fused_with == (
        "decoders.image_random_crop",
        "crop_mirror_normalize",
    )
    assert plain.trace["resize"].fused_with == ()
    assert "fused with" in training(photos).explain()


def test_a_value_with_two_readers_is_computed_for_both():
    def graph(_, files):
        small = fn.resize(fn.decoders.image(files), size=(20, 30))
        return small, fn.flip(small), fn.crop(small, crop=(4, 6), crop_pos_x=0, crop_pos_y=0)

    small, flipped, corner = (batch.as_array() for batch in ours(graph, [FILES]).run())
    np.testing.assert_array_equal(flipped, small[:, :, ::-1])
    np.testing.assert_array_equal(corner, small[:, :4, :6])


def test_the_kernels_float16_is_numpys(gpu):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 9e9), [65519.9, 65520, 1e9, np.inf]])
    values = np.stack([values, -values], -1).astype(np.float32)[None]
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    for on_gpu in (False, True):
        (found,) = compute(
            lambda _, x: fn.crop(x, dtype=types.FLOAT16), Feed([values], "HWC"), gpu=on_gpu
        )
        assert found.tobytes() == expected.tobytes()


def test_a_long_signal_is_copied_exactly():
    signal = (np.arange(2**23 + 99) % 251).astype(np.uint8).reshape(1, -1, 1)
    (found,) = compute(lambda _, x: fn.flip(x), Feed([signal], "HWC"))
    assert np.array_equal(found, signal[:, ::-1])
