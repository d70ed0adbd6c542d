"""What served sets and served intervals share: counting labels, the status and the snapshot."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from gatewise.core.checks import check_weights
from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.serve.ledger import Entry
from gatewise.serve.messages import IntervalRow, SetRow, SetsStatus
from gatewise.serve.served import ServedFile
from gatewise.sets.batch import ConformalSets
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.online import OnlineSets
from gatewise.sets.review import ReviewBudget
from gatewise.stats.arrays import Floats

_Online = OnlineSets | OnlineIntervals
Predictor = TypeVar("Predictor", bound=ConformalSets | ConformalIntervals | _Online)


class _Tally(msgspec.Struct):
    """`weight` and `covered` are sums of label weights."""

    rows: int = 0
    labels: int = 0
    reviews: int = 0
    weight: float = 0.0
    covered: float = 0.0


class _Snapshot(msgspec.Struct):
    """`stream` and `budget` are .gw files."""

    tally: _Tally
    stream: bytes | None
    budget: bytes | None


class ServedConformal(ServedFile, Generic[Predictor]):
    """Sets or intervals, fixed or online. A server has one such file, of the kind "sets"."""

    kind = "sets"

    def __init__(self, checksum: str, predictor: Predictor) -> None:
        super().__init__(checksum)
        self.predictor = predictor
        self._grouped = predictor.groups_ is not None
        self._weighted = (
            not isinstance(predictor, _Online) and predictor.to_state().rows.weights is not None
        )
        self._budget: ReviewBudget | None = None
        self._tally = _Tally()

    @property
    def statement(self) -> str:
        return self.predictor.describe()

    def status(self) -> SetsStatus:
        predictor, tally = self.predictor, self._tally
        waiting, level = 0, [predictor.alpha_]
        if isinstance(predictor, _Online):
            waiting, level = predictor.n_pending_, np.atleast_1d(predictor.level_).tolist()
        coverage = tally.covered / tally.weight if tally.weight else None
        counts = tally.rows, tally.labels, coverage, tally.reviews, waiting
        return SetsStatus(self.statement, *counts, level)

    def snapshot(self) -> bytes:
        stream = gwfile.to_bytes(self.predictor) if isinstance(self.predictor, _Online) else None
        budget = None if self._budget is None else gwfile.to_bytes(self._budget)
        return msgspec.msgpack.encode(_Snapshot(self._tally, stream, budget))

    def _restore(self, snapshot: bytes) -> None:
        state = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        self._tally = state.tally
        self.predictor = self.predictor if state.stream is None else gwfile.from_bytes(state.stream)
        self._budget = None if state.budget is None else gwfile.from_bytes(state.budget)

    def _learn(self, entry: Entry, label: Any, covered: bool, label_weight: float = 1.0) -> bool:
        """Count a label and pass it to the stream, unless its row has stopped waiting."""
        if isinstance(self.predictor, _Online):
            if not self.predictor.is_pending(pending_id(entry.number)):
                return False
            self.predictor.update(label, pending_id(entry.number), label_weight=label_weight)
        self._tally.labels += 1
        self._tally.weight += label_weight
        self._tally.covered += label_weight * covered
        return True

    def _weights(self, rows: Sequence[SetRow | IntervalRow]) -> Floats:
        """Return the rows' weights, if they have groups and weights just as calibration had."""
        is_fixed = not isinstance(self.predictor, _Online)
        for row in rows:
            if (row.by is not None) != self._grouped:
                raise InputError('Give "by" if, and only if, calibration was by group.')
            if is_fixed and (row.weight is not None) != self._weighted:
                raise InputError('Give "weight" if, and only if, calibration was weighted.')
        weights = [1.0 if row.weight is None else row.weight for row in rows]
        return check_weights("weight", weights, len(rows))


def pending_id(number: int) -> str:
    """Name a decision to the stream, which may have rows of its own under any plain number."""
    return f"decision {number}"
