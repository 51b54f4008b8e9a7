"""Runs the same small graph on batonpipe and on DALI, over samples given as arrays."""

from typing import NamedTuple

import numpy as np
import pytest

import batonpipe
from batonpipe import Batch, Context, Unrecorded, per_batch


class Feed(NamedTuple):
    """The samples of one input, the same in every iteration."""

    samples: list
    layout: str = ""


@per_batch(devices=["cpu"])
def feed(*, data: Unrecorded[Feed], context: Context) -> Batch:
    samples = [data.samples[i % len(data.samples)] for i in range(context.batch_size)]
    if len({sample.shape for sample in samples}) == 1:
        return Batch(np.stack(samples), data.layout)
    return Batch(samples, data.layout)


def ours(graph, feeds=(), gpu=False, **settings):
    """A pipeline of `graph(library, *inputs)`. With `gpu`, its first input is on the device."""
    settings = {"batch_size": len(feeds[0].samples) if feeds else 4, "seed": 1} | settings

    @batonpipe.pipeline_def(**{"num_threads": 0} | settings)
    def pipeline():
        inputs = [feed(data=each) for each in feeds]
        return graph(batonpipe, *[x.gpu() if gpu and i == 0 else x for i, x in enumerate(inputs)])

    return pipeline()


def dalis(graph, feeds=(), **settings):
    dali = pytest.importorskip("nvidia.dali")
    settings = {"batch_size": len(feeds[0].samples) if feeds else 4, "seed": 1} | settings

    @dali.pipeline_def(num_threads=1, device_id=None, **settings)
    def pipeline():
        source = dali.fn.external_source
        return graph(dali, *[source([f.samples], cycle=True, layout=f.layout) for f in feeds])

    return pipeline()


def arrays(batch):
    return [np.array(sample) for sample in batch.as_cpu()]


def content(outputs):
    """All that there is to a batch, in a form that == compares to the bit."""
    return [
        (batch.layout(), [(a.dtype, a.shape, a.tobytes()) for a in arrays(batch)])
        for batch in outputs
    ]


def take(pipe, count):
    return [content(pipe.run()) for _ in range(count)]


def compute(graph, *feeds, **settings):
    """The samples of the first output of the first iteration."""
    with ours(graph, feeds, **settings) as pipe:
        return arrays(pipe.run()[0])
