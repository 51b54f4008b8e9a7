"""Tells a dataset which items are coming, so that it can fetch them ahead of the iterations."""

from collections import deque
from typing import Any

from .cursors import Cursor


class Foresight:
    """For a dataset with `foresight`, `expect(indices)` and `forget()`."""

    def __init__(self, dataset: Any, cursor: Cursor, batch_size: int) -> None:
        self._dataset, self._cursor, self._batch_size = dataset, cursor, batch_size
        self._scout = cursor
        self._foreseen: deque[dict[str, Any]] = deque()
        """The cursor's state before each batch that the dataset has been told of."""

    def before_draw(self) -> None:
        foreseen, dataset = self._foreseen, self._dataset
        if not foreseen or foreseen[0] != self._cursor.state_dict():
            dataset.forget()
            foreseen.clear()
            self._scout = self._cursor.scout()
        # Many batches are announced at once, so that neighbours in a file can share a request.
        batches = -(-dataset.foresight // self._batch_size)
        if len(foreseen) <= batches:
            states, indices = [], []
            for _ in range(batches):
                states.append(self._scout.state_dict())
                indices += self._scout.draw(self._batch_size).indices.tolist()
            dataset.expect(indices)
            foreseen += states
        foreseen.popleft()
