"""Recognises a loop of Lightning's `Trainer`, which differs from a `for` loop in five ways.

- It takes all epochs to be as long as the first, and miscounts those that are not.
- It never returns to an epoch whose last batch it has had, so a restored one must not be empty.
- It does not hand back a loader's state that it saved between two epochs.
- Where a loader has no length, it fetches a batch ahead, which a saved state must leave out.
- It breaks off validation and limited epochs, and expects the next loop to be whole.

It tells a loader none of this, so this looks for its loop among the callers. The alternative, a
callback that users have to add, would be silently wrong whenever they forgot it.
"""

import math
import sys
import weakref
from types import FrameType
from typing import Any

_LOOPS = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


class LightningLoop:
    def __init__(self, fetcher: Any, evaluates: bool, limit: float) -> None:
        self.limit = limit
        """The steps after which `limit_train_batches` breaks off an epoch."""
        self._fetcher = weakref.ref(fetcher)
        self.evaluates = evaluates

    @property
    def holds_a_batch(self) -> bool:
        """Whether it has fetched one that it has not yet trained on."""
        return bool(getattr(self._fetcher(), "batches", ()))


def join_calling_loop() -> LightningLoop | None:
    """The loop that is asking for batches, after loading the states that it withholds."""
    fetcher = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if isinstance(module, str) and module.startswith(_LOOPS):
            if module.endswith(".fetchers"):
                fetcher = frame.f_locals.get("self")
            elif fetcher is None:
                return None
            else:
                evaluates = module.endswith(("evaluation_loop", "prediction_loop"))
                trainer, limit = frame.f_locals["self"].trainer, math.inf
                if not evaluates:
                    _load_withheld_state(trainer.fit_loop)
                    given = trainer.limit_train_batches
                    if type(given) is int or given != 1:
                        limit = max(trainer.fit_loop._combined_loader.limits)
                return LightningLoop(fetcher, evaluates, limit)
        frame = frame.f_back
    return None


def _load_withheld_state(fit_loop: Any) -> None:
    if states := getattr(fit_loop, "_combined_loader_states_to_load", None):
        loaders = [
            each for each in fit_loop._combined_loader.flattened if hasattr(each, "state_dict")
        ]
        fit_loop._combined_loader_states_to_load = []
        for each, state in zip(loaders, states, strict=True):  # Ours may be inside any of them.
            each.load_state_dict(state)
