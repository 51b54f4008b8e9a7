"""What the iterators of all frameworks share: epochs, lengths, and a state that resumes exactly."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from batonpipe_executor.api.data import Buffer
from batonpipe_executor.api.running import Checkpoint, IterationData, Output, StridedCursor
from batonpipe_executor.errors import CheckpointError, CheckpointMismatchError

from .. import options
from ..pipeline.pipeline import Pipeline, report
from ..tensors import TensorListCPU, first_samples
from .epochs import CountedEpochs, Epochs, LastBatchPolicy, PipelineGroup, Progress, ReaderEpochs
from .states import IteratorState, read_state, write_state
from .trainers import LightningLoop, is_called_by_lightning, join_calling_loop

__all__ = ["LastBatchPolicy"]


class _Moment(NamedTuple):
    checkpoints: list[Checkpoint | None]
    progress: Progress


class _Step(NamedTuple):
    """For each pipeline, an iteration and the outputs that the loop gets of it."""

    iterations: tuple[IterationData, ...] = ()
    outputs: Sequence[Sequence[Any]] = ()


class BaseIterator:
    """Yields one epoch per loop. docs/training.md describes epochs and states.

    Args:
        pipelines: One pipeline, or one for each device. They take their steps together.
        output_map: A name for each output.
        size: The samples per epoch, of all `pipelines` together.
        reader_name: The reader that defines the epochs. With neither this nor `size`, an epoch
            lasts until a source ends it.
        auto_reset: Whether `next()` goes on after an epoch's end without `reset()` or `iter()`.
        last_batch_padded: With `size`: the samples that fill up a last batch are only padding.
        last_batch_policy: Whether a last batch that is not full is filled, dropped or cut. By
            default it is filled, except in Lightning's evaluation loops, where it is cut.
        fill_last_batch: An older way to say FILL or PARTIAL.
        dynamic_shape, prepare_first_batch: They tune DALI, and have no effect.
        mask_name: Adds an output of this name, with a boolean for each sample: False for one that
            only fills up its batch, and that a loss or a metric should leave out.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy | None = None,
        prepare_first_batch: bool = True,
        *,
        mask_name: str | None = None,
    ) -> None:
        pipes = [pipelines] if isinstance(pipelines, Pipeline) else list(pipelines)
        self.output_map = [output_map] if isinstance(output_map, str) else list(output_map)
        _check_pipelines(pipes, self.output_map)
        if auto_reset not in (None, False, True, "no", "yes"):
            raise ValueError(f'auto_reset is "yes", "no" or a bool, not {auto_reset!r}.')
        if mask_name is not None and (not isinstance(mask_name, str) or mask_name in output_map):
            raise ValueError(f"mask_name is a name that output_map lacks, not {mask_name!r}.")
        if not isinstance(last_batch_policy, LastBatchPolicy | None):
            raise TypeError(f"last_batch_policy is a LastBatchPolicy, not {last_batch_policy!r}.")
        if fill_last_batch is not None:
            if last_batch_policy not in (None, LastBatchPolicy.FILL):
                raise ValueError("fill_last_batch and last_batch_policy exclude each other.")
            last_batch_policy = LastBatchPolicy["FILL" if fill_last_batch else "PARTIAL"]
        self._auto_reset = auto_reset in (True, "yes")
        self._given_policy = last_batch_policy
        self._policy = last_batch_policy or LastBatchPolicy.FILL
        self._reader_name = reader_name
        self._mask_name = mask_name
        self._names = [*self.output_map, *filter(None, [mask_name])]
        self._team = PipelineGroup(pipes)
        self._epochs, self._size = _choose_epochs(
            self._team, size, reader_name, last_batch_padded, self._policy
        )
        self._loop: LightningLoop | None = None
        self._locate()
        if mask_name is not None:  # Samples that are masked must come again in their own epoch.
            self._make_epochs_whole()
        is_started = any(pipe.is_restored_from_checkpoint for pipe in pipes)
        self._is_new = not is_started and self._team.position.iteration == 0
        """Whether nothing has said yet in which epoch it is to begin."""

    def _stand_at(self, progress: Progress, is_restored: bool = False) -> None:
        self._progress = progress
        self._position = self._team.position
        self._before = self._now()
        """The moment before the last batch."""
        self._is_restored = is_restored
        self._has_ended = self._repeats = self._is_new = False
        self._yielded = 0
        """How many batches it has yielded since it came to stand here."""
        self._latest: _Step = _Step()
        self._earlier: _Step = _Step()

    def _locate(self) -> None:
        self._team.ahead = []
        progress = self._epochs.locate()
        is_over = self._epochs.left(progress) == 0
        self._stand_at(self._epochs.finish(progress) if is_over else progress)

    def _follow(self) -> None:
        """Notice if the pipelines were moved behind the iterator's back."""
        if self._team.position is not self._position:
            self._locate()

    def _now(self) -> _Moment:
        return _Moment([position.checkpoint for position in self._team.positions], self._progress)

    def _finish_epoch(self) -> None:
        latest = self._latest
        self._stand_at(self._epochs.finish(self._progress))
        self._latest = latest

    def _make_epochs_whole(self) -> None:
        """From now on, let each epoch hold the reader's own epoch, and nothing of another."""
        name = self._reader_name
        if name is not None and isinstance(self._epochs, CountedEpochs) and not self._progress.step:
            self._epochs = ReaderEpochs(self._team, name, self._policy)
            self._epochs.make_equal()
            if self._team.position.cursors[name] != (self._progress.epoch, 0):
                self._team.begin_epoch(name, self._progress.epoch)
            self._progress = self._epochs.locate()
        self._epochs.make_equal()
        self._position = self._team.position

    # Looping

    def __iter__(self) -> Self:
        """Go on with the epoch or, once it has yielded its last batch, with the next."""
        self._follow()
        was_held = self._holds_a_batch()
        self._loop, self._has_ended = join_calling_loop(), False
        self._team.keep_steps(self._loop is not None and not self._loop.evaluates)
        self._policy = self._given_policy or LastBatchPolicy.FILL
        if self._loop is None:
            self._repeats = was_held
            if self._is_over() and not (self._is_restored or was_held):
                self._finish_epoch()
        elif self._loop.evaluates:
            self._begin_evaluation()
        else:
            self._begin_training(self._loop, was_held)
        return self

    def _is_over(self) -> bool:
        return self._epochs.left(self._progress) == 0

    def _begin_training(self, loop: LightningLoop, was_held: bool) -> None:
        self._epochs.make_equal()
        was_broken_off = self._yielded > was_held
        if was_held and not (was_broken_off and loop.limit == math.inf):
            self._repeats = True  # A new loop forgets what the one before had fetched ahead.
        elif was_broken_off or self._is_over() or self._progress.step >= loop.limit:
            self._finish_epoch()
        elif self._is_restored and self._progress.step and loop.is_between_epochs:
            self._finish_epoch()  # Another loader of the trainer had ended that epoch.
        self._make_epochs_whole()
        if self._is_new and loop.epoch:
            if self._team.first.state.obstacle_to_seeking():
                self._team.begin_epoch(
                    self._reader_name or self._team.first.state.primary_reader, loop.epoch
                )
                self._stand_at(Progress(loop.epoch))
            else:
                self.seek(loop.epoch)

    def _begin_evaluation(self) -> None:
        """Give every pass each sample once and, unless they are shuffled, in the same order."""
        self.reset()
        if self._given_policy is None and self._mask_name is None:
            self._policy = LastBatchPolicy.PARTIAL
        state = self._team.first.state
        name = self._reader_name or state.primary_reader
        if name in state.datasets and self._epochs.is_one_epoch_of(state.cursors[name]):
            self._reader_name = name
        self._make_epochs_whole()
        if name not in state.datasets:
            return
        cursor = state.cursors[name]
        if self._reader_name is not None:
            self._epochs = ReaderEpochs(self._team, name, self._policy)
            self._epochs.make_equal()
        elif self._epochs.spans_one_epoch_of(cursor):
            self._team.require_modes(name, "padded")
        elif cursor.ordering.shuffled or state.sources:
            return
        if not cursor.ordering.shuffled:
            self._team.require_modes(name, "sticky")
        _, offset = self._team.position.cursors[name]
        if offset:  # An earlier loop has taken samples of this epoch.
            self._team.begin_epoch(name, self._progress.epoch)
        self._stand_at(Progress(self._progress.epoch))

    def __next__(self) -> Any:
        self._follow()
        if self._repeats:
            self._repeats = False
            return self._convert(self._latest.outputs)
        if self._has_ended:
            raise StopIteration
        before, iterations = self._now(), list[IterationData]()
        while not iterations:  # A wholly bad batch counts as a step, and yields nothing.
            is_short = self._epochs.is_short(self._progress)
            try:
                if self._is_over():
                    raise StopIteration
                iterations = self._team.step()
            except StopIteration:
                self._finish_epoch()
                self._has_ended = not self._auto_reset
                raise
            self._progress = self._epochs.advance(self._progress)
            self._position = self._team.position
            if is_short and self._is_cut_to_nothing(iterations):
                iterations = []
        self._before, self._is_restored, self._is_new = before, False, False
        self._yielded += 1
        self._earlier = _Step(self._latest.iterations) if self._loop else _Step()
        self._latest = self._shape(iterations, is_short)
        return self._convert(self._latest.outputs)

    def _is_cut_to_nothing(self, iterations: list[IterationData]) -> bool:
        """Whether the epoch's own samples in this batch were all bad, and nobody needs a filler."""
        if self._policy is not LastBatchPolicy.PARTIAL or not self._team.first.may_drop_batches:
            return False
        return any(each.skipped for each in iterations) and not any(
            self._epochs.real_rows(self._progress, iterations)
        )

    def _shape(self, iterations: list[IterationData], is_short: bool) -> _Step:
        """Cut and mask the batches. `is_short` says that some samples may not be the epoch's."""
        counts: Sequence[int | None] = [len(each.outputs[0]) for each in iterations]
        if is_short and (self._policy is LastBatchPolicy.PARTIAL or self._mask_name):
            counts = self._epochs.real_rows(self._progress, iterations)
        pairs = list(zip(iterations, counts, strict=True))
        if is_short and self._policy is LastBatchPolicy.PARTIAL:
            pairs = [(_cut(each, count), count) for each, count in pairs if count is not None]
        outputs = [
            (*each.outputs, _mask(each, count or 0)) if self._mask_name else each.outputs
            for each, count in pairs
        ]
        return _Step(tuple(each for each, _ in pairs), outputs)

    def next(self) -> Any:
        return self.__next__()

    def _convert(self, outputs: Sequence[Sequence[Any]]) -> Any:
        raise NotImplementedError

    def _holds_a_batch(self) -> bool:
        return self._loop is not None and self._loop.holds_a_batch and bool(self._progress.step)

    def reset(self) -> None:
        """Begin the next epoch, giving up the rest of this one, unless it has not begun."""
        self._follow()
        self._has_ended = False
        if self._progress.step:
            self._finish_epoch()

    def seek(self, epoch: int, step: int = 0) -> None:
        """Go to where a run from the start stands before this batch of this epoch."""
        epoch, step = options.at_least(0, "epoch", epoch), options.at_least(0, "step", step)
        progress = self._epochs.seek(epoch, step)
        self._team.ahead = []
        self._stand_at(progress)

    def __len__(self) -> int:
        """The batches of the whole current epoch, those already yielded included."""
        self._follow()
        left = self._epochs.left(self._progress)
        if left is None:
            raise TypeError("This iterator has no length. Give it reader_name or size.")
        if (self._yielded or not self._progress.step) and is_called_by_lightning():
            return self._epochs.whole_length  # Its loop will begin a whole epoch.
        return self._progress.step + left

    def __bool__(self) -> bool:
        return True

    @property
    def size(self) -> int:
        """As given or, with `reader_name`, the samples in the largest shard."""
        return self._size

    @property
    def epoch(self) -> int:
        """The epoch that the running loop, or else the next one, goes through."""
        self._follow()
        return self._progress.epoch

    @property
    def last_iterations(self) -> tuple[IterationData, ...]:
        """Each pipeline's iteration behind the batch that the loop was given last."""
        return (self._earlier if self._holds_a_batch() else self._latest).iterations

    @property
    def last_iteration(self) -> IterationData | None:
        """The first pipeline's iteration behind the batch that the loop was given last."""
        return self.last_iterations[0] if self.last_iterations else None

    def close(self) -> None:
        for executor in self._team.executors:
            executor.begin_closing()  # So that they wind down together.
        for pipe in self._team.pipelines:
            pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # State

    def _moment(self) -> tuple[list[Checkpoint], Progress]:
        self._follow()
        moment = self._before if self._repeats or self._holds_a_batch() else self._now()
        self._team.pipelines[0].checkpoint()  # It raises if there are none.
        return [each for each in moment.checkpoints if each], moment.progress

    def checkpoints(self) -> list[bytes]:
        """For each pipeline, what its `checkpoint=` takes to continue after the last batch."""
        return [checkpoint.to_bytes() for checkpoint in self._moment()[0]]

    def state_dict(self) -> dict[str, Any]:
        """Where the loop stands, in plain values that `torch.save` and `json.dump` take."""
        return write_state(IteratorState(*self._moment(), self._epochs.kind, self._size))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Continue from any rank's state, as `Pipeline.restore` does. A refusal changes nothing."""
        checkpoints, progress, kind, size = read_state(state)
        self._follow()
        pipes = self._team.pipelines
        problems = []
        if len(checkpoints) != len(pipes):
            if self._team.first.state.sources:
                counts = f"{len(checkpoints)} pipelines, and there are {len(pipes)} now"
                problems.append(f"This state is of {counts}, but a source cannot be resharded")
            checkpoints = checkpoints[:1] * len(pipes)
        if progress and progress.taken and kind == self._epochs.kind and size != self._size:
            problems.append(
                f"This state lies within an epoch of size={size}, and size is "
                f"{self._size} now; only with reader_name can an epoch follow another world size"
            )
        if problems and strict:
            raise CheckpointMismatchError(f"{problems[0]}. Undo the change, or pass strict=False.")
        notes: list[str] = []
        before = [executor.position.checkpoint for executor in self._team.executors]
        for done, (pipe, checkpoint) in enumerate(zip(pipes, checkpoints, strict=True)):
            try:
                notes += pipe.restore(checkpoint, strict)
            except CheckpointError:
                for other, own in zip(pipes[:done], before, strict=False):
                    if own is not None:
                        other.restore(own)
                self._position = self._team.position
                raise
        self._team.ahead = []
        if kind == ReaderEpochs.kind and isinstance(self._epochs, CountedEpochs):
            name = self._reader_name
            if name is not None and self._team.first.state.cursors[name].pads:
                self._epochs = ReaderEpochs(self._team, name, self._policy)
        if progress is None or kind != self._epochs.kind:
            self._locate()
        else:
            self._stand_at(progress, is_restored=True)
        return notes + report(problems)


def _cut(iteration: IterationData, count: int) -> IterationData:
    """A rank with no sample left keeps one as padding, so that it takes the step too."""
    outputs = tuple(first_samples(batch, max(count, 1)) for batch in iteration.outputs)
    rows = range(len(outputs[0]))
    return replace(
        iteration, outputs=outputs, _indices=iteration._indices.select(rows, [not count])
    )


def _mask(iteration: IterationData, count: int) -> TensorListCPU:
    """True for those of the first `count` samples that are no padding."""
    flags = ~iteration._indices.padding
    flags[count:] = False
    return TensorListCPU(Output(Buffer(flags, [()] * len(flags)), "", None, lambda _: ""))


def _check_pipelines(pipes: list[Pipeline], names: list[str]) -> None:
    if not pipes or not all(isinstance(pipe, Pipeline) for pipe in pipes):
        raise TypeError("Pass a pipeline or a list of them: call the @pipeline_def function first.")
    if len(set(names)) != len(names):
        raise ValueError(f"The names in output_map must differ: {names}.")
    if len({pipe.batch_size for pipe in pipes}) > 1 or len(set(pipes)) < len(pipes):
        raise ValueError("The pipelines must be different objects, with one batch_size.")
    for pipe in pipes:
        pipe.build()
        if pipe.num_outputs != len(names):
            raise ValueError(
                f"A pipeline has {pipe.num_outputs} outputs, and output_map is {names}."
            )


def _choose_epochs(
    team: PipelineGroup, size: int, name: str | None, padded: bool, policy: LastBatchPolicy
) -> tuple[Epochs, int]:
    fills, drops = policy is LastBatchPolicy.FILL, policy is LastBatchPolicy.DROP
    epochs: Epochs
    if name is not None:
        if size != -1 or padded:
            raise ValueError("reader_name settles size and last_batch_padded. Leave them out.")
        metas = [pipe.reader_meta(name) | {"shard_id": 0} for pipe in team.pipelines]
        if metas.count(metas[0]) != len(metas):
            raise ValueError(f'The readers "{name}" must differ in nothing but shard_id.')
        cursor = team.first.state.cursors[name]
        shards, ordering = cursor.ordering.num_shards, cursor.ordering
        size = -(-cursor.size // shards)
        is_uneven = not isinstance(cursor, StridedCursor) and cursor.size % shards
        # One unshuffled shard runs on after a cut batch, as in DALI, which loses nothing there.
        runs_on = shards == 1 and not ordering.shuffled
        if not cursor.pads and (is_uneven if fills else runs_on):
            epochs = CountedEpochs(team, size, False, drops, carries=fills)
        else:
            epochs = ReaderEpochs(team, name, policy)
        has_none = drops and cursor.size // shards < team.first.state.batch_size
    elif size != -1:
        size = options.at_least(1, "size", size)
        epochs = CountedEpochs(team, size, True, drops, carries=fills and not padded)
        has_none = drops and size < team.first.state.batch_size * len(team.pipelines)
    else:
        if padded or not fills:
            message = "last_batch_policy and last_batch_padded need reader_name or size."
            warnings.warn(f"{message} Batches come as the pipeline gives them.", stacklevel=4)
        epochs, has_none = Epochs(team), False
    if has_none:
        raise ValueError("An epoch has no full batch, so DROP leaves nothing. Use FILL or PARTIAL.")
    return epochs, size
