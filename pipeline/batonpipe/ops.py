"""Every operator of `fn` as a class, under its DALI name: `ops.Resize`, `ops.readers.File`, ..."""

from . import fn as _fn  # noqa: F401 - importing it finds the operators
from .frontend import dali_compat as _compatibility
from .frontend import registry as _classes
from .frontend import registry as _namespaces
from .frontend.registry import Compose

__all__ = ["Compose"]

_namespaces.publish(
    __name__,
    {name: _classes.class_of(function) for name, function in _namespaces.OPERATORS.items()},
    _compatibility.class_name,
)
