"""Makes a pipeline of `module:function` and the arguments that follow it on the command line."""

import ast
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from batonpipe_executor.errors import CheckpointError, OperatorError, explain
from batonpipe_executor.io.urls import is_url

from ..frontend.conditionals import converted
from ..pipeline import Pipeline
from ..pipeline.decorator import PIPELINE_ARGUMENTS
from .terminal import BadInput

_TARGET = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+(?:\.\w+)*)", re.S)
_NAMED = re.compile(r"([^\W\d]\w*)=(.*)", re.S)


def is_target(word: str) -> bool:
    return not is_url(word) and not os.path.exists(word) and bool(_TARGET.fullmatch(word))


@contextmanager
def users_code() -> Iterator[None]:
    """Keep what the user's code prints out of the result, and turn its errors into one line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except click.ClickException:
        raise
    except SystemExit as error:
        raise BadInput(
            f"The module exited with {error.code!r}{_line_of(error)}. "
            'Put its script part under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise BadInput(problem(error)) from error


def problem(error: Exception) -> str:
    if isinstance(error, OperatorError | CheckpointError) or type(error) is RuntimeError:
        return str(error)
    words, line = explain(error), _line_of(error)
    return words if line.strip() in words else words + line


def _line_of(error: BaseException) -> str:
    """Return the innermost line that is neither ours, nor Python's, nor an installed package's."""
    others = {"batonpipe", "batonpipe_executor", *sys.stdlib_module_names}
    lines = [
        f" ({os.path.basename(frame.f_code.co_filename)}:{number})"
        for frame, number in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in others
        and "site-packages" not in frame.f_code.co_filename
    ]
    return lines[-1] if lines else ""


def make(target: str, words: Sequence[str], batch_size: int) -> Pipeline:
    """Make the pipeline. `batch_size` applies if neither the words nor the function give one."""
    found = _find(target)
    pairs = [(match[1], match[2]) for word in words if (match := _NAMED.fullmatch(word))]
    given = [word for word in words if not _NAMED.fullmatch(word)]
    if isinstance(found, Pipeline):
        return with_settings(found, _arguments(target, lambda: None, given, dict(pairs), 0)[2])
    if not callable(found):
        raise BadInput(f"{target} is a {type(found).__name__}. Name a function or a Pipeline.")
    defaults = getattr(found, "_pipeline_defaults", None)
    batch_size = (defaults or {}).get("batch_size", batch_size)
    args, kwargs, settings = _arguments(target, found, given, dict(pairs), batch_size)
    if defaults is not None:
        made = found(*args, **{"batch_size": batch_size} | kwargs | settings)
        if isinstance(made, Pipeline):
            return made
    else:
        write = converted(found) if settings.pop("enable_conditionals", True) else found
        shared = {name: kwargs[name] for name in kwargs.keys() & {"batch_size", "seed"}}
        with Pipeline(**dict[str, Any](batch_size=batch_size) | shared | settings) as pipe:
            made = write(*args, **kwargs)
            if isinstance(made, Pipeline):
                return with_settings(made, settings)
            if made is not None:
                pipe.set_outputs(*(made if isinstance(made, tuple | list) else [made]))
                return pipe
    raise BadInput(f"{target} returned {made!r:.40}. It must return a Pipeline, or its outputs.")


def with_settings(pipe: Pipeline, settings: Mapping[str, Any]) -> Pipeline:
    """Return the pipeline, or another with its graph if any of its arguments is to change."""
    if not settings:
        return pipe
    copy = unbuilt_copy(pipe, settings)
    copy._start_from = copy._start_from or pipe._start_from
    return copy


def unbuilt_copy(pipe: Pipeline, settings: Mapping[str, Any]) -> Pipeline:
    if getattr(pipe.iter_setup, "__func__", None) is not Pipeline.iter_setup:
        raise BadInput(
            "This pipeline feeds itself in iter_setup(), so it can only run as it was made. "
            "Give its external_source a source."
        )
    pipe._ports()
    copy = Pipeline(**{**pipe._arguments_to_store(), "strict": pipe._strict, **settings})
    copy._written, copy._outputs = pipe._written, pipe._outputs
    pipe.close()
    return copy


def _find(target: str) -> Any:
    if not (match := _TARGET.fullmatch(target)):
        raise BadInput(f"{target} is neither module:function nor file.py:function.")
    module, name = match.groups()
    found: Any = _import_file(Path(module)) if module.endswith(".py") else _import(module)
    for part in name.split("."):
        if not hasattr(found, part):
            own = [
                key
                for key, value in getattr(found, "__dict__", {}).items()
                if key[0] != "_"
                and getattr(value, "__module__", "") == getattr(found, "__name__", None)
                and callable(value)
            ]
            raise BadInput(f"{module} has no {name}. Its functions: {', '.join(own) or 'none'}.")
        found = getattr(found, part)
    return found


def _import(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())  # `python -m` does the same.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise BadInput(f"There is no module {name}. For a file, write file.py:function.") from None


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise BadInput(f"There is no file {path}. Check the path.")
    sys.path.insert(0, str(path.resolve().parent))  # A script can import its neighbours.
    # Worker processes import it by its own name, but that must not replace another module.
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _arguments(
    target: str,
    function: Callable[..., Any],
    given: Sequence[str],
    named: Mapping[str, str],
    batch_size: int,
) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """Return the function's positional and keyword arguments, and the pipeline's."""
    signature = inspect.signature(function)
    own = signature.parameters
    names = [name for name, each in own.items() if each.kind < each.VAR_POSITIONAL]
    # A recipe that runs under DALI too takes the library first.
    args: list[Any] = [sys.modules["batonpipe"]] if names[:1] == ["lib"] else []
    for word in given:
        args.append(_value(word, own[names[len(args)]] if len(args) < len(names) else None))
    values = {name: _value(word, own.get(name)) for name, word in named.items()}
    settings = {k: v for k, v in values.items() if k in PIPELINE_ARGUMENTS and k not in own}
    kwargs = {name: value for name, value in values.items() if name not in settings}
    try:
        bound = signature.bind_partial(*args, **kwargs).arguments
        if "batch_size" in own:  # Passed by name, it reaches the pipeline too.
            default = own["batch_size"].default
            fallback = default if isinstance(default, int) else batch_size
            kept = names.index("batch_size") if "batch_size" in names else len(args)
            kwargs |= dict(zip(names[kept:], args[kept:], strict=False))
            args[kept : len(names)], kwargs["batch_size"] = [], bound.get("batch_size", fallback)
        signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(name for name in own if name != "lib") or "nothing"
        raise BadInput(f"{target}: {error}. It takes {takes}, and Pipeline's arguments.") from None
    return args, kwargs, settings


def _value(word: str, parameter: inspect.Parameter | None) -> Any:
    """Parse a Python literal, or keep the word. The annotation decides for a folder named 2024."""
    wanted = parameter.annotation if parameter else None
    if wanted in (str, "str"):
        return word
    if wanted in (Path, "Path", "pathlib.Path") and not is_url(word):
        return Path(word)
    try:
        return ast.literal_eval(word.title() if word in ("true", "false") else word)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return word
