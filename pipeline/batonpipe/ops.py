"""Every operator of `fn` as a class, under its DALI name: `ops.Resize`, `ops.readers.File`, ..."""

from . import fn as _fn  # noqa: F401 - importing it finds the operators
from .frontend import dali_compat as _dali_compat
from .frontend import registry as _registry
from .frontend.registry import Compose

__all__ = ["Compose"]

_registry.publish(
    __name__,
    {name: _registry.class_of(function) for name, function in _registry.OPERATORS.items()},
    _dali_compat.class_name,
)
