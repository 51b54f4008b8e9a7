"""Evidence of a list of files that their names alone do not give: sizes, and URLs' queries."""

import hashlib
from contextlib import closing

from batonpipe_executor.graph.dataset import Evidence
from batonpipe_executor.io import urls
from batonpipe_executor.locks import ThreadPool

from ...storage.files import Storage
from .names import Names, has_urls, to_bytes

_PROBED_FILES = 32
_VERSION_PARAMETERS = ("versionid", "generation", "snapshot")


def file_evidence(names: Names, directory: str, storage: Storage) -> Evidence:
    places = sorted({(len(names) - 1) * n // (_PROBED_FILES - 1) for n in range(_PROBED_FILES)})
    paths = list(dict.fromkeys(urls.join(directory, names[place]) for place in places))
    if any(map(urls.is_url, paths)):
        with closing(ThreadPool(len(paths), "batonpipe-sizes")) as pool:
            answers = [pool.submit(storage.size_if_known, path) for path in paths]
            sizes = [answer.result() for answer in answers]
    else:
        sizes = list(map(storage.size_if_known, paths))
    digests = {"queries in its URLs": _digest_queries(names)} if has_urls(names) else {}
    return Evidence(digests, {"files": sizes})


def _digest_queries(names: Names) -> str:
    """Digest what the queries say about which file is meant, but not what grants access to it.

    All of an unsigned query counts. Much of a signed one changes when it is renewed, under names
    that differ between services. Of that only a version counts, and as many further parameters as
    it takes to tell apart the URLs that are otherwise equal.
    """
    bases = [urls.shown(names[index]) for index in range(len(names))]
    queries = [urls.parameters(names[index]) for index in range(len(names))]
    if not any(queries):
        return ""
    present = list(dict.fromkeys(name for query in queries for name in query))
    chosen = present
    if any(map(urls.is_secret_parameter, present)):

        def count_distinct(parameters: list[str]) -> int:
            columns = ([query.get(name) for query in queries] for name in parameters)
            return len(set(zip(bases, *columns, strict=True)))

        chosen = [name for name in present if name.lower() in _VERSION_PARAMETERS]
        distinct = count_distinct(chosen)
        for name in sorted(present, key=urls.is_secret_parameter):
            if distinct < len(names) and not urls.is_signature_parameter(name):
                more = count_distinct([*chosen, name])
                chosen, distinct = ([*chosen, name], more) if more > distinct else (chosen, more)
    rows = ("&".join(f"{name}={query.get(name)}" for name in sorted(chosen)) for query in queries)
    return hashlib.sha256(to_bytes("\0".join(rows))).hexdigest() if chosen else ""
