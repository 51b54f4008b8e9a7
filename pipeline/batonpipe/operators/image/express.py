"""The shortcut from ordinary JPEGs through a resize into the batch, with little Python per sample.

The operators as written cost hundreds of microseconds a sample under the GIL. Here they run once
per kind of sample, on a placeholder, and what they describe is copied into the batch's tables. Only
a first resize to a fixed size, whose input differs every time, is worked out on arrays.
"""

import functools
import math
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import (
    Array,
    Batch,
    LazyList,
    Origin,
    Random,
    Sample,
    Shape,
    TableBatch,
    read_only,
    rows_of,
)
from batonpipe_executor.api.operators import (
    Context,
    OperatorRecord,
    Shortcut,
    ShortcutContext,
    ShortcutResult,
    Step,
    add_counts,
)

from ...codecs.image.header import Window
from ...codecs.image.jpeg_batch import JpegBatch, JpegFiles, JpegTables
from ...kernels.common import precompile
from ...kernels.common.convert import saturate
from ...kernels.common.tables import AXIS, RESAMPLE_JOB
from ...kernels.copy.view import View, as_pass
from ...kernels.resample.resampled import Croppable, Pass, Resampled, describe_pass, reaches
from ...types import ANY_DATA, BGR, GRAY, RGB
from .crop_windows import window_limits
from .resize import Filters

_DUMMY_SIZE = 64, 64
_FLAG_BITS, _SIDE_BITS = 15, 24  # A sample's kind is its height, its width and its flags.


_UINT8 = np.dtype(np.uint8)
_FLAGS = {"mirror", "horizontal", "vertical"}
_SIMPLE = {"interp_type", "antialias", "dtype"}
_RANDOM = {"random_area", "random_aspect_ratio", "num_attempts"}
_SIZE_ALONE = np.array([0, 0, 1, 1])
_PARTS: Any = np.dtype((np.int64, 4)), RESAMPLE_JOB, np.dtype((AXIS, 2))


@dataclass(slots=True, eq=False)
class _Part(Croppable):
    """A placeholder for a decoded image, which remembers the window that it was cropped to."""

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
    window: bytes
    """`window`, `job` and `axes` each hold one row of the matching type in `_PARTS`."""
    job: bytes
    axes: bytes
    affine: Array


def express(chain: Sequence[Step]) -> "Express | None":
    """Return the shortcut for a decoder and the steps after it, or None if it does not apply."""
    decoder, *rest = chain
    given = decoder.node.constants
    is_plain = given.get("output_type", RGB) in (RGB, BGR) and given.get("dtype", _UINT8) == _UINT8
    is_plain &= 0 <= given.get("hw_decoder_load", 0) <= 1
    if not rest or not is_plain or given.get("palette_indices"):
        return None
    for number, step in enumerate(rest):
        is_random = step.node.operator.rng_parameter is not None
        if len(step.inputs) > 1 or len(step.outputs) > 1 or not _FLAGS.issuperset(step.varying):
            return None
        if is_random and (number or _fixed_size(step) is None):
            return None
    try:
        drawn = list(filter(None, map(_drawn, chain[:2])))
    except ValueError:
        return None
    if any(min(limits) < 1e-6 or max(limits) > 1e6 or abs(tries) > 1000 for limits, tries in drawn):
        return None
    return Express(chain) if 3 * sum(len(step.varying) for step in chain) <= _FLAG_BITS else None


def _drawn(step: Step) -> tuple[tuple[float, ...], int] | None:
    """Return the limits and attempts of the step's random window, or None if it has none."""
    if not step.node.operator.rng_parameter:
        return None
    given = _arguments(step)
    return window_limits(given["random_area"], given["random_aspect_ratio"]), given["num_attempts"]


def _arguments(step: Step) -> dict[str, Any]:
    known = step.node.operator.arguments
    return {name: step.node.constants.get(name, each.default) for name, each in known.items()}


def _fixed_size(step: Step) -> tuple[int, int] | None:
    """Return the output size if the step resizes its input, or a random window, to a fixed one."""
    given = step.node.constants
    size = given.get("size") or (given.get("resize_y", 0), given.get("resize_x", 0))
    others = given.keys() - {"size", "resize_x", "resize_y"} - _SIMPLE - _RANDOM
    if step.node.operator.name not in ("resize", "random_resized_crop") or others:
        return None
    is_whole = len(size) in (1, 2) and all(0 < each < 2**23 and each % 1 == 0 for each in size)
    return (int(size[0]), int(size[-1])) if is_whole else None


class Express(Shortcut):
    name = "express"

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self._size = _fixed_size(steps[1])
        self._flags = [(step, name) for step in steps for name in step.varying]
        self._arguments = list(map(_arguments, steps))
        self._drawn = [_drawn(step) for step in steps[:2]]
        self._heaviest = next((s for s in steps if "resize" in s.node.operator.name), steps[-1])
        self._template = functools.lru_cache(4096)(self._describe)

    def _describe(self, kind: int) -> _Template | None:
        if kind < 0:
            return None
        height, width = _DUMMY_SIZE if self._size else divmod(kind >> _FLAG_BITS, 1 << _SIDE_BITS)
        flags = [kind >> 3 * number & 7 for number in range(len(self._flags))]
        sample, samples = Sample(_Part((height, width, 3), _UINT8), "HWC"), []
        try:
            for step, fixed in zip(self.steps[1:], self._arguments[1:], strict=True):
                own = {
                    n: type(fixed[n])(flag)
                    for (s, n), flag in zip(self._flags, flags, strict=True)
                    if s is step
                }
                if step.node.operator.rng_parameter:  # Its window is replaced later.
                    context = Context(OperatorRecord([]), 1, np)
                    fixed = fixed | {"rng": Random(0), "context": context}
                sample = step.node.operator.implementation(sample, **fixed | own)
                samples.append(sample)
        except Exception:
            return None  # The ordinary path will report what is wrong.
        image = sample.data
        each = as_pass(image, None) if isinstance(image, View) else None
        each = Pass(image, None) if isinstance(image, Resampled) else each
        if each is None or not isinstance(part := each.image.source, _Part):
            return None
        if each.image.axis != 0 or not 0 < math.prod(image.shape) < 2**31:
            return None
        job, axes, affine = describe_pass(each, (0, 0), part.shape[:2])
        rows = (
            np.array((part.top, part.left, *part.shape[:2]), np.int64),
            np.array((0, 0, 0, 0, *job, 0, *axes[2]), RESAMPLE_JOB),
            np.array(axes[:2], AXIS),
        )
        shapes = tuple(s.shape for s in samples)
        window, job_row, axes_rows = map(np.ndarray.tobytes, rows)
        return _Template(tuple(samples), shapes, window, job_row, axes_rows, np.array(affine, "f4"))

    def precompile(self) -> None:
        """Start compiling the resampler in the background if it has never been compiled."""
        template = self._template((1024 << _SIDE_BITS | 1024) << _FLAG_BITS)
        if template is not None and not self.steps[0].on_device:
            compile_ahead(_UINT8.name, template.samples[-1].dtype.name)

    def __call__(self, context: ShortcutContext) -> Generator[Any, None, ShortcutResult | None]:
        yield from ()
        start, size, decoder = time.perf_counter(), context.size, self.steps[0]
        record, kinds = context.record(decoder), np.zeros(size, np.int64)
        for bit, (step, name) in enumerate(self._flags):
            dense = context.value(step.varying[name]).dense
            if dense is None or dense.dtype.kind not in "biu" or dense.size != size:
                return None
            values = dense.ravel()
            if not isinstance(self._arguments[self.steps.index(step)][name], bool):
                # The value is a mask with a bit for each of three axes.
                values = (values & 7).astype(np.int64)
            else:
                values = values != 0
            kinds += values * (1 << 3 * bit)
        sources = JpegFiles.open(context.value(decoder.inputs[0]), self._arguments[0], record)
        if sources is None:
            return None
        from ...kernels.resample.random_windows_cpu import random_windows

        # Find each sample's window of its image, and within that the one that is resized.
        windows = [np.zeros((size, 4), np.int64)]
        np.maximum(sources.sizes, 1, out=windows[0][:, 2:])
        for step, drawn in zip(self.steps, self._drawn, strict=False):
            if drawn:
                windows.append(random_windows(windows[-1], *drawn, context.random_keys(step)))
            else:
                windows.append(windows[-1] * _SIZE_ALONE)
        _, outer, inner = windows

        # Samples of one kind share a template. There is none for the kind -1.
        if not self._size:
            kinds += (outer[:, 2] << _SIDE_BITS | outer[:, 3]) << _FLAG_BITS
        kinds[(sources.sizes[:, 0] == 0) | (outer[:, 2] | outer[:, 3] >= 1 << _SIDE_BITS)] = -1
        listed = kinds.tolist()
        numbers = {kind: n for n, kind in enumerate(dict.fromkeys(listed))}
        found, which = list(map(self._template, numbers)), list(map(numbers.__getitem__, listed))
        if (first := next(filter(None, found), None)) is None:
            return None
        chosen, templates = np.array(which), [each or first for each in found]
        is_taken = np.array(list(map(bool, found)))[chosen]
        indices = np.flatnonzero(is_taken)
        tables = self._tables(sources, indices, templates, chosen, outer, inner, context)

        if sources.kept is not None:
            counter = Context(record, 0, np)
            add_counts(counter, cache_hits=len(indices), cache_misses=0, cache_evictions=0)
        rows = context.rows
        shapes: list[Any] = [rows_of(outer, lambda window: (*window[2:], 3))]
        for by_kind in zip(*[each.shapes for each in templates], strict=True):
            shapes.append(list(map(by_kind.__getitem__, which)))
        dtypes = [_UINT8, *(sample.dtype for sample in first.samples)]
        origin = lambda index: Origin(record, rows[index])  # noqa: E731
        batch = JpegBatch(
            tables,
            shapes[-1],
            dtypes[-1],
            first.samples[-1].layout,
            context.array_module(decoder),
            origin,
        )
        end = time.perf_counter()
        for step, drawn, own in zip(self.steps, self._drawn, (outer, inner), strict=False):
            if drawn:
                context.record(step).note_all("window", rows_of(own, Window._make))
        for step in self.steps:
            context.record(step).add_span(start, end, (end - start) / len(self.steps))
        slots = [step.outputs[0] for step in self.steps]
        return ShortcutResult(
            np.flatnonzero(~is_taken).tolist(),
            dict(zip(slots, shapes, strict=True)),
            dict(zip(slots, dtypes, strict=True)),
            {slots[-1]: batch},
        )

    def _tables(
        self,
        sources: JpegFiles,
        indices: Array,
        templates: list[_Template],
        chosen: Array,
        outer: Array,
        inner: Array,
        context: ShortcutContext,
    ) -> JpegTables:
        if len(indices) < context.size:
            chosen, outer, inner = chosen[indices], outer[indices], inner[indices]
        _, _, *parts, affines = zip(*templates, strict=True)
        windows, jobs, axes = (
            np.frombuffer(b"".join(part), dtype).take(chosen, axis=0)
            for part, dtype in zip(parts, _PARTS, strict=True)
        )
        if self._size:
            arguments = self._arguments[1]
            filters = Filters(arguments["interp_type"], None, None, arguments["antialias"])
            axes["origin"] = inner[:, :2]
            axes["scale"], axes["radius"] = filters.scales(inner[:, 2:], self._size)
            windows = outer * _SIZE_ALONE
        axes["shift"], windows[:, 2:] = reaches(axes, windows[:, 2:])
        axes["extent"] = windows[:, 2:]
        windows[:, :2] += outer[:, :2] + axes["shift"]
        records = [context.record(step) for step in (self.steps[0], self._heaviest)]
        rest = jobs, axes, affines[0], context.rows, records[0], records[1], context.is_storage_slow
        return JpegTables(sources, indices, windows, *rest)


def peek_together(chain: Sequence[Step]) -> "PeekTogether | None":
    return None if chain[0].node.constants.get("image_type") is ANY_DATA else PeekTogether(chain[0])


class PeekTogether(Shortcut):
    name = "peek-together"

    def __init__(self, step: Step) -> None:
        self.steps: Sequence[Step] = [step]
        self._arguments = _arguments(step)
        self._arguments |= {"cache_size": 0, "cache_policy": "score", "min_size": None}

    def __call__(self, context: ShortcutContext) -> Generator[Any, None, ShortcutResult | None]:
        yield from ()
        (step,), start, size = self.steps, time.perf_counter(), context.size
        record, dtype = context.record(step), self._arguments["dtype"]
        sources = JpegFiles.open(context.value(step.inputs[0]), self._arguments, record)
        if sources is None:
            return None
        found = np.full((size, 3), 1 if self._arguments["image_type"] is GRAY else 3)
        found[:, :2] = sources.sizes
        table, rest = read_only(saturate(found, dtype)), np.flatnonzero(found[:, 0] == 0).tolist()
        shapes, (slot,) = [(3,)] * size, step.outputs
        rows = LazyList(size, table.__getitem__)
        batch = TableBatch(rows, shapes, dtype) if rest else Batch(table)
        record.add_span(start)
        return ShortcutResult(rest, {slot: list(shapes)}, {slot: dtype}, {slot: batch})


def compile_ahead(*types: str) -> None:
    """Start compiling the resampler for a source and a target type, unless it is stored."""
    from ...kernels.resample.resample_cpu import uncompiled

    if uncompiled(*types).was_never_stored:
        precompile.start(compile_now, *types)


def compile_now(*types: str) -> list[int]:
    """Compile a batch's last kernels in the order of their use, and return their addresses."""
    from ...codecs.image.decode_resize import decode_resize
    from ...kernels.resample.random_windows_cpu import random_windows
    from ...kernels.resample.resample_cpu import uncompiled

    random_windows(np.ones((2, 4), np.int64), (1.0,) * 4, 1, np.ones(2, np.uint64))
    return [decode_resize.address, uncompiled(*types).address]
