"""Every built-in operator, under its DALI name: `fn.resize`, `fn.readers.file`, ...

The names come from the operators themselves, so a new one needs no entry here.
"""

from . import namespaces as _namespaces

_DOMAINS = ("readers", "image", "tensor", "sources", "detection", "segmentation", "audio", "video")

_namespaces.publish(__name__, _namespaces.discover(_DOMAINS))
