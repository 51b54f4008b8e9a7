"""Keeps credentials out of serialized pipelines, which people share and commit."""

import re
from collections.abc import Mapping
from typing import Any

from batonpipe_executor.io import urls

_HARMLESS_TEXTS = re.compile(
    "account_name|addressing_style|cache_storage|(default_)?cache_type|endpoint_url|host|mode|"
    "profile|project|(target_)?protocol|region(_name)?|signature_version|verify"
)
"""The options whose text is known to be no secret. Drivers have too many names for secrets."""

_URL_BYTES = re.compile(rb"[a-z][a-z0-9+.-]{1,15}://[!#-&(-~]+")


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The `storage_options` that can be stored, and the names of the others."""
    kept, withheld = dict[str, Any](), []
    for name, value in options.items():
        if isinstance(value, Mapping):
            kept[name], inner = split_options(value)
            withheld += [f"{name}.{each}" for each in inner]
        elif _is_harmless(str(name), value):
            kept[name] = value
        else:
            withheld.append(str(name))
    return kept, withheld


def _is_harmless(name: str, value: Any) -> bool:
    if isinstance(value, str):
        return bool(_HARMLESS_TEXTS.fullmatch(name)) and not urls.has_credential(value)
    is_number = isinstance(value, int | float) and not urls.is_secret_name(name)
    return is_number or isinstance(value, bool | None)


def merge_options(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**stored, **given}
    for name in stored.keys() & given.keys():
        if isinstance(stored[name], Mapping) and isinstance(given[name], Mapping):
            merged[name] = merge_options(stored[name], given[name])
    return merged


def refuse_signed_urls(pickled: bytes) -> None:
    """A URL is of no use without its credential, so it is refused wherever in the graph it is."""
    for found in _URL_BYTES.finditer(pickled) if b"://" in pickled else ():
        if urls.has_credential(url := found[0].decode()):
            raise ValueError(
                f"This pipeline cannot be serialized: the URL {urls.shown(url)} has a credential "
                "in it. Pass that in storage_options or the environment, or name a file_list that "
                "holds such URLs."
            )
