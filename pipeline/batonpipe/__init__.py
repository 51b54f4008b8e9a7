"""Fast data preprocessing whose every batch carries its trace and its checkpoint.

The public API is this module's `__all__`, and that of `fn`, `ops`, `math`, `types`, `tensors`,
`pipeline`, `data_node`, `auto_aug`, `tfrecord`, `preview`, `testing` and the plugins. All other
modules are internal.
"""

from batonpipe_executor.checkpoint import Checkpoint
from batonpipe_executor.data.batch import Batch, Sample
from batonpipe_executor.data.rng import Random
from batonpipe_executor.errors import (
    CheckpointCorruptError,
    CheckpointError,
    CheckpointMismatchError,
    CheckpointVersionError,
    OperatorError,
)
from batonpipe_executor.graph.arguments import PerSample, Unrecorded, Varying
from batonpipe_executor.iteration import IterationData
from batonpipe_executor.recording import Recording, RecordingError
from batonpipe_executor.skipping import SkippedSample
from batonpipe_executor.trace import Context

from . import auto_aug, data_node, fn, math, ops, pipeline, tensors, tfrecord, types
from .data_node import DataNode, newaxis
from .mesh import Mesh
from .operators import per_batch, per_sample, stateful
from .pipeline import Pipeline, pipeline_def

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Checkpoint",
    "CheckpointCorruptError",
    "CheckpointError",
    "CheckpointMismatchError",
    "CheckpointVersionError",
    "Context",
    "DataNode",
    "IterationData",
    "Mesh",
    "OperatorError",
    "PerSample",
    "Pipeline",
    "Random",
    "Recording",
    "RecordingError",
    "Sample",
    "SkippedSample",
    "Unrecorded",
    "Varying",
    "auto_aug",
    "data_node",
    "fn",
    "math",
    "newaxis",
    "ops",
    "per_batch",
    "per_sample",
    "pipeline",
    "pipeline_def",
    "stateful",
    "tensors",
    "tfrecord",
    "types",
]
