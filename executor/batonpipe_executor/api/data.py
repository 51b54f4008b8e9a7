"""For kernels and codecs: arrays, batches, memory, lazy arrays, random numbers and the device."""

from ..data.batch import Array, Batch, DType, Sample, Shape, branches_disagree, read_only
from ..data.buffers import Block, Buffer, HostSpace, PackedBatch
from ..data.rng import Keys, Random, derive_key, reserve, sample_words, scramble
from ..device.interface import Device, Kernel, Stream
from ..device.streams import DeviceSpace, Gpu
from ..lazy import LazyArray, LazyList, Origin, Renderer, RenderError, TableBatch, Task, rows_of
