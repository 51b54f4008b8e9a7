"""Paths that may be URLs, as strings: `pathlib` would turn "s3://" into "s3:/"."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_URL = re.compile(r"(?:[A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://")
# A secret may hold a slash. Azure has the container's name in the user's place.
_USER = re.compile(
    r"(?<=://)(?:[^/\s:\[]*:(?!\d*/)[^\s@]*@(?:[^/\s]*@)?"
    r"|(?<!abfs://)(?<!abfss://)(?<!az://)[^/\s]*@)"
)
# Without an equals sign, a question mark may be a wildcard, unless a long token follows it.
_QUERY = re.compile(r"\?(?:[^\s'\"]*=[^\s'\"]*|[\w%+-]{16,}(?![^\s'\"]))")
_SECRET_NAME = re.compile("key|secret|token|pass|credential|auth|sig|connection_string", re.I)


def is_url(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def location(value: Any) -> str:
    """What the user gave as a path or URL."""
    if not isinstance(value, str | os.PathLike) and not hasattr(value, "protocol"):
        raise TypeError(f"expected a path or a URL, got {type(value).__name__}")
    text = (
        str(value) if getattr(value, "protocol", "") else os.fsdecode(value)
    )  # A `UPath` has one.
    if re.match("(s3|gs|gcs|az|abfs|https?):/[^/]", text) and not os.path.exists(text):
        raise ValueError("pathlib has taken a slash out of this URL. Pass it as a string")
    text = text.removeprefix("file://")
    return text if is_url(text) else str(Path(text))


def shown(path: str | os.PathLike[str]) -> str:
    """The path for traces, errors and fingerprints: without a user, a password or a query."""
    text = str(path)
    return _QUERY.sub("", _USER.sub("", text)) if "://" in text else text


def scrubbed(text: str, url: str, options: Mapping[str, Any]) -> str:
    """Another library's message without the credentials of this URL and these options."""
    user, query = _USER.search(url), _QUERY.search(url)
    secrets = [*_secrets(options, False), *(user[0][:-1].split(":")[-1:] if user else ())]
    secrets += [part.partition("=")[2] for part in query[0].split("&")] if query else []
    text = _QUERY.sub("", _USER.sub("", text))
    for secret in sorted({*secrets, *map(unquote, secrets)}, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 3 else text
    return text


def _secrets(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield from value.split()


def join(folder: str, name: str) -> str:
    """As `os.path.join`. The folder's query stays at the end, and a whole URL stands for itself."""
    if is_url(name):
        return name
    if not is_url(folder):
        return os.path.join(folder, name)
    base, query = without_query(folder)
    return f"{base.removesuffix('/')}/{name.removeprefix('./')}{query}"


def parent(path: str) -> str:
    if not is_url(path):
        return os.path.dirname(path) or "."
    base, query = without_query(path)
    return base.rpartition("/")[0] + query


def absolute(path: str) -> str:
    """The same place after a later `chdir`."""
    return path if is_url(path) else os.path.join(os.getcwd(), path)


def without_query(url: str) -> tuple[str, str]:
    """The URL before its query, and that."""
    query = _QUERY.search(url)
    return (url[: query.start()], url[query.start() :]) if query else (url, "")
