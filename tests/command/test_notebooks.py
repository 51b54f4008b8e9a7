"""Pipelines and batches describe and draw themselves, and names in that stay text."""

import base64
import io
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from batonpipe import Pipeline, fn, pipeline_def
from support.terminal import ESCAPED, HOSTILE


def parsed(markup):
    root = ElementTree.fromstring(
        markup.replace("<br>", "<br/>").replace('"><br/>', '"/>').encode()
    )
    return root, {each.tag.rpartition("}")[2] for each in root.iter()}, list(root.itertext())


@pipeline_def(batch_size=2, num_threads=0, seed=3, enable_conditionals=True)
def odd_names():
    value = fn.random.uniform(name=HOSTILE)
    if value > 0:
        value = fn.copy(value, name=f"{HOSTILE}[0]")
    return fn.copy(value, name=ESCAPED)


def test_looking_at_a_pipeline_neither_defines_nor_builds_it():
    class Lazy(Pipeline):
        def define_graph(self):
            pytest.fail("the graph was defined")

    assert repr(Lazy(2, 1)) == "Lazy(batch_size=2, num_threads=1, not built)"
    assert Lazy(2)._repr_html_() is None
    missing = pipeline_def(lambda: fn.readers.file(file_root="nowhere", name="R"), batch_size=2)()
    assert "<svg" in missing._repr_html_()
    assert repr(missing).endswith("operators=1, outputs=[R[0], R[1]], not built)")


def test_reprs_say_what_there_is_and_where_it_stands():
    arrays = [np.zeros((n, 3), "u1") for n in (2, 5)]
    with pipeline_def(lambda: fn.external_source(lambda: arrays), batch_size=2)() as pipe:
        pipe.run()
    assert repr(pipe).endswith("before iteration 1 in epoch 0, closed)")
    assert repr(pipe.last_iteration) == (
        "IterationData(index=0, epoch=0, samples=2, outputs=(TensorListCPU(2 samples, dtype=UINT8, "
        'layout="", shape=ragged (2..5, 3)),), checkpoint=Checkpoint(iteration=1, epoch=0))'
    )


def test_operators_names_stay_text_in_notebooks():
    _, tags, texts = parsed(odd_names()._repr_html_())
    assert tags == {"div", "p", "code", "svg", "g", "path", "circle", "text"}
    assert texts.count(ESCAPED) == 3 and ESCAPED in repr(odd_names())


def test_a_pipelines_picture_is_bounded_and_holds_no_credentials():
    def long():
        _, value = fn.readers.file(file_root="memory://me:hush@a", storage_options={"key": "hush"})
        for _ in range(500):
            value = value + 1
        return value

    markup = pipeline_def(long, batch_size=1)()._repr_html_()
    assert len(markup) < 30_000 and "442 more" in markup and "hush" not in markup


def test_a_batch_draws_its_first_samples_and_their_names_stay_text(tmp_path):
    Image.new("RGB", (400, 200), (200, 40, 90)).save(tmp_path / f"{HOSTILE}.png")

    def graph():
        return fn.decoders.image(fn.readers.file(file_root=tmp_path)[0])

    with pipeline_def(graph, batch_size=20)() as pipe:
        root, tags, texts = parsed(pipe.run()[0]._repr_html_())
    assert tags == {"div", "p", "code", "img", "br"} and texts.count(f"{ESCAPED}.png") == 8
    data = base64.b64decode(next(root.iter("img")).get("src").partition(",")[2])
    pixels = np.asarray(Image.open(io.BytesIO(data)))
    assert pixels.shape == (64, 128, 3) and np.abs(pixels - [200, 40, 90]).max() < 3


@pytest.mark.parametrize("show_tensors", [False, True])
def test_names_stay_text_and_apart_in_dot(show_tensors, tmp_path):
    odd_names().save_graph_to_dot_file(tmp_path / "g", show_tensors=show_tensors, use_colors=True)
    lines = (tmp_path / "g").read_text().splitlines()[1:-1]
    names = [line.partition(" [label")[0] for line in lines if " -> " not in line]
    assert len(set(names)) == 6 * (1 + show_tensors) and all(map(str.isprintable, lines))
    assert any('label="if"' in line for line in lines)
    assert r'label="<b onx=\"1\">&amp;amp;\\N \\x1b[31m\\n' in lines[0]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_the_names_as_they_are(tmp_path):
    odd_names().save_graph_to_dot_file(tmp_path / "g")
    done = subprocess.run(["dot", "-Tsvg", tmp_path / "g"], capture_output=True, check=True)
    assert [*ElementTree.fromstring(done.stdout).itertext()].count(ESCAPED) == 2 and not done.stderr
