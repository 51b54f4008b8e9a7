"""Lets a node decide `if`, `and`, `or` and `not` for each sample.

`calls` recompiles a function at the moment that the graph calls it: `source` finds its syntax tree,
and `rewriting` turns each decision into calls of `decisions`. Those do what Python does unless the
condition is a node. Then they write both sides under the guards of `branches`, and `merging` merges
what the sides assigned.

Functions are never changed in place, so those handed to an operator stay as they were written.
"""

from .calls import converted, do_not_convert

__all__ = ["converted", "do_not_convert"]
