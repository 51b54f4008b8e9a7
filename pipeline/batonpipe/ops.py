"""Every operator of `fn` as a class, under its DALI name: `ops.Resize`, `ops.readers.File`, ..."""

from . import classes as _classes
from . import compatibility as _compatibility
from . import fn as _fn  # noqa: F401 - importing it finds the operators
from . import namespaces as _namespaces
from .classes import Compose

__all__ = ["Compose"]

_namespaces.publish(
    __name__,
    {name: _classes.class_of(function) for name, function in _namespaces.OPERATORS.items()},
    _compatibility.class_name,
)
