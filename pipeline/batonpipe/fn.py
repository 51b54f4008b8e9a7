"""Every built-in operator, under its DALI name: `fn.resize`, `fn.readers.file`, ...

The names come from the operators themselves, so a new one needs no entry here.
"""

from .frontend import registry as _registry

_registry.publish(__name__, _registry.discover())
