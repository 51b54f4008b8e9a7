"""`decoders.audio` gives all of a sound file, or an error."""

import io
import sys

import numpy as np
import pytest

from batonpipe import OperatorError, fn, pipeline_def, types
from batonpipe.codecs import sndfile
from batonpipe.codecs.sound_files import SoundError
from support.graphs import arrays, compute, dalis
from support.sounds import as_feed, encode, noise, tones, wav

soundfile = pytest.importorskip("soundfile")

SOUND = tones(12000, 2) + noise(12000, 2) / 4
CHECKED = ["FLAC", "OGG VORBIS", "OGG OPUS"]
FORMATS = [*CHECKED, "MP3", "WAV", "WAV PCM_24", "WAV FLOAT", "WAV ULAW"]
FORMATS += ["RF64", "W64", "AIFF", "CAF", "AU", "NIST"]


def file_of(kind, **options):
    return encode(SOUND, *kind.split(), **options)


def decoded(content):
    return sndfile.decode(content, lambda *_: np.dtype("f4"))[0]


def read(content):
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_whole_file_is_decoded_and_a_cut_one_raises(kind):
    content = file_of(kind)
    assert decoded(content).shape == SOUND.shape
    np.testing.assert_allclose(decoded(content), read(content), 0, 1e-6 * (kind == "MP3"))
    cuts = np.random.default_rng(0).integers(0, len(content), 30)
    for length in [*range(0, 120, 5), *cuts, len(content) - 1, content.rfind(b"OggS")]:
        with pytest.raises(SoundError):
            decoded(content[:length])


@pytest.mark.parametrize("kind", CHECKED)
def test_damage_to_a_format_with_checksums_raises(kind):
    content, rng = file_of(kind), np.random.default_rng(1)
    for at in [*rng.integers(200, len(content) - 9, 40), len(content) - 9]:
        flipped = content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        for broken in (flipped, content[:at] + content[at + 7 :]):
            with pytest.raises(SoundError, match="damaged"):
                decoded(broken)


@pytest.mark.parametrize("kind", FORMATS)
def test_any_header_gives_sound_or_a_clear_error(kind):
    content, rng = encode(SOUND[:600], *kind.split()), np.random.default_rng(2)
    for _ in range(40):
        broken = np.frombuffer(content, np.uint8).copy()
        broken[rng.integers(0, 90, 2)] = rng.choice([0, 255, rng.integers(256)], 2)
        try:
            assert decoded(broken.tobytes()).ndim == 2
        except SoundError as error:
            assert "on_error" in str(error)


def test_headers_that_were_written_to_a_pipe_are_read_to_the_end(monkeypatch):
    monkeypatch.setattr(sndfile, "_FIRST_BLOCK", 1000)
    whole, flac = wav(SOUND), file_of("FLAC")
    assert (decoded(whole[:40] + b"\xff" * 4 + whole[44:]) == read(whole)).all()
    assert (decoded(flac[:22] + bytes(4) + flac[26:]) == read(flac)).all()
    with pytest.raises(SoundError, match="never finished"):
        decoded(whole[:40] + bytes(4) + whole[44:])
    monkeypatch.setattr(sndfile, "MOST_VALUES", 5000)
    with pytest.raises(SoundError, match="over 5,000 values"):
        decoded(flac)


def test_an_mp3_file_without_a_stated_length_is_read_whole_between_its_tags():
    loud_then_quiet = np.concatenate([noise(6000), np.zeros(30000, "f4")])
    content = encode(loud_then_quiet, "MP3")
    bare = content[content.index(content[:2], content.index(b"Xing")) :]
    assert len(read(bare)) < 30000, "libsndfile alone no longer stops early"
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128) + bare + b"TAG" + bytes(125)
    assert 36000 <= len(decoded(tagged)) < 38000
    np.testing.assert_allclose(decoded(tagged)[:6000], read(bare)[:6000], 0, 1e-6)
    with pytest.raises(SoundError, match="no frame starts"):
        decoded(bare[:900] + bare[907:])


def test_joined_files_are_not_taken_for_the_first_alone():
    for kind in ("OGG", "MP3"):
        with pytest.raises(SoundError, match=r"several streams|its header counts"):
            decoded(file_of(kind) * 2)


@pytest.mark.parametrize("dtype", ["INT16", "INT32"])
def test_integers_equal_dalis(dtype):
    feed = as_feed(file_of("FLAC"), file_of("FLAC PCM_24"), file_of("WAV PCM_U8"))

    def graph(lib, files):
        return lib.fn.decoders.audio(files, dtype=getattr(lib.types, dtype))[0]

    np.testing.assert_array_equal(compute(graph, feed), arrays(dalis(graph, [feed]).run()[0]))


def test_floats_are_scaled_and_clamped_to_integers():
    feed = as_feed(encode(np.array([0.25, -1, 1.5]), "WAV", "FLOAT"))
    (found,) = compute(lambda _, x: fn.decoders.audio(x, dtype=types.INT16)[0], feed)
    assert found.ravel().tolist() == [8192, -32767, 32767]


def test_a_bad_file_is_named_or_skipped(tmp_path):
    contents = {"a.wav": wav(SOUND), "b.wav": wav(SOUND)[:-100], "c.wav": b"<html>"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)

    @pipeline_def(batch_size=3, num_threads=2)
    def graph():
        return fn.decoders.audio(fn.readers.file(file_root=tmp_path, files=[*contents])[0])[0]

    with graph() as pipe, pytest.raises(OperatorError, match=r"b\.wav.*47,900 of its 48,000 bytes"):
        pipe.run()
    with graph(on_error="skip") as pipe:
        assert len(pipe.run()[0]) == 1
        assert "<html>" in pipe.last_iteration.skipped[1].reason


def test_the_library_calls_no_python_while_it_decodes():
    content, callers = file_of("FLAC"), []
    decoded(content)
    sys.setprofile(lambda frame, event, _: event == "call" and callers.append(frame.f_code))
    try:
        decoded(content)
    finally:
        sys.setprofile(None)
    assert len(callers) < 15, callers


def test_without_soundfile_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(ImportError, match=r"batonpipe\[audio\]"):
        fn.decoders.audio(np.zeros(1, np.uint8))
