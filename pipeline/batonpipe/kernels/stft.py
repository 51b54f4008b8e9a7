"""A deferred spectrogram. Kernels cut the frames and take magnitudes around the library's FFT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.batch import Array
from batonpipe_executor.deferred import Deferred, Renderer

from . import launch
from .mapped import FLOAT32, Program, job_type
from .places import address, place

FRAME_JOB = job_type(
    *((name, "i8") for name in ("length", "start", "step", "width", "nfft", "reflects"))
)
MAGNITUDE_JOB = job_type(*((name, "i8") for name in ("bins", "bin_step", "frame_step", "power")))

_FRAMES = Program("speech", "cut_frames", FRAME_JOB)
_MAGNITUDES = Program("speech", "magnitudes", MAGNITUDE_JOB)
_HOST_SLAB, _DEVICE_SLAB = 1 << 18, 1 << 22
# NumPy transforms several rows at once, and the rest by other code. Whole groups avoid that code,
# so no result depends on which samples share a slab.
_ROW_GROUP = 16


class Framing(NamedTuple):
    window: Array
    """Times `nfft`, by which the transform divides."""
    nfft: int
    step: int
    start: int
    reflects: bool
    power: int
    is_time_major: bool


@dataclass(slots=True, eq=False)
class Spectrogram(Deferred):
    source: Array
    framing: Framing

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        placed = place(items, into, renderer)
        for key in dict.fromkeys(id(item.framing) for item, _, _ in placed):
            _render([each for each in placed if id(each[0].framing) == key], renderer)


def _pieces(counts: Sequence[int], rows: int) -> Iterator[list[tuple[int, int, int, int]]]:
    """For each slab of `rows` frames, its runs as (item, first frame, frames, first row)."""
    runs, row = [], 0
    for item, count in enumerate(counts):
        first = 0
        while first < count:
            frames = min(count - first, rows - row)
            runs.append((item, first, frames, row))
            first, row = first + frames, row + frames
            if row == rows:
                yield runs
                runs, row = [], 0
    if runs:
        yield runs


def _render(placed: Sequence[tuple[Any, Array, tuple[int, int]]], renderer: Renderer) -> None:
    how: Framing = placed[0][0].framing
    nfft, bins, gpu = how.nfft, how.nfft // 2 + 1, renderer.gpu
    counts = [item.shape[not how.is_time_major] for item, _, _ in placed]
    rows = -(-(_DEVICE_SLAB if gpu else _HOST_SLAB) // (nfft * _ROW_GROUP)) * _ROW_GROUP
    slab, spare = renderer.space.empty([(rows, nfft), (rows, 2 * bins)], FLOAT32).arrays()
    start = address(slab, renderer)
    for runs in _pieces(counts, rows):
        cuts = []
        for item, first, frames, row in runs:
            _, source, (origin, _) = placed[item]
            where = source.size, how.start + first * how.step, how.step, len(how.window)
            cuts.append((origin, start + 4 * row * nfft, frames * nfft, *where, nfft, how.reflects))
        _run(_FRAMES, cuts, how.window, renderer)
        used = runs[-1][2] + runs[-1][3]
        if gpu:  # One shape needs one plan, and lets cuFFT choose the same method for every batch.
            spectra = gpu.xp.fft.rfft(slab, norm="forward")
        else:
            whole = -(-used // _ROW_GROUP) * _ROW_GROUP
            slab[used:whole] = 0
            spectra = rfft(slab[:whole], spare[:whole].view(np.complex64))
        jobs, origin = [], address(spectra, renderer)
        for item, first, frames, row in runs:
            steps = (1, bins) if how.is_time_major else (counts[item], 1)
            target = placed[item][2][1] + 4 * first * steps[1]
            jobs.append((origin + 8 * row * bins, target, frames * bins, bins, *steps, how.power))
        _run(_MAGNITUDES, jobs, how.window, renderer)


def rfft(rows: Array, out: Array) -> Array:
    """The transforms divided by their length. Unscaled, NumPy would convert them to float64."""
    with np.errstate(all="ignore"):
        return np.fft.rfft(rows, norm="forward", out=out)


def _run(program: Program, rows: list[Any], window: Array, renderer: Renderer) -> None:
    jobs = np.array(rows, program.job)
    if renderer.gpu:
        kernel = launch.kernel("speech.cu", program.name, FLOAT32, FLOAT32)
        launch.launch(renderer.gpu, kernel, int(jobs["count"].max()), jobs, window)
    else:
        program.on_host(jobs, window)
