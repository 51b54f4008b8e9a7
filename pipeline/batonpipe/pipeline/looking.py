"""What a `Pipeline` tells of its plan, its readers and its last iterations."""

import os
from typing import Any

from batonpipe_executor import recording
from batonpipe_executor.checkpoint import Checkpoint, PathLike, Restorable, as_checkpoint
from batonpipe_executor.graph.dataset import HasClasses
from batonpipe_executor.io import envelope, urls
from batonpipe_executor.recording import Recording, RecordingError
from batonpipe_executor.runtime.executor import Executor
from batonpipe_executor.runtime.replay import Replay, replay

from .. import options
from ..insight import stats, timeline
from .writing import Writing


class Looking(Writing):
    """The part of `Pipeline` that answers questions, and leaves its place alone."""

    def _built(self) -> Executor:
        raise NotImplementedError

    def explain(self) -> str:
        """The stages that each iteration passes through, and which operators are fused."""
        return self._built().explain()

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of the named reader or, without a name, of each reader."""
        state = self._built().state
        if name is None:
            return {key: self.reader_meta(key) for key in state.datasets}
        if name not in state.datasets:
            raise KeyError(f'No reader is named "{name}". This graph has {list(state.datasets)}.')
        size, ordering = state.cursors[name].size, state.cursors[name].ordering
        padding = -size % ordering.num_shards if ordering.pad_last_batch else 0
        return {
            "epoch_size": size,
            "epoch_size_padded": size + padding,
            "number_of_shards": ordering.num_shards,
            "shard_id": ordering.shard_id,
            "pad_last_batch": ordering.pad_last_batch,
            "stick_to_shard": ordering.stick_to_shard or ordering.shuffle_after_epoch,
        }

    def class_names(self, name: str | None = None) -> tuple[str, ...] | None:
        """By label, the class folders of the named or the first reader; None if it has none."""
        state = self._built().state
        self.reader_meta(name := name or state.primary_reader)
        dataset = state.datasets[name]
        return dataset.class_names if isinstance(dataset, HasClasses) else None

    def epoch_size(self, name: str | None = None) -> Any:
        """The samples per epoch over all shards, of the named reader or of each reader."""
        if name is None:
            return {key: meta["epoch_size_padded"] for key, meta in self.reader_meta().items()}
        return self.reader_meta(name)["epoch_size_padded"]

    def stats(self) -> stats.Stats:
        """Where the time of the last iterations went. `print` it for the bottleneck."""
        return stats.measure(self._recording(in_full=False))

    def save_timeline(self, path: PathLike) -> None:
        """Write the last iterations as a trace that Perfetto opens."""
        timeline.save([self._recording(in_full=False)], path)

    def dump_recording(self, path: PathLike | None = None) -> str:
        """Write the last iterations' traces, samples and checkpoints, and return the file's name.

        In a folder, by default `recording_dir`, the file gets a name that no other pipeline has.
        """
        target = self._settings.recording_dir if path is None else urls.location(path)
        if target is None:
            raise ValueError("There is nowhere to write. Pass a path, or set recording_dir.")
        if path is None or os.path.isdir(target) or str(path).endswith("/"):
            return self._built().recorder.save_into(target, self._recording())
        self._recording().save(target)
        return target

    def replay(
        self, source: Recording | Restorable | None = None, iteration: int | None = None
    ) -> Replay:
        """Run one iteration again in this thread, with every operator's outputs.

        Args:
            source: A recording or a checkpoint, or the path of one. By default it is this
                pipeline's own last iterations.
            iteration: By default the recording's last, or the checkpoint's next.
        """
        if iteration is not None:
            iteration = options.at_least(0, "iteration", iteration)
        found = self._recording() if source is None else _open(source)
        if isinstance(found, Checkpoint):
            index = found.iteration if iteration is None else iteration
            return replay(self._built(), found, index, None)
        if iteration is None:
            failure = recording.body_of(found)["failure"]
            if not (failure or found.iterations):
                raise RecordingError("Nothing has run yet. Pass a recording or a checkpoint.")
            iteration = failure["index"] if failure else found.iterations[-1]
        start, recorded = (
            found.checkpoint(iteration),
            recording.recorded_iteration(found, iteration),
        )
        return replay(self._built(), start, iteration, recorded)

    def _recording(self, in_full: bool = True) -> Recording:
        return self._built().export_recording(in_full)


def _open(source: Recording | Restorable) -> Recording | Checkpoint:
    if isinstance(source, Recording):
        return source
    if isinstance(source, str | os.PathLike):
        try:
            data = envelope.read(source, recording.MAX_RECORDING_BYTES)
        except (OSError, envelope.TooLargeError):
            data = b""  # Loading it as a checkpoint says what is wrong.
        if data.startswith(b"batonpipe-recording "):
            return recording.parse_recording(data, f"The recording {urls.shown(source)}")
    return as_checkpoint(source)
