"""`Pipeline`, which holds a graph and runs it, and `pipeline_def`, which makes one."""

from ..conditionals import do_not_convert
from ..data_node import DataNode
from . import experimental
from .decorator import pipeline_def
from .running import Pipeline

__all__ = ["DataNode", "Pipeline", "do_not_convert", "experimental", "pipeline_def"]
