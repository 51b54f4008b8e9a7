"""Every format and depth gives its stored pixels, upright, or as a mask's indices."""

import io

import numpy as np
import pytest
from PIL import Image

from batonpipe import OperatorError, types
from batonpipe.codecs.image import jpeg2000
from support.graphs import Feed, arrays, compute, dalis, ours
from support.pictures import (
    deep_jpeg2000,
    encode,
    exif_block,
    patched,
    picture,
    png,
    png_chunk,
    pnm,
    tiff,
)

RGBA = picture(19, 27, channels=4)
RGB = np.ascontiguousarray(RGBA[..., :3])
DEEP = np.random.default_rng(0).integers(0, 65536, RGBA.shape, np.uint16)
CLASSES = RGBA[..., :1] % 4
PALETTE = np.uint8([[9, 9, 9], [128, 0, 0], [0, 128, 0], [128, 0, 0]])
BLACK_WHITE = np.uint8([[0, 0, 0], [255, 255, 255]])


def files(*contents):
    return Feed([np.frombuffer(bytes(content), np.uint8) for content in contents])


def decode(content, **arguments):
    return compute(lambda lib, x: lib.fn.decoders.image(x, **arguments), files(content))[0]


def with_palette(format, indices=CLASSES, palette=PALETTE, **options):
    image, stream = Image.fromarray(indices[..., 0]), io.BytesIO()
    image.putpalette(palette.tobytes())
    image.save(stream, format, **options)
    return stream.getvalue()


def table(**rows):
    return pytest.mark.parametrize("content, expected", rows.values(), ids=rows)


@table(
    png=(png(DEEP[..., :3], 16), DEEP[..., :3]),
    png_alpha_interlaced=(png(DEEP, 16, interlaced=True), DEEP),
    png_grey=(png(DEEP[..., :1], 16), DEEP[..., :1]),
    png_grey_alpha=(png(DEEP[..., :2], 16), DEEP[..., [0, 0, 0, 1]]),
    tiff=(tiff(DEEP), DEEP),
    tiff_big_endian=(tiff(DEEP[..., :3], ">"), DEEP[..., :3]),
    tiff_deflate=(tiff(DEEP[..., :3], ">", deflate=True), DEEP[..., :3]),
    tiff_planar=(tiff(DEEP[..., :3], planar=True), DEEP[..., :3]),
    ppm=(pnm(DEEP[..., :3], 65535), DEEP[..., :3]),
    ppm_plain=(pnm(DEEP[..., :3], 65535, plain=True), DEEP[..., :3]),
    ppm_10_bits=(pnm(DEEP[..., :3] >> 6, 1023), np.rint((DEEP[..., :3] >> 6) / 1023 * 65535)),
)
def test_16_bit_samples_are_exact(content, expected):
    found = decode(content, dtype=types.UINT16, output_type=types.ANY_DATA)
    np.testing.assert_array_equal(found, expected)
    narrow = decode(content, output_type=types.ANY_DATA)
    np.testing.assert_allclose(narrow, expected / 257, atol=1)


@pytest.mark.skipif(jpeg2000._library() is None, reason="this Pillow hides its OpenJPEG")
@pytest.mark.parametrize("bits, no_jp2", [(16, False), (12, True)])
def test_deep_colour_jpeg_2000_is_exact(bits, no_jp2):
    found = decode(deep_jpeg2000(RGBA, bits, no_jp2=no_jp2), dtype=types.UINT16)
    stored = RGB.astype(int) - 128 + 2 ** (bits - 1)
    np.testing.assert_array_equal(found, np.rint(stored / (2**bits - 1) * 65535))


def packed_tiff(levels, bits, tags=(), **options):
    digits = levels.reshape(len(levels), -1, 1) >> np.arange(bits)[::-1] & 1
    rows = np.packbits(digits.reshape(len(levels), -1), axis=1)[..., None]
    _, width, channels = levels.shape
    fields = {256: [width], 258: [bits] * channels, 262: [1 + (channels > 2)], 277: [channels]}
    return tiff(rows, tags=fields | dict(tags), **options)


def assert_spans_the_range(content, levels, bits):
    for dtype, full, error in [(types.UINT8, 255, 0.51), (types.UINT16, 65535, 129 * (bits < 8))]:
        found = decode(content, dtype=dtype, output_type=types.ANY_DATA)
        np.testing.assert_allclose(found, levels / (2**bits - 1) * full, atol=max(error, 0.5))
    if levels.shape[2] == 1:
        found = decode(content, palette_indices=True, dtype=types.INT32)
        np.testing.assert_array_equal(found, levels)


@pytest.mark.parametrize("bits", [1, 2, 4, 12])
@pytest.mark.parametrize("options", [{}, {"order": ">"}, {"deflate": True}, {"planar": True}])
def test_grey_tiff_of_any_depth_spans_the_range(bits, options):
    levels = np.array([[0, 1024, 3072, 4095, 1]] * 2)[..., None] >> 12 - bits
    assert_spans_the_range(packed_tiff(levels, bits, **options), levels, bits)


@pytest.mark.parametrize("bits", [1, 4, 7, 9, 12, 15])
@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_2000_of_any_depth_spans_the_range(bits, channels):
    if channels > 1 and bits > 8 and jpeg2000._library() is None:
        pytest.skip("this Pillow hides its OpenJPEG")
    stored = np.uint16([[0, 32767, 32768, 65535]] * 2)[..., None].repeat(channels, 2)
    if channels > 1:
        stored = (stored >> 8).astype(np.uint8)
    middle = 2 ** (8 * stored.itemsize - 1)
    content = encode(stored.squeeze(), "JPEG2000")
    content = patched(content, b"ihdr", 14, bytes([bits - 1]))
    for channel in range(channels):  # The decoder moves mid-range to this depth, and clips.
        content = patched(content, jpeg2000.CODESTREAM, 42 + 3 * channel, bytes([bits - 1]))
    levels = (stored.astype(int) - middle + 2 ** (bits - 1)).clip(0, 2**bits - 1)
    assert_spans_the_range(content, levels, bits)


@pytest.mark.parametrize("gain", [1, 256, 257])
def test_a_tiff_palette_may_have_8_or_16_bits(gain):
    colours = (PALETTE.T.ravel().astype(int) * gain).tolist()
    content = packed_tiff(CLASSES, 2, tags={262: [3], 320: colours})
    np.testing.assert_array_equal(decode(content), PALETTE[CLASSES[..., 0]])


def test_deep_colour_jpeg_2000_is_refused_without_openjpeg(monkeypatch):
    monkeypatch.setattr(jpeg2000, "_library", lambda: None)
    with pytest.raises(OperatorError, match="more than 8 bits"):
        decode(deep_jpeg2000(RGB, 16))


@table(
    signed=(encode(np.int32([[-1000, 70000]]), "TIFF"), "signed"),
    planes=(tiff(DEEP[..., :3], deflate=True, planar=True), "low 8 bits"),
    premultiplied=(tiff(DEEP, tags={338: [1]}), "low 8 bits"),
    grey_alpha=(tiff(DEEP[..., :2]), "layout"),
    grey_10_bits=(packed_tiff(DEEP[..., :1] >> 6, 10), "layout"),
    colour_12_bits=(packed_tiff(DEEP[..., :3] >> 4, 12), "layout"),
    bands=(tiff(RGB, tags={262: [1]}), "layout"),
    jpeg2000_20_bits=(deep_jpeg2000(RGB, 20), "20-bit"),
)
def test_samples_that_would_lose_their_depth_are_refused(content, expected):
    with pytest.raises(OperatorError, match=expected):
        decode(content, dtype=types.UINT16)


@pytest.mark.parametrize("space", ["RGB", "BGR", "GRAY", "YCbCr"])
def test_16_bit_colour_converts_as_in_dali(space):
    def graph(lib, data):
        output_type = getattr(lib.types, space)
        return lib.fn.decoders.image(data, output_type=output_type, dtype=lib.types.UINT16)

    feeds = [files(png(DEEP, 16), png(DEEP[..., :2], 16), tiff(DEEP[..., :3]))]
    found, expected = (arrays(make(graph, feeds).run()[0]) for make in (ours, dalis))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1)


SQUARE = encode(picture(64, 64), subsampling=2)


@pytest.mark.parametrize(
    "content",
    [
        patched(SQUARE, b"\xff\xc0", 11, b"\x41"),
        patched(encode(picture(64, 64), subsampling=1), b"\xff\xc0", 11, b"\x12"),
        patched(encode(picture(64, 64), mode="CMYK"), b"Adobe", 11, b"\x02"),
        encode(picture(64, 64), restart_marker_blocks=1),
        bytes(SQUARE).replace(b"\xff\xdb", b"junk\xff\xff\xdb", 1),
        bytes(SQUARE[:-2]) + bytes(999) + b"\xff\xd9",
        bytes(SQUARE[:-2]) + b"\xff\xfe\x00\x04hi\xff\xd9",
        bytes(SQUARE) + bytes(SQUARE[:900]),
        encode(np.full((1024, 1024, 3), 128, np.uint8), optimize=True),
    ],
    ids="411 440 ycck restarts junk padding comment trailer zeros".split(),  # noqa: SIM905
)
def test_unusual_but_whole_jpegs_give_the_pixels_that_pillow_gives(content):
    expected = np.asarray(Image.open(io.BytesIO(bytes(content))).convert("RGB"))
    (part,) = compute(
        lambda lib, x: lib.fn.decoders.image_slice(x, start=[35, 17], end=[60, 64]), files(content)
    )
    np.testing.assert_array_equal(part, expected[17:64, 35:60])


@table(
    one_bit=(png(CLASSES % 2, 1), CLASSES % 2 * 255),
    two_bits_interlaced=(png(CLASSES, 2, interlaced=True), CLASSES * 85),
    palette=(png(CLASSES, 4, palette=PALETTE), PALETTE[CLASSES[..., 0]]),
    bad_text=(png(RGB, trailer=png_chunk(b"zTXt", b"key\0\7nonsense")), RGB),
    black=(png(RGB * 0, interlaced=True), RGB * 0),
    gif=(with_palette("GIF", transparency=1), PALETTE[CLASSES[..., 0]]),
    bmp_black_white=(
        with_palette("BMP", CLASSES % 2, BLACK_WHITE),
        BLACK_WHITE[CLASSES[..., 0] % 2],
    ),
    shallow_ppm=(pnm(RGB >> 4, 15), (RGB >> 4) * 17),
    webp=(encode(RGBA, "WEBP", lossless=True, exact=True), RGBA),
)
def test_lossless_files_give_their_pixels(content, expected):
    np.testing.assert_array_equal(decode(content, output_type=types.ANY_DATA), expected)


def late_exif_jpeg(turn):
    exif = b"Exif\0\0" + exif_block(turn)
    segment = b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif
    return bytes(encode(RGB)).replace(b"\xff\xc4", segment + b"\xff\xc4", 1)


TURNED = {
    "jpeg": lambda turn: encode(RGB, orientation=turn),
    "jpeg_cmyk": lambda turn: encode(RGB, mode="CMYK", orientation=turn),
    "jpeg_late_exif": late_exif_jpeg,
    "png": lambda turn: encode(RGB, "PNG", orientation=turn),
    "png_late_exif": lambda turn: png(DEEP, 16, trailer=png_chunk(b"eXIf", exif_block(turn))),
    "webp": lambda turn: encode(RGB, "WEBP", orientation=turn),
    "tiff": lambda turn: tiff(DEEP, tags={274: [turn]}),
    "tiff_lzw": lambda turn: encode(RGB, "TIFF", orientation=turn, compression="tiff_lzw"),
    "tiff_ycbcr": lambda turn: encode(RGB, "TIFF", "YCbCr", turn, compression="tiff_lzw"),
}


@pytest.mark.parametrize("kind", TURNED)
@pytest.mark.parametrize("adjust", [False, True])
def test_decoding_peeking_and_cropping_agree_on_all_orientations(kind, adjust):
    def graph(lib, data):
        options = {"adjust_orientation": adjust, "dtype": types.UINT16}
        return (
            lib.fn.decoders.image(data, **options),
            lib.fn.decoders.image_slice(data, start=[2, 5], end=[13, 11], **options),
            lib.fn.peek_image_shape(data, **options),
        )

    with ours(graph, [files(*map(TURNED[kind], range(1, 9)))]) as pipe:
        wholes, parts, shapes = map(arrays, pipe.run())
    stored, swapped = wholes[0], wholes[0].swapaxes(0, 1)
    upright = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    upright += [swapped, swapped[:, ::-1], swapped[::-1, ::-1], swapped[::-1]]
    for whole, part, shape, turned in zip(wholes, parts, shapes, upright, strict=True):
        np.testing.assert_array_equal(whole, turned if adjust else stored)
        np.testing.assert_array_equal(part, whole[5:11, 2:13])
        assert tuple(shape) == whole.shape


@table(
    png=(png(CLASSES, 2, palette=PALETTE), CLASSES),
    gif=(with_palette("GIF", optimize=False), CLASSES),
    bmp=(with_palette("BMP"), CLASSES),
    bmp_black_white=(with_palette("BMP", CLASSES % 2, BLACK_WHITE), CLASSES % 2),
    bmp_one_bit=(encode(CLASSES[..., 0] > 1, "BMP"), CLASSES > 1),
    tiff=(with_palette("TIFF"), CLASSES),
    grey=(png(CLASSES), CLASSES),
    grey_alpha=(png(RGBA[..., :2]), RGBA[..., :1]),
    one_bit=(png(CLASSES % 2, 1), CLASSES % 2),
    four_bits=(png(CLASSES, 4), CLASSES),
    deep=(png(DEEP[..., :1], 16), DEEP[..., :1]),
    deep_alpha=(png(DEEP[..., :2], 16), DEEP[..., :1]),
    pgm=(pnm(DEEP[..., :1] % 301, 300), DEEP[..., :1] % 301),
    jpeg2000=(encode(CLASSES[..., 0], "JPEG2000"), CLASSES),
)
def test_a_mask_gives_its_stored_numbers(content, expected):
    for dtype in (types.INT32, types.FLOAT):
        found = decode(content, palette_indices=True, dtype=dtype)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", ["image_crop", "image_random_crop", "image_slice"])
def test_every_decoder_reads_masks(name):
    def graph(lib, data):
        return getattr(lib.fn.decoders, name)(data, palette_indices=True)

    (found,) = compute(graph, files(png(CLASSES, palette=PALETTE)))
    assert found.shape[2] == 1 and set(found.ravel()) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    "content, arguments, complaint",
    [
        (png(RGB), {}, "the image is RGB"),
        (encode(RGB), {}, "the image is RGB"),
        (png(DEEP[..., :1], 16), {}, "does not fit uint8"),
        (png(CLASSES), {"output_type": types.BGR}, "Leave output_type out"),
    ],
    ids=["png", "jpeg", "overflow", "bgr"],
)
def test_what_is_no_mask_is_refused(content, arguments, complaint):
    with pytest.raises(OperatorError, match=complaint):
        decode(content, palette_indices=True, **arguments)
