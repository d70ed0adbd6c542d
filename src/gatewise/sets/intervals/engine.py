"""The engine of `OnlineIntervals`: a pending row keeps its prediction, and its threshold."""

import numpy as np

from gatewise.sets.engine import Engine
from gatewise.sets.intervals import stream
from gatewise.sets.intervals.state import (
    IntervalSettings,
    IntervalStreamState,
    LateValues,
    PendingIntervals,
)
from gatewise.sets.online_state import RowId
from gatewise.stats.arrays import Floats


class IntervalsEngine(Engine[IntervalSettings]):
    """Issues thresholds for rows of low, high, scale and group number."""

    kernels = stream
    state_type = IntervalStreamState
    pending_type = PendingIntervals
    late_type = LateValues

    def issue(self, row: Floats, row_id: RowId | None, weight: float) -> Floats:
        """Return the threshold for one row, (1,), and let the row wait."""
        if row_id is not None:
            self._check_new(row_id)
        out = np.empty(1)
        while (number := self._issue(row, weight, out)) < 0:
            self._grow()
        if row_id is not None:
            self._remember(row_id, number)
        return out

    def _rings(self, capacity: int) -> tuple[Floats, Floats]:
        return np.zeros((capacity, 4)), np.zeros((capacity, 1))
