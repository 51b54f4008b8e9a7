"""What a checkpoint notes about a dataset besides its fingerprint, to notice more changes.

A fingerprint can never change, because stored checkpoints hold it. Evidence is compared only where
both sides have the same label, so a release can add more of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_FEW_REPAIRS = 3


@dataclass(frozen=True)
class Evidence:
    digests: Mapping[str, str] = field(default_factory=dict)
    """Each label is a phrase for messages. What follows a "#" in it is left out of them."""
    sizes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    """The sizes of some evenly spaced files, with None for one that is missing or empty."""

    def to_checkpoint(self) -> dict[str, Any]:
        return {name: dict(part) for name, part in vars(self).items() if part}


def contradictions(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Compare the stored forms. Each result ends a sentence whose subject is the reader."""
    for label, digest in then.get("digests", {}).items():
        if now.get("digests", {}).get(label, digest) != digest:
            what = label.partition("#")[0]
            yield f"has other {what}, or in another order, than in this checkpoint"
    for label, sizes in then.get("sizes", {}).items():
        pairs = zip(sizes, now.get("sizes", {}).get(label, ()), strict=False)
        changes = [old != new for old, new in pairs if old and new]
        changed, compared = sum(changes), len(changes)
        if changed > max(_FEW_REPAIRS, compared / 2) or changed == compared > 1:
            yield (
                f"has {label} that were replaced since this checkpoint: {changed} of the "
                f"{compared} that it looked at have another size"
            )
