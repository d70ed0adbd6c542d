"""Prediction intervals behind the server."""

import math
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.monitor.feedback import Report
from gatewise.serve.ledger import Columns, Entry, Stamp
from gatewise.serve.messages import IntervalDecision, IntervalRow
from gatewise.serve.served_conformal import ServedConformal, pending_id
from gatewise.serve.settings import Settings
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.intervals.scores import LARGEST
from gatewise.stats.arrays import Floats


class _Issued(msgspec.Struct):
    """An interval in the ledger, with its row. An infinite end is null."""

    row: IntervalRow
    lower: float | None
    upper: float | None

    def holds(self, value: float) -> bool:
        return (self.lower is None or self.lower <= value) and (
            self.upper is None or value <= self.upper
        )


class ServedIntervals(ServedConformal[ConformalIntervals | OnlineIntervals]):
    """Every label counts, since intervals have no review budget."""

    def configure(self, settings: Settings) -> None:
        """No setting concerns intervals."""

    def warm_up(self) -> None:
        spare, score = deepcopy(self), self.predictor.score_
        row = IntervalRow(
            (0.0, 0.0) if score.quantiles else 0.0,
            1.0 if score.normalised else None,
            "" if self._grouped else None,
            1.0 if self._weighted else None,
        )
        (detail,) = spare.decide([row], Stamp(0, 0, 0.0))[1].detail or [""]
        spare.learn(Entry(0, 0, 0.0, 0, None, 0, detail, None, None), Report(label=0.0), 0.0)

    def decide(self, rows: list[Any], stamp: Stamp) -> tuple[list[IntervalDecision], Columns]:
        """Return the decisions, and their rows for the ledger."""
        given = [row if isinstance(row, IntervalRow) else IntervalRow(row) for row in rows]
        found = self._issue(range(stamp.first, stamp.first + len(given)), given)
        decisions, details = [], []
        for id, row, ends in zip(stamp.ids(len(given)), given, found.tolist(), strict=True):
            lower, upper = (end if math.isfinite(end) else None for end in ends)
            decisions.append(IntervalDecision(id, lower, upper, self.certificate))
            details.append(msgspec.json.encode(_Issued(row, lower, upper)).decode())
        return decisions, Columns([math.nan] * len(given), [1] * len(given), details)

    def check(self, entry: Entry, report: Report, compared: bool) -> Report:
        label = report.label
        if report != Report(label=label):
            raise InputError("Feedback on an interval must give the label alone.")
        if isinstance(label, bool) or not isinstance(label, int | float) or abs(label) > LARGEST:
            raise InputError(f"label must be a number within ±{LARGEST:g}; got {label!r}.")
        return Report(label=float(label))

    def learn(self, entry: Entry, report: Report, now: float) -> bool:
        label: Any = report.label
        return self._learn(entry, label, _read(entry).holds(label))

    def _replay(self, entries: list[Entry]) -> None:
        self._issue([entry.number for entry in entries], [_read(entry).row for entry in entries])

    def _issue(self, numbers: Iterable[int], rows: list[IntervalRow]) -> Floats:
        """Check all rows, and only then issue their intervals."""
        intervals, weights = self.predictor, self._weights(rows)
        bands, scale = self._predictions(rows)
        if isinstance(intervals, OnlineIntervals):
            each = zip(map(pending_id, numbers), bands, rows, weights.tolist(), strict=True)
            ends = np.array(
                [
                    intervals.predict(band, id, scale=row.scale, by=row.by, weight=weight)
                    for id, band, row, weight in each
                ]
            )
        else:
            by = np.array([row.by for row in rows], object) if self._grouped else None
            ratios = weights if self._weighted else None
            ends = intervals.predict(bands, scale=scale, by=by, weights=ratios)
        self._tally.rows += len(rows)
        return ends

    def _predictions(self, rows: list[IntervalRow]) -> tuple[Floats, Floats | None]:
        score = self.predictor.score_
        for row in rows:
            if isinstance(row.prediction, tuple) != score.quantiles:
                raise InputError(f'"prediction" must be {score.prediction}.')
            if (row.scale is not None) != score.normalised:
                raise InputError('Give "scale" if, and only if, calibration had one.')
        scales = np.array([row.scale for row in rows]) if score.normalised else None
        return score.check(np.array([row.prediction for row in rows], np.float64), scales)


def _read(entry: Entry) -> _Issued:
    return msgspec.json.decode(entry.detail or "", type=_Issued)
