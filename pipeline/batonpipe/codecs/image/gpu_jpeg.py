"""Shares a batch of JPEGs between the GPU's two decoders. The CPU gets what they refuse.

The decoders round differently, so which one takes a file must depend on that file alone.
"""

import io
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array, DeviceSpace, Gpu, Stream
from batonpipe_executor.locks import Lock

from . import nvjpeg

CPU, CUDA, HARDWARE = range(3)
NAMES = np.array(["cpu", "cuda", "hardware"], object)

_BACKEND_NAMES = {CUDA: "HYBRID_CPU_GPU", HARDWARE: "HW_GPU_ONLY"}
_UINT8 = np.dtype(np.uint8)
_MARGIN = 16  # A window is decoded with this margin, so that its chroma is that of a whole decode.
_SPARE_BYTES = 1 << 28
_log = logging.getLogger("batonpipe")


class Jpegs(NamedTuple):
    """Upright files without a visible fault, and the window that is wanted of each."""

    files: Sequence[Array]
    lengths: Array
    sizes: Array
    windows: Array
    is_progressive: Array
    is_bgr: bool


class DeviceWindow(NamedTuple):
    """Each file's decoder and, if that is on the GPU, its window's address and bytes per row."""

    decoders: Array
    addresses: Array
    pitches: Array


class _Backend(NamedTuple):
    engine: nvjpeg.Engine
    stream: Stream
    lock: Lock


class GpuJpegDecoders:
    """The GPU decoders that passed a self-test. `report` says why any other is missing."""

    def __init__(self, gpu: Gpu) -> None:
        self._backends: dict[int, _Backend] = {}
        problems = []
        for decoder in (CUDA, HARDWARE):
            try:
                self._open(gpu, decoder)
            except ImportError:
                problems.append(
                    "nvImageCodec is missing (it comes with the extras cuda12 and cuda13)"
                )
                break
            except (RuntimeError, ValueError) as error:
                _check_memory(gpu)
                self._backends.pop(decoder, None)
                problems.append(f"there is no {NAMES[decoder]} decoder ({error})")
        names = " and ".join(NAMES[[*self._backends]])
        where = f"{names} decoding" if names else "decodes on the CPU"
        self.report = "; ".join([where, *problems])
        if not self._backends:
            _log.warning('device="mixed" %s.', self.report)

    def _open(self, gpu: Gpu, decoder: int) -> None:
        """Open a decoder, and raise unless it decodes a region of a test picture correctly."""
        from .private_pillow import Image

        space, stream = DeviceSpace(gpu), io.BytesIO()
        picture = (np.indices((160, 192, 3)) * [[[[0.7]]], [[[0.4]]], [[[30]]]]).sum(0).astype("u1")
        Image.fromarray(picture).save(stream, "JPEG", quality=95)
        data, window = np.frombuffer(stream.getvalue(), np.uint8), np.array([[40, 50, 60, 70]])
        lengths, sizes = np.array([len(data)]), np.array([[160, 192]])
        jpegs = Jpegs([data], lengths, sizes, window, np.zeros(1), False)
        decoded = DeviceWindow(*np.zeros((3, 1), np.int64))
        with space.active():
            engine = nvjpeg.open_engine(gpu.device, _BACKEND_NAMES[decoder], gpu.threads or 1)
            self._backends[decoder] = _Backend(engine, gpu.new_stream(), Lock())
            try:
                self._run(space, decoder, jpegs, np.arange(1), decoded)
            finally:
                gpu.compute.record().synchronize()
            if decoded.decoders[0] == CPU:
                raise RuntimeError("it refused a test picture")
            found = gpu.device.to_host(window_array(space, decoded, 0, 60, 70))
        if np.abs(found - picture[40:100, 50:120].astype(int)).max() > 16:
            raise RuntimeError("it got a test picture wrong")

    def decode(self, space: DeviceSpace, jpegs: Jpegs, hardware_share: float) -> DeviceWindow:
        decoded = DeviceWindow(*np.zeros((3, len(jpegs.files)), np.int64))
        lot = jpegs.lengths * 0x9E3779B1 % 2**32
        to_hardware = (lot < hardware_share * 2**32) & (jpegs.is_progressive == 0)
        to_hardware &= HARDWARE in self._backends
        shares = {HARDWARE: to_hardware, CUDA: ~to_hardware}
        tasks = [
            partial(self._run, space, decoder, jpegs, np.flatnonzero(share), decoded)
            for decoder, share in shares.items()
        ]
        space.parallel(tasks)
        refused = np.flatnonzero(to_hardware & (decoded.decoders == CPU))
        self._run(space, CUDA, jpegs, refused, decoded)
        return decoded

    def _run(
        self, space: DeviceSpace, decoder: int, jpegs: Jpegs, chosen: Array, decoded: DeviceWindow
    ) -> None:
        if decoder not in self._backends or not len(chosen):
            return
        engine, stream, lock = self._backends[decoder]
        windows, sizes = jpegs.windows[chosen], jpegs.sizes[chosen]
        corners = np.maximum(windows[:, :2] // _MARGIN - 1, 0) * _MARGIN
        ends = (windows[:, :2] + windows[:, 2:] + 2 * _MARGIN - 1) // _MARGIN * _MARGIN
        extents = np.minimum(ends, sizes) - corners
        pitches, (down, across) = 3 * extents[:, 1], (windows[:, :2] - corners).T
        lengths = (extents[:, 0] * pitches + 255) // 256 * 256
        with space.device.using(stream):
            # The spare row lets a window at the very end be viewed as whole rows.
            buffer = space.empty([(int(lengths.sum() + pitches.max()),)], _UINT8, stream)
            starts = space.address(buffer.flat) + np.cumsum(lengths) - lengths
            jobs = np.column_stack([corners, extents, (extents == sizes).all(axis=1), starts])
            files = [jpegs.files[index] for index in chosen.tolist()]
            with lock, space.timed(stream):
                taken, needed = engine.decode(files, jobs.tolist(), jpegs.is_bgr, stream)
                space.in_use.append(needed)
        if not all(taken):
            _check_memory(space.gpu)
        decoded.decoders[chosen] = np.where(taken, decoder, CPU)
        decoded.addresses[chosen] = starts + down * pitches + 3 * across
        decoded.pitches[chosen] = pitches


def _check_memory(gpu: Gpu) -> None:
    """Raise if memory is short. A refusal for that reason would silently change the decoder."""
    if gpu.device.free_memory() < _SPARE_BYTES:
        raise MemoryError("the GPU has too little memory left to decode")


def window_array(
    space: DeviceSpace, decoded: DeviceWindow, index: int, height: int, width: int
) -> Array:
    """Return a view of a decoded window, which is valid until the iteration ends."""
    address, pitch = decoded.addresses.item(index), decoded.pitches.item(index)
    flat = space.device.array(address, height * pitch, _UINT8, None)
    return flat.reshape((height, pitch // 3, 3))[:, :width]


def report(gpu: Any) -> str:
    words: str = gpu.attached(GpuJpegDecoders).report
    return words
