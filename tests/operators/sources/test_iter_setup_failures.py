"""`iter_setup` keeps its inputs paired and its epochs whole when something fails."""

import numpy as np
import pytest

from batonpipe import Pipeline, fn


class Feeding(Pipeline):
    def __init__(self, fault, depth):
        super().__init__(batch_size=1, num_threads=2, prefetch_queue_depth=depth)
        self.fault, self.count = fault, 0

    def define_graph(self):
        self.a, self.b = fn.external_source(), fn.external_source()
        return fn.reshape(self.a, shape=[1]), self.b

    def iter_setup(self):
        number, self.count = self.count, (self.count + 1) % 5
        if number == 4:
            raise StopIteration
        self.feed_input(self.a, [np.full(1 + (self.fault == "batch" and number == 2), number)])
        if self.fault == "feeding" and number == 2:
            raise OSError("flaky")
        self.feed_input(self.b, [np.full(1, number)])


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("fault", ["feeding", "batch"])
def test_a_failure_costs_its_own_batch_alone(fault, depth):
    seen = []
    with Feeding(fault, depth) as pipe:
        while seen.count("end") < 2 and len(seen) < 20:
            try:
                seen.append([int(batch.at(0)[0]) for batch in pipe.run()])
            except StopIteration:
                seen.append("end"), pipe.reset()
            except (OSError, RuntimeError):
                pass
    assert seen == [[0, 0], [1, 1], [3, 3], "end"] * 2
