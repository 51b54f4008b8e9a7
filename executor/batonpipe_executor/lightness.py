"""Decides whether iterations are so light that the consumer had better run them itself.

Waking a worker and being woken by it can cost more than a few operators on small arrays do, and
those hold the GIL in any thread. Only the thread changes, never a value.
"""

from .flight import Flight, Runtime
from .memory import PackedBatch
from .operator import Kind

_LIGHT_SECONDS, _LIGHT_BYTES = 0.002, 1 << 18


class Scale:
    def __init__(self, runtime: Runtime) -> None:
        self.is_light = False
        settings = runtime.settings
        # Storage, a device or the user's own code may block, which a worker is there to hide.
        self._may_be = bool(settings.threads) and not (
            runtime.gpu or runtime.crew or settings.timeout
        )
        # An interrupt would land inside an operator, and must not cost a sample or the place.
        self._may_be &= settings.on_error == "raise" and settings.keeps_checkpoints
        operators = [node.operator for node in runtime.plan.graph.nodes]
        self._may_be &= all(each.kind is Kind.SOURCE or not each.may_block for each in operators)

    def weigh(self, flight: Flight, own_seconds: float) -> None:
        """After an iteration, of which the consumer's thread has spent `own_seconds`."""
        if flight.is_light:
            self.is_light = own_seconds < 2 * _LIGHT_SECONDS
        elif self._may_be:
            plan = flight.runtime.plan
            records = (
                flight.records[key] for key in flight.records.keys() - flight.runtime.state.sources
            )
            seconds = sum(span[2] for record in records for span in record.spans)
            batches = (flight.values[slot] for slot in plan.outputs)
            size = sum(
                batch.buffer.flat.nbytes for batch in batches if isinstance(batch, PackedBatch)
            )
            self.is_light = seconds < _LIGHT_SECONDS and size < _LIGHT_BYTES
