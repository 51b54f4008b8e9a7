"""The simulated card's decoders: the product's calls, on nvImageCodec's CPU back end."""

import ctypes
import weakref

import numpy as np

from batonpipe.codecs.image import nvjpeg


class _Alive(list):
    """A list that can be watched."""


class SimulatedEngine(nvjpeg.Engine):
    """The pixels arrive in stream order. As on a card, a region's outermost ones are wrong.

    `device.skew` makes the back ends round differently, and `device.refuses(backend, file)` says
    what they do not take. The hardware takes no progressive file.
    """

    interface = "__array_interface__"

    def __init__(self, device, backend, threads):
        from nvidia import nvimgcodec

        if backend not in device.backends:
            raise RuntimeError("Could not create decoder")
        super().__init__(nvimgcodec.NVIMGCODEC_DEVICE_CPU_ONLY, "CPU_ONLY", threads)
        self._device, self._backend, self._is_busy = device, backend, False

    def decode(self, files, jobs, is_bgr, stream):
        device, is_hardware = self._device, self._backend == "HW_GPU_ONLY"
        assert device.current is stream and not self._is_busy
        self._is_busy = True
        staged = [np.empty((*job[2:4], 3), np.uint8) for job in jobs]
        on_host = [[*job[:5], each.ctypes.data] for job, each in zip(jobs, staged, strict=True)]
        taken, needed = super().decode(files, on_host, is_bgr, type("Host", (), {"ptr": 0}))
        for number, (file, pixels, job) in enumerate(zip(files, staged, jobs, strict=True)):
            assert not device._find(job[5], pixels.nbytes)[1]
            assert not (is_hardware and b"\xff\xc2\x00\x11" in bytes(file[:700]))
            taken[number] &= not device.refuses(self._backend, file)
            pixels ^= device.skew * (1 + is_hardware)
            pixels[: job[0] > 0] = pixels[:, : job[1] > 0] = 0
            device.copied_bytes += len(file)
        watched = weakref.ref(alive := _Alive([needed]))

        def arrive():
            assert watched() is not None, "a decoder's inputs were freed before it had run"
            for job, pixels, is_taken in zip(jobs, staged, taken, strict=True):
                ctypes.memmove(job[5], pixels.ctypes.data, pixels.nbytes * is_taken)

        device.work(stream, arrive)
        self._is_busy = False
        return taken, alive
