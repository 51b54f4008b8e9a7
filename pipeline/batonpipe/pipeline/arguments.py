"""A `Pipeline`'s arguments: how they are taken, and read back."""

import secrets
import sys
from collections.abc import Mapping
from typing import Any

from batonpipe_executor.checkpoint import PathLike, Restorable, as_checkpoint
from batonpipe_executor.io.urls import absolute, location
from batonpipe_executor.settings import Settings

from .. import options
from ..operators import as_seed
from . import checks


def _hint(name: str, default: Any) -> Any:
    return property(lambda self: self._hints.get(name, default), doc="A hint, as it was given.")


class Arguments:
    """The part of `Pipeline` that knows no graph."""

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | Mapping[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        set_affinity: bool = False,
        *,
        enable_checkpointing: bool = True,
        checkpoint: Restorable | None = None,
        strict: bool = True,
        on_error: str = "raise",
        max_skipped: int | None = None,
        timeout: float | None = None,
        py_num_workers: int = 1,
        optimize: bool = True,
        gpu_fallback: bool = False,
        workers: Any = None,
        record_iterations: int = 64,
        record_digests: bool = False,
        recording_dir: PathLike | None = None,
        output_dtype: Any = None,
        output_ndim: Any = None,
        output_layout: Any = None,
        **hints: Any,
    ) -> None:
        checks.refuse_unknown(hints)
        given_seed, threads = as_seed(seed), checks.threads(num_threads)
        self._settings = Settings(
            batch_size=options.at_least(1, "batch_size", batch_size),
            threads=threads,
            processes=options.at_least(0, "py_num_workers", py_num_workers),
            depth=min(checks.depth(prefetch_queue_depth), sys.maxsize if exec_pipelined else 1),
            seed=secrets.randbits(63) if given_seed is None else given_seed,
            seed_is_given=given_seed is not None,
            checkpointing=bool(enable_checkpointing),
            optimize=bool(optimize),
            on_error=checks.on_error(on_error, max_skipped),
            max_skipped=max_skipped,
            timeout=checks.timeout(timeout, threads),
            record_iterations=options.at_least(1, "record_iterations", record_iterations),
            record_digests=bool(record_digests),
            recording_dir=None if recording_dir is None else absolute(location(recording_dir)),
        )
        self._hints = hints | {
            "exec_async": exec_async,
            "exec_pipelined": exec_pipelined,
            "set_affinity": set_affinity,
        }
        self._is_queue_split = isinstance(prefetch_queue_depth, Mapping)
        self._num_threads = num_threads
        if workers is not None and not hasattr(workers, "_connect"):
            raise TypeError(
                f"workers is a batonpipe.plugin.ray.RayWorkers, not {workers!r:.40}. "
                "For a number of threads, pass num_threads."
            )
        self._workers = workers
        self._strict = strict
        self._device_id = checks.device(device_id)
        self._gpu_fallback = gpu_fallback
        self._declared = {
            "output_dtype": output_dtype,
            "output_ndim": output_ndim,
            "output_layout": output_layout,
        }
        self._start_from = None if checkpoint is None else as_checkpoint(checkpoint)
        self._begin()

    def _begin(self) -> None:
        """Set up the rest of the pipeline, which spares it a copy of the signature above."""

    def _arguments_to_store(self) -> dict[str, Any]:
        settings = self._settings
        return self._declared | {
            "batch_size": settings.batch_size,
            "num_threads": self._num_threads,
            "device_id": self._device_id,
            "seed": self.seed,
            "prefetch_queue_depth": settings.depth,
            "enable_checkpointing": settings.checkpointing,
            "on_error": settings.on_error,
            "max_skipped": settings.max_skipped,
            "timeout": settings.timeout,
            "py_num_workers": settings.processes,
            "optimize": settings.optimize,
            "gpu_fallback": self._gpu_fallback,
            "record_iterations": settings.record_iterations,
            "record_digests": settings.record_digests,
            "recording_dir": settings.recording_dir,
        }

    @property
    def batch_size(self) -> int:
        return self._settings.batch_size

    max_batch_size = batch_size

    @property
    def num_threads(self) -> int:
        return self._settings.threads

    @property
    def py_num_workers(self) -> int:
        return self._settings.processes

    @property
    def device_id(self) -> int | None:
        return self._device_id

    @property
    def seed(self) -> int | None:
        return self._settings.seed if self._settings.seed_is_given else None

    @property
    def prefetch_queue_depth(self) -> int:
        return self._settings.depth

    cpu_queue_size = gpu_queue_size = prefetch_queue_depth

    @property
    def exec_separated(self) -> bool:
        return self._is_queue_split

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._start_from is not None

    concurrency = _hint("concurrency", None)
    default_cuda_stream_priority = _hint("default_cuda_stream_priority", 0)
    enable_memory_stats = _hint("enable_memory_stats", False)
    exec_async = _hint("exec_async", True)
    exec_dynamic = _hint("exec_dynamic", True)
    exec_pipelined = _hint("exec_pipelined", True)
    max_streams = _hint("max_streams", -1)
    py_start_method = _hint("py_start_method", "fork")
    set_affinity = _hint("set_affinity", False)
    stream_policy = _hint("stream_policy", None)
