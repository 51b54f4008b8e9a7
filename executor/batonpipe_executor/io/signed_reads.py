"""Reads from S3 through signed URLs, which takes a fraction of the Python of botocore's requests.

Those hold the GIL for milliseconds each, and so would cap a process at a few hundred samples a
second. This takes only the plain case. For anything else it gives None, and s3fs has its turn.
"""

import contextlib
import functools
import http.client
import os
import ssl
import time
import urllib.parse
import urllib.request
from collections import deque
from collections.abc import Mapping
from typing import Any

_VALID_SECONDS, _REUSED_SECONDS, _TIMEOUT_SECONDS = 900, 120, 30
_PLAIN_OPTIONS = {"anon", "key", "secret", "token", "endpoint_url", "profile", "use_ssl"}
_PLAIN_PARTS = {
    "client_kwargs": {"endpoint_url", "region_name"},
    "config_kwargs": {"max_pool_connections", "signature_version", "retries", "s3"},
}


class SignedReads:
    def __init__(self, system: Any) -> None:
        self._system = system
        self._is_usable = _is_plain(system.storage_options)
        self._idle: deque[http.client.HTTPConnection] = deque()
        self._target = functools.lru_cache(4096)(self._sign)

    def _sign(self, path: str, _period: int) -> urllib.parse.SplitResult:
        return urllib.parse.urlsplit(str(self._system.url(path, expires=_VALID_SECONDS)))

    def read(self, path: str, offset: int, length: int | None) -> bytes | None:
        if not self._is_usable or (length is None and offset) or "?" in path:
            return None
        connection = None
        try:
            url = self._target(path, int(time.time() // _REUSED_SECONDS))
            connection = self._connection(url)
            wanted = {} if length is None else {"Range": f"bytes={offset}-{offset + length - 1}"}
            connection.request("GET", f"{url.path}?{url.query}".rstrip("?"), headers=wanted)
            answer = connection.getresponse()
            size, data = answer.length, answer.read()
        except Exception as error:
            # Only a connection that breaks may work the next time.
            self._is_usable &= isinstance(error, OSError | http.client.HTTPException)
            self._is_usable &= not isinstance(error, ssl.SSLCertVerificationError)
            if connection is not None:
                connection.close()
            return None
        self._idle.append(connection)
        self._is_usable &= answer.status in (200, 206, 404, 416, 429) or answer.status >= 500
        is_whole = answer.status == (206 if wanted else 200) and len(data) == size
        return data if is_whole and length in (None, size) else None

    def _connection(self, url: urllib.parse.SplitResult) -> http.client.HTTPConnection:
        """All paths are of one bucket, and so of one host."""
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        if urllib.request.getproxies().get(url.scheme) and not urllib.request.proxy_bypass(
            url.netloc
        ):
            raise LookupError("botocore knows how to go through a proxy.")
        if url.scheme == "https":
            return http.client.HTTPSConnection(
                url.netloc, timeout=_TIMEOUT_SECONDS, context=_trust()
            )
        return http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._is_usable = False
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))


def _is_plain(options: Mapping[str, Any]) -> bool:
    return all(
        name in _PLAIN_OPTIONS or (name in _PLAIN_PARTS and _PLAIN_PARTS[name] >= set(value or ()))
        for name, value in options.items()
    )
