"""Paths that may be URLs, as strings: `pathlib` would turn "s3://" into "s3:/"."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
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
_SIGNATURE_PARAMETER = re.compile(
    "x-amz-.*|x-goog-.*|.*(sig|signature|hmac|jwt)|expires|policy|key-pair-id|.*accesskeyid"
    "|(.*(access|auth|security|session|sas|api|id)[-_]?|_*)token_*|",
    re.I,
)
_SECRET_PARAMETER = re.compile(".*(key|token|secret|passw(or)?d|pwd|credentials?|auth)", re.I)


def is_url(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def location(value: Any) -> str:
    """Turn what the user gave as a path or URL into a string."""
    if not isinstance(value, str | os.PathLike) and not hasattr(value, "protocol"):
        raise TypeError(f"expected a path or a URL, got {type(value).__name__}")
    # A `UPath` has a protocol, which only `str` keeps.
    text = str(value) if getattr(value, "protocol", "") else os.fsdecode(value)
    if re.match("(s3|gs|gcs|az|abfs|https?):/[^/]", text) and not os.path.exists(text):
        raise ValueError("pathlib has taken a slash out of this URL. Pass it as a string")
    text = text.removeprefix("file://")
    return text if is_url(text) else str(Path(text))


def shown(path: str | os.PathLike[str]) -> str:
    """Return the path without user, password or query, for traces, errors and fingerprints."""
    text = str(path)
    return _QUERY.sub("", _USER.sub("", text)) if "://" in text else text


def parameters(url: str) -> dict[str, str]:
    """Return the URL's query. A token that stands alone has the empty name."""
    found: dict[str, str] = {}
    for part in filter(None, without_query(url)[1][1:].split("&")) if "://" in url else ():
        name, value = part.split("=", 1) if "=" in part else ("", part)
        found[name] = found.get(name, "") + value
    return found


def is_signature_parameter(name: str) -> bool:
    """Return whether this part of a query certainly serves only to grant access."""
    return _SIGNATURE_PARAMETER.fullmatch(name) is not None


def is_secret_parameter(name: str) -> bool:
    """Return whether this part of a query may grant access, as a "key" or a "token" may."""
    return is_signature_parameter(name) or _SECRET_PARAMETER.fullmatch(name) is not None


def is_secret_name(option: str) -> bool:
    return _SECRET_NAME.search(option) is not None


def has_credential(url: str) -> bool:
    """Return whether it has a password, a token as its user, or a query that grants access."""
    user = _USER.search(url)
    has_login = user is not None and (":" in user[0] or url.startswith("http"))
    return has_login or any(map(is_secret_parameter, parameters(url)))


def scrubbed(text: str, url: str, options: Mapping[str, Any]) -> str:
    """Remove the credentials of this URL and these options from another library's message."""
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
            yield from _secrets(item, is_secret or is_secret_name(str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield from value.split()


def join(folder: str, name: str) -> str:
    """Join like `os.path.join`. The folder's query stays at the end, and a URL stays as is."""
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


def shared_folder(paths: Sequence[str]) -> str:
    """Return the folder that all paths begin with, as they spell it and with its separator."""
    first, last = min(paths, default=""), max(paths, default="")
    length = next((n for n, letter in enumerate(first) if letter != last[n]), len(first))
    return first[: max(first.rfind("/", 0, length), first.rfind(os.sep, 0, length)) + 1]


def absolute(path: str) -> str:
    """Return a path that still leads to the same file after a later `chdir`."""
    return path if is_url(path) else os.path.join(os.getcwd(), path)


def without_query(url: str) -> tuple[str, str]:
    """Split the URL into the part before its query, and the query."""
    query = _QUERY.search(url)
    return (url[: query.start()], url[query.start() :]) if query else (url, "")
