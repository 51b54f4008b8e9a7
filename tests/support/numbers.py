"""Pipelines whose samples are their own numbers."""

import numpy as np

from batonpipe import fn

from .graphs import ours


def numbered(size, reader=(), **settings):
    """Outputs each item's index, and a random value."""

    def graph(_):
        return fn.readers.dataset(range(size), name="Reader", **dict(reader)), fn.random.uniform()

    return ours(graph, **settings)


def sourced(source, settings=(), **arguments):
    """Outputs what the source gives, and a random value."""

    def graph(_):
        return fn.external_source(source, name="Source", **arguments), fn.random.uniform()

    return ours(graph, **{"batch_size": 2, "num_threads": 2} | dict(settings))


def values(outputs):
    return [np.asarray(sample).tolist() for sample in outputs[0].as_cpu()]


def play(pipe, script):
    """For each "r" the next batch's values or "end", and for each "x" a reset."""
    results = []
    for action in script:
        try:
            results += [values(pipe.run())] if action == "r" else pipe.reset() or []
        except StopIteration:
            results.append("end")
    return results
