"""Closes or refills the gaps that bad samples leave in an iteration."""

import itertools
from contextlib import nullcontext

from .flight import Flight
from .packing import pack_now
from .skipping import NothingLeftError


def settle(flight: Flight) -> None:
    if not flight.failures and flight.stand_in is None:
        return
    flight.drop_failed()
    if not flight.rows:
        raise NothingLeftError
    if flight.runtime.settings.on_error == "replace" and flight.size < flight.full_size:
        # Each good sample goes back to its own row, and the good ones take turns in the gaps.
        own = {row: index for index, row in enumerate(flight.rows)}
        spares, rows = itertools.cycle(own.values()), range(flight.full_size)
        indices = [own[row] if row in own else next(spares) for row in rows]
        flight.select(indices, [row not in own for row in rows])
    if flight.is_reshaped:
        with flight.device.active() if flight.device else nullcontext():
            for slot, batch in flight.values.items():
                if not flight.runtime.plan.producers[slot].guard:
                    flight.values[slot] = pack_now(flight, slot, batch)
        flight.is_reshaped = False
