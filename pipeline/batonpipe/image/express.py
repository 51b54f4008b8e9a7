"""The shortcut from ordinary JPEGs through a resize into the batch, with little Python per sample.

The operators as written cost hundreds of microseconds a sample under the GIL. Here they run once
per kind of sample, on a stand-in, and what they describe is copied into tables for the whole batch.
Only a first resize to a fixed size, whose input differs every time, is worked out on arrays.
"""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batonpipe_executor.batch import Array, DType, Sample, Shape
from batonpipe_executor.deferred import Origin
from batonpipe_executor.flight import Flight
from batonpipe_executor.random import Random
from batonpipe_executor.steps import Done, Step
from batonpipe_executor.trace import Context, Record, count, note_all

from ..codecs.orientation import Window
from ..codecs.rows import Row, Sources, Tables
from ..kernels.resampled import Croppable, Pass, Resampled, describe_pass, reaches
from ..kernels.tables import AXIS, RESAMPLE_JOB
from ..kernels.view import View, as_pass
from ..types import BGR, RGB
from .resize import Filters
from .windows import random_windows

_UINT8 = np.dtype(np.uint8)
_FLAGS = {"mirror", "horizontal", "vertical"}
_SIMPLE = {"interp_type", "antialias", "dtype"}
_RANDOM = {"random_area", "random_aspect_ratio", "num_attempts"}
_STAND_IN = 64, 64


@dataclass(slots=True, eq=False)
class _Part(Croppable):
    """Stands in for a decoded image, and remembers which window of it is left."""

    top: int = 0
    left: int = 0

    def window(self, starts: Shape, shape: Shape) -> "_Part | None":
        if shape[2] != self.shape[2]:
            return None
        return _Part(shape, self.dtype, self.top + starts[0], self.left + starts[1])


class _Template(NamedTuple):
    """What the operators after the decoder make of an image of one size."""

    samples: tuple[Sample, ...]
    shapes: tuple[Shape, ...]
    tables: bytes
    """The source's window, the job and its two axes."""
    affine: tuple[float, ...]


_TABLES = np.dtype([("window", "i8", 4), ("job", RESAMPLE_JOB), ("axes", AXIS, 2)])


def express(chain: Sequence[Step]) -> "Express | None":
    """The rule, for a decoder and the steps that take its deferred image on."""
    decoder, *rest = chain
    given = decoder.node.constants
    is_plain = given.get("output_type", RGB) in (RGB, BGR) and given.get("dtype", _UINT8) == _UINT8
    if not rest or not is_plain or given.get("palette_indices"):
        return None
    for number, step in enumerate(rest):
        is_random = step.node.operator.rng_parameter is not None
        if len(step.inputs) > 1 or len(step.outputs) > 1 or not _FLAGS.issuperset(step.varying):
            return None
        if is_random and (number or _fixed_size(step) is None):
            return None
    return Express(chain)


def _fixed_size(step: Step) -> tuple[int, int] | None:
    """The size, if this step maps all of its input or of a random window onto it."""
    given = step.node.constants
    size = given.get("size") or (given.get("resize_y", 0), given.get("resize_x", 0))
    others = given.keys() - {"size", "resize_x", "resize_y"} - _SIMPLE - _RANDOM
    if step.node.operator.name not in ("resize", "random_resized_crop") or others:
        return None
    is_whole = len(size) in (1, 2) and all(0 < each < 2**23 and each % 1 == 0 for each in size)
    return (int(size[0]), int(size[-1])) if is_whole else None


class Express:
    name = "express"

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self._size = _fixed_size(steps[1])
        self._flags = [(step, name) for step in steps for name in step.varying]
        self._arguments = [
            {
                name: step.node.constants.get(name, p.default)
                for name, p in step.node.operator.arguments.items()
            }
            for step in steps
        ]
        self._template = functools.lru_cache(4096)(self._describe)

    def _describe(self, height: int, width: int, *flags: bool) -> _Template | None:
        sample, samples = Sample(_Part((height, width, 3), _UINT8), "HWC"), []
        try:
            for step, fixed in zip(self.steps[1:], self._arguments[1:], strict=True):
                own = {
                    n: flag for (s, n), flag in zip(self._flags, flags, strict=True) if s is step
                }
                if step.node.operator.rng_parameter:  # Its window is replaced later.
                    fixed = fixed | {"rng": Random(0), "context": Context(Record([]), 1, np)}
                sample = step.node.operator.implementation(sample, **fixed | own)
                samples.append(sample)
        except Exception:
            return None  # The steps as written will say what is wrong.
        image = sample.data
        each = as_pass(image, None) if isinstance(image, View) else None
        each = Pass(image, None) if isinstance(image, Resampled) else each
        if each is None or not isinstance(part := each.image.source, _Part):
            return None
        if each.image.axis != 0 or not 0 < math.prod(image.shape) < 2**31:
            return None
        job, axes, affine = describe_pass(each, (0, 0), part.shape[:2])
        row = (part.top, part.left, *part.shape[:2]), (0, 0, 0, 0, *job, 0, *axes[2]), axes[:2]
        shapes = tuple(each.shape for each in samples)
        return _Template(tuple(samples), shapes, np.array(row, _TABLES).tobytes(), affine)

    def __call__(self, flight: Flight, part: Sequence[int]) -> Done | None:
        start, decoder = time.perf_counter(), self.steps[0]
        record = flight.records[decoder.key]
        flags = []
        for step, name in self._flags:
            dense = flight.values[step.varying[name]].dense
            if dense is None or dense.dtype.kind not in "biu" or dense.size != flight.size:
                return None
            flags.append(dense.ravel() != 0)
        files = flight.values[decoder.inputs[0]]
        sources = Sources.open(files, self._arguments[0], record)
        if sources is None:
            return None

        # Each sample's window of its image, and within that the one that is resized.
        usable, whole = sources.usable, sources.whole
        outer = self._window(flight, 0, whole, usable)
        inner = self._window(flight, 1, outer, usable)
        sizes = [_STAND_IN] * flight.size if self._size else outer[:, 2:].tolist()
        kinds = zip(usable.tolist(), sizes, *(each.tolist() for each in flags), strict=True)
        found = [self._template(*size, *own) if ok else None for ok, size, *own in kinds]
        indices = [index for index, template in enumerate(found) if template]
        templates = [template for template in found if template]
        if not templates:
            return None
        tables = self._tables(sources, indices, templates, outer[indices], inner[indices], flight)

        last, rows, node = templates[0].samples[-1], flight.rows, decoder.node
        dtype, layout = last.dtype, last.layout
        samples = [
            Sample(
                Row(t.shapes[-1], dtype, tables, n, origin=Origin(node, record, rows[i])), layout
            )
            for n, (i, t) in enumerate(zip(indices, templates, strict=True))
        ]
        slots = [step.outputs[0] for step in self.steps]
        shapes = [[(h, w, 3) for h, w in outer[indices, 2:].tolist()]]
        shapes += map(list, zip(*(template.shapes for template in templates), strict=True))
        dtypes: list[DType] = [_UINT8, *(sample.dtype for sample in templates[0].samples)]
        if sources.kept is not None:
            count(
                Context(record, 0, np), cache_hits=len(indices), cache_misses=0, cache_evictions=0
            )
        for step, windows in zip(self.steps, (outer, inner), strict=False):
            if step.node.operator.rng_parameter:
                notes = map(Window._make, windows[indices].tolist())
                note_all(flight.records[step.key], flight.size, "window", indices, notes)
        end = time.perf_counter()
        for step in self.steps:
            flight.records[step.key].spans.append((start, end, (end - start) / len(self.steps)))
        return Done(
            indices,
            dict(zip(slots, shapes, strict=True)),
            dict(zip(slots, dtypes, strict=True)),
            {slots[-1]: samples},
        )

    def _window(self, flight: Flight, number: int, within: Array, usable: Array) -> Array:
        """The step's random windows, or else all of `within`. Doubtful ones leave `usable`."""
        step, arguments = self.steps[number], self._arguments[number]
        if not step.node.operator.rng_parameter:
            return within * (0, 0, 1, 1)
        ranges = arguments["random_area"], arguments["random_aspect_ratio"]
        keys = flight.random_keys(step)
        windows, is_sure = random_windows(within[:, 2:], *ranges, arguments["num_attempts"], keys)
        usable &= is_sure
        return windows

    def _tables(
        self,
        sources: Sources,
        indices: list[int],
        templates: list[_Template],
        outer: Array,
        inner: Array,
        flight: Flight,
    ) -> Tables:
        rows = np.frombuffer(b"".join(template.tables for template in templates), _TABLES)
        jobs, axes, windows = rows["job"].copy(), rows["axes"].copy(), rows["window"].copy()
        if self._size:
            arguments = self._arguments[1]
            filters = Filters(arguments["interp_type"], None, None, arguments["antialias"])
            axes["origin"] = inner[:, :2]
            axes["scale"], axes["radius"] = filters.scales(inner[:, 2:], self._size)
            windows = outer * (0, 0, 1, 1)
        axes["shift"], axes["extent"] = reaches(axes, windows[:, 2:])
        corners = outer[:, :2] + windows[:, :2] + axes["shift"]
        weights = [s for s in self.steps[1:] if "resize" in s.node.operator.name] or self.steps[-1:]
        return Tables(
            sources,
            indices,
            np.hstack([corners, axes["extent"]]),
            (jobs, axes, np.array(templates[0].affine, np.float32)),
            flight.records[weights[0].key],
        )
