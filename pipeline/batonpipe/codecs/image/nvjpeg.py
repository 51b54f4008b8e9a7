"""Every call into nvImageCodec, which drives nvJPEG and the GPU's hardware decoder."""

from collections.abc import Sequence
from typing import Any

from batonpipe_executor.api.data import Array

# Smooth chroma is what the CPU gives. With it, a region's outermost pixels may be wrong in an older
# nvJPEG, which therefore wants to be asked; they lie in the margin that is never read.
_OPTIONS = ":fancy_upsampling=1 :enable_roi_fancy_upsampling=1"


class Target:
    """Our memory, as nvImageCodec takes it."""

    __slots__ = ("__array_interface__", "__cuda_array_interface__")


class Engine:
    """One back end, such as "HW_GPU_ONLY". Only one thread at a time may use it."""

    interface = "__cuda_array_interface__"

    def __init__(self, device_id: int, backend: str, threads: int) -> None:
        from nvidia import nvimgcodec

        self._library = library = nvimgcodec
        backends = [library.Backend(getattr(library.BackendKind, backend))]
        self._decoder = library.Decoder(device_id, threads, backends, _OPTIONS)
        self._parameters = [
            library.DecodeParams(apply_exif_orientation=False, sample_format=order)
            for order in (library.SampleFormat.I_RGB, library.SampleFormat.I_BGR)
        ]

    def decode(
        self, files: Sequence[Array], jobs: list[list[int]], is_bgr: bool, stream: Any
    ) -> tuple[list[bool], object]:
        """Queue jobs of top, left, height, width, is_whole and address in a stream.

        Returns which were taken, and what must stay alive until the stream has done them.
        """
        library, sources, images = self._library, [], []
        for file, (top, left, height, width, is_whole, address) in zip(files, jobs, strict=True):
            source, target = library.CodeStream(file), Target()
            if not is_whole:
                region = library.Region(top, left, top + height, left + width)
                source = source.get_sub_code_stream(0, region)
            memory = {"shape": (height, width, 3), "typestr": "|u1", "data": (address, False)}
            setattr(target, self.interface, memory | {"version": 3})
            sources.append(source)
            images.append(library.as_image(target, stream.ptr))
        results = self._decoder.decode(
            sources, images=images, params=self._parameters[is_bgr], cuda_stream=stream.ptr
        )
        return [each is not None for each in results], (files, sources, images, results)


def open_engine(device: Any, backend: str, threads: int) -> Engine:
    """Raise ImportError without nvImageCodec, and RuntimeError without the back end."""
    return Engine(device.id, backend, threads)
