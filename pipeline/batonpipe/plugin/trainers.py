"""Recognises a loop of Lightning's `Trainer`, which differs from a `for` loop in three ways.

- It never returns to an epoch whose last batch it has had, so a restored one must not be empty.
- Where a loader has no length, it fetches a batch ahead, which a saved state must leave out.
- It breaks off validation, and expects the next loop to be whole.

It tells a loader none of this, so this looks for its fetcher among the callers. The alternative, a
callback that users have to add, would be silently wrong whenever they forgot it.
"""

import sys
import weakref
from types import FrameType
from typing import Any

_LOOPS = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


class LightningLoop:
    def __init__(self, fetcher: Any, evaluates: bool) -> None:
        self._fetcher = weakref.ref(fetcher)
        self.evaluates = evaluates

    @property
    def holds_a_batch(self) -> bool:
        """Whether it has fetched one that it has not yet trained on."""
        return bool(getattr(self._fetcher(), "batches", ()))


def calling_loop() -> LightningLoop | None:
    fetcher = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if isinstance(module, str) and module.startswith(_LOOPS):
            if not module.endswith(".fetchers"):
                evaluates = module.endswith(("evaluation_loop", "prediction_loop"))
                return None if fetcher is None else LightningLoop(fetcher, evaluates)
            fetcher = frame.f_locals.get("self")
        frame = frame.f_back
    return None
