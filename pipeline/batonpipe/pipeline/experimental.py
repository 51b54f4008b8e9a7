"""Where older DALI scripts find the `pipeline_def` that takes `enable_conditionals`."""

from .decorator import pipeline_def

__all__ = ["pipeline_def"]
