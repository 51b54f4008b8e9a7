"""The engine's interface to `batonpipe`, with a module for each kind of caller.

Besides these, `batonpipe` may import only `errors`, `locks` and `io`, which know nothing of
pipelines. A name that is not listed here is the engine's own.
"""
