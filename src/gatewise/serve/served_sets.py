"""Prediction sets and their review budget behind the server."""

from collections.abc import Iterable
from copy import deepcopy
from itertools import compress, count
from typing import Any

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.monitor.feedback import Report
from gatewise.serve.ledger import Columns, Entry, Stamp
from gatewise.serve.messages import SetDecision, SetRow
from gatewise.serve.served_conformal import ServedConformal, pending_id
from gatewise.serve.settings import Settings
from gatewise.sets.batch import ConformalSets
from gatewise.sets.online import OnlineSets
from gatewise.sets.probabilities import check_rows
from gatewise.sets.review import Decisions, ReviewBudget
from gatewise.stats.arrays import Bools, Floats


class _Issued(msgspec.Struct):
    """A set in the ledger, as positions of classes, with what its row needs to be issued again."""

    probabilities: list[float | None]
    weight: float
    set: list[int]
    label_weight: float


class ServedSets(ServedConformal[ConformalSets | OnlineSets]):
    """With a review budget only reviewed rows are learned from, weighted to be a fair sample."""

    def __init__(self, checksum: str, sets: ConformalSets | OnlineSets) -> None:
        super().__init__(checksum, sets)
        self._columns = sets.columns_

    def configure(self, settings: Settings) -> None:
        share = settings.review_budget
        if share != (self._budget and self._budget.budget):
            self._budget = None if share is None else ReviewBudget(share)

    def warm_up(self) -> None:
        spare, classes = deepcopy(self), self._columns.classes
        spare._budget = ReviewBudget(1.0)
        uniform: list[float | None] = [1 / len(classes)] * len(classes)
        row = SetRow(uniform, "" if self._grouped else None, 1.0 if self._weighted else None)
        (detail,) = spare.decide([row], Stamp(0, 0, 0.0))[1].detail or [""]
        entry = Entry(0, 0, 0.0, 0, None, 0, detail, None, None)
        spare.learn(entry, Report(label=classes[0]), 0.0)

    def decide(self, rows: list[Any], stamp: Stamp) -> tuple[list[SetDecision], Columns]:
        """Return the decisions, and their rows for the ledger."""
        given = [row if isinstance(row, SetRow) else SetRow(row) for row in rows]
        proba = np.array([self._columns.row(row.probabilities) for row in given])
        check_rows(proba)
        ids, weights = stamp.ids(len(given)), self._weights(given)
        numbers = range(stamp.first, stamp.first + len(given))
        if isinstance(self.predictor, OnlineSets):
            sets, reviews = self._issue(numbers, proba, weights)
        else:
            by: Any = np.array([row.by for row in given], object) if self._grouped else None
            ratios = weights if self._weighted else None
            sets = self.predictor.predict(proba, by=by, weights=ratios, ids=ids)
            reviews = self._issue(numbers, proba, weights)[1]
        classes, decisions, details = self._columns.classes, [], []
        columns = (
            proba,
            weights,
            sets,
            proba.argmax(axis=1),
            np.isfinite(proba).all(axis=1),
            *reviews,
        )
        each = zip(ids, *(column.tolist() for column in columns), strict=True)
        for id, p, weight, held, top, is_known, review, audit, label_weight in each:
            labels, best = list(compress(classes, held)), classes[top] if is_known else None
            decisions.append(SetDecision(id, labels, best, review, audit, self.certificate))
            issued = _Issued(p, weight, list(compress(count(), held)), label_weight)
            details.append(msgspec.json.encode(issued).decode())
        acted_on = (~reviews.review).view(np.uint8).tolist()
        return decisions, Columns(proba.max(axis=1).tolist(), acted_on, details)

    def check(self, entry: Entry, report: Report, compared: bool) -> Report:
        if report != Report(label=report.label):
            raise InputError("Feedback on a prediction set must give the label alone.")
        return Report(label=self._columns.classes[self._columns.position(report.label)])

    def learn(self, entry: Entry, report: Report, now: float) -> bool:
        issued = _read(entry)
        if not issued.label_weight:
            return False
        covered = self._columns.position(report.label) in issued.set
        return self._learn(entry, report.label, covered, issued.label_weight)

    def _replay(self, entries: list[Entry]) -> None:
        issued = [_read(entry) for entry in entries]
        proba = np.array([row.probabilities for row in issued], np.float64)
        self._issue(
            [entry.number for entry in entries], proba, np.array([r.weight for r in issued])
        )

    def _issue(
        self, numbers: Iterable[int], proba: Floats, weights: Floats
    ) -> tuple[Bools, Decisions]:
        """Do the part of deciding that changes the state. Fixed sets are left empty."""
        nobody = np.zeros(len(proba), bool)
        reviews = Decisions(nobody, nobody, np.ones(len(proba)))
        if self._budget is not None:
            reviews = self._budget.replay(proba)
        sets = np.zeros(proba.shape, bool)
        if isinstance(self.predictor, OnlineSets):
            each = zip(numbers, proba, weights.tolist(), reviews.label_weight, strict=True)
            for row, (number, p, weight, label_weight) in enumerate(each):
                sets[row] = self.predictor.predict(p, pending_id(number), weight=weight)
                if not label_weight:
                    self.predictor.update(None, pending_id(number), label_weight=0)
        self._tally.rows += len(proba)
        self._tally.reviews += int(np.count_nonzero(reviews.review))
        return sets, reviews


def _read(entry: Entry) -> _Issued:
    return msgspec.json.decode(entry.detail or "", type=_Issued)
