"""The engine of `OnlineSets`: a pending row keeps each class's score, and its set."""

from collections.abc import Sequence

import numpy as np

from gatewise.core.classes import not_probabilities, sum_tolerance
from gatewise.sets import stream
from gatewise.sets.engine import Engine
from gatewise.sets.online_state import LateLabels, OnlineSettings, OnlineState, PendingRows, RowId
from gatewise.stats.arrays import Bools, Floats

_ONE_MINUS_P = np.empty(0)


class SetsEngine(Engine[OnlineSettings]):
    """Issues sets for rows of probabilities."""

    kernels = stream
    state_type = OnlineState
    pending_type = PendingRows
    late_type = LateLabels

    def __init__(self, settings: OnlineSettings) -> None:
        super().__init__(settings)
        self.stream["tolerance"] = sum_tolerance(len(settings.classes))

    def issue(self, p: Floats, row_id: RowId | None, weight: float) -> Bools:
        """Return the set for one contiguous row, and let the row wait."""
        if row_id in self._numbers:
            self._check_new(row_id)
        scorer, scores = self.settings.scorer, _ONE_MINUS_P
        if scorer.method != "lac":
            key = self.stream["n_issued"] if row_id is None else row_id
            scores = scorer.of_values(p[None], p[None], scorer.noise([key]))[0]
        out = np.empty(len(p), np.bool_)
        while (number := self._issue(p, scores, weight, out)) < 0:
            if number == stream.REFUSED:
                raise not_probabilities(p)
            self._grow()
        if row_id is not None:
            self._remember(row_id, number)
        return out

    def _rings(self, capacity: int) -> tuple[Floats, Bools]:
        shape = (capacity, len(self.settings.classes))
        return np.zeros(shape), np.zeros(shape, np.bool_)

    def _columns(self, block: Floats, keys: Sequence[RowId]) -> list[Floats]:
        scorer = self.settings.scorer
        if scorer.method == "lac":
            return [block, np.empty((len(block), 0))]
        return [block, scorer.of_values(block, block, scorer.noise(keys))]
