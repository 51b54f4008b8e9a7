"""A serialized pipeline is the same pipeline, in another process and in later releases."""

import pickletools
import subprocess
import sys

import numpy as np
import pytest

from batonpipe import Pipeline, Random, Sample, Varying, fn, per_sample, serialization
from batonpipe.auto_aug.core import Policy
from batonpipe.testing import assert_pipelines_equal
from batonpipe_executor.io import envelope
from support.cases import CASES
from support.golden import RunningSum
from support.graphs import ours, take
from support.numbers import sourced
from support.pictures import training


def custom(**settings):
    offset = 3

    @per_sample(name="jitter")
    def shake(x: Sample, *, by: Varying[float] = 1.0, rng: Random) -> Sample:
        return x.with_data(x.data + by * rng.uniform())

    def graph(_):
        fn.random.uniform()  # Unused, but it numbers the next.
        x = fn.external_source(lambda info: np.array([info.idx_in_epoch + offset]), batch=False)
        doubled = fn.python_function(x, function=lambda a, rng: a * rng.random())
        mixed = fn.readers.mix(fn.readers.dataset([1, 2]), fn.readers.dataset([3]))
        return shake(doubled, by=fn.random.uniform()), RunningSum(x), mixed

    return ours(graph, **settings)


def test_lambdas_and_custom_operators_run_in_a_process_that_never_saw_them(tmp_path):
    pipe = custom(num_threads=2)
    pipe.run()
    pipe.serialize(filename=tmp_path / "graph")
    script = (
        "import sys, batonpipe; sys.path.insert(0, sys.argv[3]);"
        "pipe = batonpipe.Pipeline.deserialize(filename=sys.argv[1], checkpoint=sys.argv[2]);"
        "print([batch.as_array().tolist() for batch in pipe.run()])"
    )
    pipe.checkpoint(tmp_path / "place")
    tests = __file__.removesuffix("pipeline/test_serialization.py")
    command = [sys.executable, "-c", script, tmp_path / "graph", tmp_path / "place", tests]
    assert subprocess.check_output(command, text=True).strip() == str(
        [batch.as_array().tolist() for batch in pipe.run()]
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_operator_round_trips(case):
    pipe = ours(case.graph, case.feeds, batch_size=3)
    copy = Pipeline.deserialize(pipe.serialize())
    assert (copy.checkpoint(), take(copy, 1)) == (pipe.checkpoint(), take(pipe, 1))


def test_arguments_are_kept_or_overridden(photos):
    data = training(photos, decode_on="mixed", gpu_fallback=True, on_error="skip").serialize()
    assert_pipelines_equal(Pipeline.deserialize(data), training(photos))
    assert_pipelines_equal(Pipeline.deserialize(data, batch_size=3), training(photos, batch_size=3))
    own = Pipeline(batch_size=2, seed=7, gpu_fallback=True)
    own.deserialize_and_build(data)
    assert_pipelines_equal(own, training(photos, batch_size=2))


def test_the_stored_form_names_no_internal_module(photos):
    for pipe in (custom(), training(photos)):
        pickled = pipe.serialize().split(b"\n", 2)[2]
        names = {str(argument) for _, argument, _ in pickletools.genops(pickled)}
        ours_ = {name for name in names if name.startswith("batonpipe")}
        assert ours_ <= {"batonpipe.serialization", "batonpipe.types", "batonpipe.fn", "batonpipe"}


def test_what_cannot_be_read_or_written_says_why(photos, monkeypatch):
    with_code, without = custom().serialize(), training(photos).serialize()
    for data, complaint in ((without[:-1], "cut short"), (b"", "empty"), (b"\x08\x01", "DALI's")):
        with pytest.raises(ValueError, match=complaint):
            Pipeline.deserialize(data)
    with pytest.raises(TypeError, match="generator's function"):
        sourced(x for x in []).serialize()
    monkeypatch.setattr(serialization, "_PYTHON", "4.0")
    Pipeline.deserialize(without)
    with pytest.raises(ValueError, match=r"this is 4\.0"):
        Pipeline.deserialize(with_code)
    monkeypatch.setattr(serialization, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade"):
        Pipeline.deserialize(without)


def remote(url="s3://bucket/a.jpg", **options):
    def graph(_):
        return fn.readers.mix(fn.readers.file(files=[url], storage_options=options))

    return ours(graph)


def test_credentials_are_left_out_and_other_options_kept():
    pipe = remote(
        key="hush-1",
        unheard_of="hush-2",
        headers={"X-Custom": "hush-3"},
        client_kwargs={"aws_session_token": "hush-4", "region_name": "eu-north-1"},
        endpoint_url="http://user:hush-5@127.0.0.1:9",
        requester_pays=True,
    )
    with pytest.warns(UserWarning, match=r"leaves out client_kwargs.aws_session_token, endpoint"):
        data = pipe.serialize()
    assert b"hush" not in data
    assert b"eu-north-1" in data and b"requester_pays" in data


@pytest.mark.parametrize(
    "url",
    ["https://user:hush@host/a.jpg", "https://hush@host/a.jpg", "https://host/a.jpg?a=1&sig=hush"],
)
def test_a_url_with_a_credential_is_refused(url, tmp_path):
    with pytest.raises(ValueError, match=r"https://host/a\.jpg has a credential") as caught:
        remote(url).serialize(filename=tmp_path / "pipeline")
    assert "hush" not in str(caught.value) and not list(tmp_path.iterdir())
    assert b"id=7" in remote("https://host/get?id=7").serialize()


@pytest.mark.parametrize(
    "module, name, expected",
    [
        ("batonpipe.sources.external", "external_source", fn.external_source),
        ("batonpipe.tensor.normalize", "normalize", fn.normalize),
        ("batonpipe.pipeline.running", "Pipeline", Pipeline),
        ("batonpipe.auto_aug.policy", "Policy", Policy),
        ("batonpipe_executor.batch", "Sample", Sample),
    ],
)
def test_a_name_that_a_stored_function_holds_is_found_after_a_move(module, name, expected):
    body = f"any\n(c{module}\n{name}\n]]t.".encode()  # This pickles (the name, [], []).
    assert serialization.load(envelope.seal("pipeline", 1, body))[0] is expected
