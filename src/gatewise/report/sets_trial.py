"""Running a set predictor on test rows that did not calibrate it."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gatewise.core.classes import ClassColumns
from gatewise.core.errors import InputError
from gatewise.core.labels import as_labels
from gatewise.report.coverage import refuse_overlap
from gatewise.sets.batch import ConformalSets
from gatewise.sets.online import OnlineSets
from gatewise.stats.arrays import Array, Bools, Ints, Label


@dataclass(frozen=True, eq=False)
class SetsTrial:
    """The labelled test rows, in order, with their sets. `labels` are positions among `classes`.

    `class_sizes` and `group_sizes` count the calibration rows of those that have a guarantee.
    """

    alpha: float
    classes: list[Label]
    proba: Array
    labels: Ints
    sets: Bools
    n_unlabelled: int
    n_calibration: float
    class_sizes: dict[Label, int]
    by: Array | None = None
    group_sizes: dict[Label, int] | None = None


def run_sets(model: ConformalSets | OnlineSets, proba: Any, y: Any, **row_data: Any) -> SetsTrial:
    """`row_data` goes to `predict` or `replay`. The model is left as it was."""
    if y is None:
        raise InputError("y must hold the rows' true labels; got None.")
    settings: Any
    if isinstance(model, OnlineSets):
        stream = model.to_state()
        settings, known = stream.settings, np.concatenate([b.scores for b in stream.buffers])
        size, sizes = float(max(len(known), 1)), [max(len(b.scores), 1) for b in stream.buffers]
    else:
        settings = model.to_state()
        known, size = settings.rows.scores, model.effective_size_
        sizes = _count(settings.rows.labels, settings.classes)
    columns = ClassColumns(settings.classes, settings.column_names)
    matrix = columns.matrix(proba)
    labels = columns.positions(y, len(matrix), allow_missing=True)
    kept = labels >= 0
    complete = kept & np.isfinite(matrix).all(axis=1)
    if not complete.any():
        raise InputError("The test rows must include one with probabilities and a label; got none.")
    if isinstance(model, OnlineSets):
        sets = deepcopy(model).replay(matrix, y, **row_data)
    else:
        sets = model.predict(matrix, **row_data)
    refuse_overlap(known, settings.scorer.of_labels(matrix[complete], labels[complete]))

    class_sizes = dict(zip(settings.classes, sizes, strict=True)) if model.per_class else {}
    rows = matrix[kept], labels[kept], sets[kept], int((~kept).sum())
    trial = SetsTrial(settings.alpha, settings.classes, *rows, size, class_sizes)
    if isinstance(model, OnlineSets) or settings.groups is None:
        return trial
    group_sizes = _count(settings.rows.groups, settings.groups)
    by = as_labels("by", row_data["by"], len(matrix))[kept]
    return replace(trial, by=by, group_sizes=dict(zip(settings.groups, group_sizes, strict=True)))


def _count(numbers: Ints | None, names: list[Label]) -> list[int]:
    return [] if numbers is None else np.bincount(numbers, minlength=len(names)).tolist()
