"""The `Augmentation` class, which turns a magnitude bin into an image function's parameter."""

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from batonpipe_executor.api.data import Array

from .. import types
from ..data_node import DataNode
from ..frontend.conditionals import converted
from ..operators.tensor.constant import constant_node, narrowed
from ..operators.tensor.random import coin_flip
from .choosing import pick
from .pixels import KINDS

MagRange = tuple[float, float] | np.ndarray[Any, Any] | None
_KEPT: Any = object()


@dataclass(frozen=True, eq=False)
class SignedBin:
    """A magnitude bin, and for each sample a 1 where the magnitude is to be negated."""

    bin: int | DataNode
    random_sign: DataNode

    def __getitem__(self, index: int) -> "SignedBin":
        """The same bin with one of the signs that `signed_bin(shape=...)` has drawn."""
        return SignedBin(self.bin, self.random_sign[index])


def signed_bin(
    magnitude_bin: int | DataNode,
    random_sign: DataNode | None = None,
    seed: int | None = None,
    shape: tuple[int, ...] | None = None,
) -> SignedBin:
    """Give a bin a sign for each sample, so that several augmentations can share one draw.

    `random_sign` is 1 where magnitudes are negated, and else 0. Without it, signs are drawn with
    `seed`: one for each sample, or an array of `shape`, by whose indices the result is then used.
    """
    if random_sign is None:
        random_sign = coin_flip(seed=seed, shape=shape)
    elif seed is not None or shape is not None:
        raise ValueError("seed and shape are for drawing signs. Pass them or random_sign.")
    return SignedBin(magnitude_bin, random_sign)


def whole_number(name: str, value: Any, least: int, end: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r:.60}.") from None
    if number < least or (end is not None and number >= end):
        bounds = f"at least {least}" if end is None else f"from {least} to {end - 1}"
        raise ValueError(f"{name} must be {bounds}, not {number}.")
    return number


class Augmentation:
    """A function `op(data, parameter, ...)`, called with a magnitude bin for the parameter.

    `@augmentation` makes these, and explains the arguments.
    """

    def __init__(
        self,
        op: Callable[..., DataNode],
        mag_range: MagRange = None,
        randomly_negate: bool | None = None,
        mag_to_param: Callable[[Any], Any] | None = None,
        param_device: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(op, Augmentation):
            raise TypeError(f"{op.name} is an augmentation. Change it with its .augmentation(...).")
        self.op, self.mag_range, self.randomly_negate = op, mag_range, bool(randomly_negate)
        self.mag_to_param: Callable[[Any], Any] = mag_to_param or np.asarray
        self.param_device = param_device or "cpu"
        self.name: str = name or getattr(op, "__name__", None) or type(op).__name__
        self.__doc__ = op.__doc__
        if self.param_device not in ("cpu", "gpu", "auto"):
            raise ValueError(f'param_device must be "cpu", "gpu" or "auto", not {param_device!r}.')
        if not isinstance(mag_range, np.ndarray | None) and np.shape(mag_range) != (2,):
            raise ValueError(f"mag_range must be (first, last) or an array, not {mag_range!r:.60}.")
        parameters = list(inspect.signature(op).parameters.values())
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if len(named) < 2 or named[1].kind is inspect.Parameter.KEYWORD_ONLY:
            raise TypeError(f"{self.name} must name two positional arguments: data and parameter.")
        self._extras = {p.name: p.default for p in named[2:]}

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._settings().items())
        return f"Augmentation({self.op!r}{settings})"

    def _settings(self) -> dict[str, Any]:
        names = "mag_range", "randomly_negate", "mag_to_param", "param_device", "name"
        return {name: getattr(self, name) for name in names}

    def augmentation(
        self,
        mag_range: MagRange = _KEPT,
        randomly_negate: bool | None = _KEPT,
        mag_to_param: Callable[[Any], Any] | None = _KEPT,
        param_device: str | None = _KEPT,
        name: str | None = _KEPT,
        augmentation_cls: "type[Augmentation] | None" = None,
    ) -> "Augmentation":
        """A copy in which the given settings are replaced."""
        given = mag_range, randomly_negate, mag_to_param, param_device, name
        pairs = zip(self._settings().items(), given, strict=True)
        settings: dict[str, Any] = {key: old if new is _KEPT else new for (key, old), new in pairs}
        return (augmentation_cls or type(self))(self.op, **settings)

    def __call__(
        self,
        data: DataNode,
        *,
        magnitude_bin: int | DataNode | SignedBin | None = None,
        num_magnitude_bins: int | None = None,
        **kwargs: Any,
    ) -> DataNode:
        """Apply it with the magnitude `magnitude_bin` of `num_magnitude_bins`, counted from 0.

        Of `kwargs`, the function gets those that it names.
        """
        extras, parameter = self._accepted(kwargs), None
        if self.mag_range is not None:
            parameter = self._parameter(magnitude_bin, num_magnitude_bins)
            device = data.device if self.param_device == "auto" else self.param_device
            # The built-in ones read their parameter on the host, wherever the pixels are.
            parameter = parameter.gpu() if device == "gpu" and self.op not in KINDS else parameter
        result: DataNode = converted(self.op)(data, parameter, **extras)
        return result

    def _accepted(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        for name, default in self._extras.items():
            if default is inspect.Parameter.empty and name not in kwargs:
                raise TypeError(f"The augmentation {self.name} needs the argument {name}.")
        return {name: value for name, value in kwargs.items() if name in self._extras}

    def _magnitudes(self, count: int | None) -> Array:
        if isinstance(self.mag_range, np.ndarray):
            if count not in (None, len(self.mag_range)):
                raise ValueError(
                    f"{self.name} has {len(self.mag_range)} magnitudes, but num_magnitude_bins is "
                    f"{count}. Make them agree, or give mag_range as (first, last)."
                )
            # An unsigned magnitude would wrap around when it is negated.
            is_unsigned = self.mag_range.dtype.kind == "u"
            if is_unsigned and self.randomly_negate:
                return self.mag_range.astype(np.int64)
            return self.mag_range
        assert self.mag_range is not None
        count = whole_number(f"num_magnitude_bins of {self.name}", count, 1)
        return np.linspace(*self.mag_range, count, dtype=np.float32)

    def _parameters(self, magnitudes: Array) -> Array:
        """Return the parameters by magnitude and sign. Only `randomly_negate` gives two signs."""
        signed = [(each, -each) if self.randomly_negate else (each,) for each in magnitudes]
        values = [[np.asarray(self.mag_to_param(each)) for each in row] for row in signed]
        forms = {(value.dtype.kind in "biuf", value.shape) for row in values for value in row}
        if len(forms) != 1 or not min(forms)[0]:
            raise ValueError(
                f"mag_to_param of {self.name} must give numbers or arrays of one shape for all "
                "magnitudes. Move work on nodes into the augmentation itself."
            )
        return narrowed(np.array(values))

    def _parameter(self, given: int | DataNode | SignedBin | None, count: int | None) -> DataNode:
        if given is None:
            raise TypeError(f"The augmentation {self.name} has a mag_range. Pass magnitude_bin.")
        if self.randomly_negate and not isinstance(given, SignedBin):
            warnings.warn(
                f"{self.name} draws a sign of its own. Pass magnitude_bin=signed_bin(...) to "
                "choose its seed, or to share one draw.",
                stacklevel=3,
            )
            given = signed_bin(given)
        level = given.bin if isinstance(given, SignedBin) else given
        magnitudes, indices = self._magnitudes(count), {}
        if isinstance(level, DataNode):
            table, indices["magnitude_bin"] = self._parameters(magnitudes), level
        else:
            level = level.value if isinstance(level, types.ScalarConstant) else level
            number = whole_number("magnitude_bin", level, 0, len(magnitudes))
            table = self._parameters(magnitudes[number : number + 1])[0]
        if self.randomly_negate and isinstance(given, SignedBin):
            return pick(table, indices | {"random_sign": given.random_sign})
        return pick(table[:, 0], indices) if indices else constant_node(table[0])


@overload
def augmentation(function: Callable[..., DataNode], **settings: Any) -> Augmentation: ...
@overload
def augmentation(**settings: Any) -> Callable[[Callable[..., DataNode]], Augmentation]: ...
def augmentation(  # type: ignore[misc]
    function: Callable[..., DataNode] | None = None,
    *,
    mag_range: MagRange = None,
    randomly_negate: bool | None = None,
    mag_to_param: Callable[[Any], Any] | None = None,
    param_device: str | None = None,
    name: str | None = None,
    augmentation_cls: type[Augmentation] | None = None,
) -> Any:
    """Make `function(data, parameter, ...)` an augmentation that policies can use.

    `mag_range` holds the first and the last of evenly spaced magnitudes, or is an array of them
    all. Without it, the parameter is None. With `randomly_negate`, half of the samples get the
    magnitude's negative. `mag_to_param` turns a magnitude into the parameter, a number or an array,
    while the graph is written. The function gets it as a node on `param_device`: "cpu", "gpu", or
    "auto" for the data's. `name` is the function's by default, and `augmentation_cls` a subclass of
    `Augmentation` to make. Nodes can decide an `if` in the function.
    """
    make = functools.partial(
        augmentation_cls or Augmentation,
        mag_range=mag_range,
        randomly_negate=randomly_negate,
        mag_to_param=mag_to_param,
        param_device=param_device,
        name=name,
    )
    return make if function is None else make(function)
