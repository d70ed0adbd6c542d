"""Measures of prediction sets, intervals, probabilities and review decisions.

`sets` is boolean and `proba` numeric, both (rows, classes). `y` holds the true labels, and
`classes` says which label each column stands for; by default 0, 1, 2...
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import as_numbers, check_count, check_flags, check_number
from gatewise.core.classes import ClassColumns
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels, plain_labels
from gatewise.sets.intervals.scores import check_targets
from gatewise.sets.probabilities import check_rows
from gatewise.stats.arrays import Array, Bools, Floats, Ints, Label
from gatewise.stats.quantile import whole_share

Classes = Iterable[Any] | None


def covered(sets: ArrayLike, y: ArrayLike, *, classes: Classes = None) -> Bools:
    """Return, for each row, whether its set holds the true label."""
    members = _check_sets(sets)
    columns = ClassColumns.infer(sets, y, classes)
    labels = columns.positions(y, len(members))
    hits: Bools = columns.matrix(sets)[np.arange(len(members)), labels] != 0
    return hits


def coverage(sets: ArrayLike, y: ArrayLike, *, classes: Classes = None) -> float:
    """Return the share of sets that hold the true label.

    >>> coverage([[True, False], [True, False]], ["cat", "dog"], classes=["cat", "dog"])
    0.5
    """
    return float(covered(sets, y, classes=classes).mean())


def coverage_by_class(
    sets: ArrayLike, y: ArrayLike, *, classes: Classes = None
) -> dict[Label, float]:
    """Return the coverage among the rows of each class that occurs in `y`."""
    return coverage_by_group(sets, y, y, classes=classes)


def coverage_by_group(
    sets: ArrayLike, y: ArrayLike, by: ArrayLike, *, classes: Classes = None
) -> dict[Label, float]:
    """Return the coverage within each group that `by` names."""
    hits = covered(sets, y, classes=classes)
    names = as_labels("by", by, len(hits))
    groups = plain_labels("by", dict.fromkeys(names.tolist()))
    groups.sort(key=lambda group: (isinstance(group, str), group))
    numbers = LabelIndex(groups).positions(names)
    shares = np.bincount(numbers, hits) / np.bincount(numbers)
    return dict(zip(groups, shares.tolist(), strict=True))


def rolling_coverage(
    sets: ArrayLike, y: ArrayLike, window: int = 500, *, classes: Classes = None
) -> Floats:
    """Return the coverage of each run of `window` rows, or of all rows if there are fewer."""
    return rolling_share(covered(sets, y, classes=classes), window)


def rolling_share(hits: Bools, window: int) -> Floats:
    """Return the share of hits in each run of `window` rows, or in all rows if there are fewer."""
    total = np.cumulative_sum(hits, include_initial=True)
    window = min(check_count("window", window, least=1), len(total) - 1)
    return np.asarray((total[window:] - total[:-window]) / window)


def worst_window_coverage(
    sets: ArrayLike, y: ArrayLike, window: int = 500, *, classes: Classes = None
) -> float:
    """Return the lowest coverage of any run of `window` rows."""
    return float(rolling_coverage(sets, y, window, classes=classes).min())


def set_size(sets: ArrayLike, *, empty_as: int = 0) -> float:
    """Return the mean number of labels in a set. `empty_as=1` gives no credit for empty sets."""
    sizes = _check_sets(sets).sum(axis=1)
    return float(np.where(sizes == 0, check_count("empty_as", empty_as), sizes).mean())


def size_shares(sets: ArrayLike) -> Floats:
    """Return the share of sets of each size, from the empty set to the full one."""
    members = _check_sets(sets)
    return np.bincount(members.sum(axis=1), minlength=members.shape[1] + 1) / len(members)


def interval_coverage(intervals: ArrayLike, y: ArrayLike) -> float:
    """Return the share of intervals, (rows, 2), that hold the true value, ends included.

    >>> interval_coverage([[0, 2], [1, 3]], [2, 4])
    0.5
    """
    lower, upper = _check_intervals(intervals).T
    values = check_targets(y, len(lower))
    return float(((lower <= values) & (values <= upper)).mean())


def interval_width(intervals: ArrayLike) -> float:
    """Return the mean width, which is infinite if any interval is."""
    lower, upper = _check_intervals(intervals).T
    return float((upper - lower).mean())


def ece(proba: ArrayLike, y: ArrayLike, bins: int = 15, *, classes: Classes = None) -> float:
    """Return the expected calibration error of the top label, over equal-width bins (a, b]."""
    confidence, wrong = top_label(proba, y, classes)
    bins = check_count("bins", bins, least=1)
    which = np.clip(np.ceil(confidence * bins).astype(np.int64), 1, bins)
    return float(np.abs(np.bincount(which, confidence - ~wrong)).sum() / len(wrong))


def decision_cost(
    proba: ArrayLike,
    y: ArrayLike,
    review: ArrayLike,
    *,
    review_cost: float = 1.0,
    error_cost: float = 10.0,
    classes: Classes = None,
) -> float:
    """Return the cost a row if `review` marks those reviewed and the rest get the top label.

    A review is taken to find the true label.
    """
    _, wrong = top_label(proba, y, classes)
    reviewed = check_flags("review", as_labels("review", review, len(wrong)))
    reviews = check_number("review_cost", review_cost) * reviewed.mean()
    return float(reviews + check_number("error_cost", error_cost) * (wrong & ~reviewed).mean())


def cost_at_budget(
    proba: ArrayLike,
    y: ArrayLike,
    budget: float = 0.05,
    *,
    review_cost: float = 1.0,
    error_cost: float = 10.0,
    classes: Classes = None,
) -> float:
    """Return `decision_cost` when the least confident share `budget` of rows is reviewed."""
    confidence, _ = top_label(proba, y, classes)
    count = whole_share(check_number("budget", budget, most=1), len(confidence))
    review = riskiest(-confidence, count)
    return decision_cost(
        proba, y, review, review_cost=review_cost, error_cost=error_cost, classes=classes
    )


def riskiest(risks: Floats, count: int) -> Bools:
    """Mark the `count` rows of highest risk. Among equals, the earlier rows come first."""
    if count == 0:
        return np.zeros(len(risks), np.bool_)
    least = np.partition(risks, -count)[-count]
    chosen: Bools = risks > least
    chosen[np.flatnonzero(risks == least)[: count - chosen.sum()]] = True
    return chosen


def _check_sets(sets: ArrayLike) -> Bools:
    array = np.asarray(sets) if hasattr(sets, "__array__") else as_numbers("sets", sets)
    if array.ndim != 2 or not len(array):
        raise InputError(f"sets must be (rows, classes), with a row or more; got {array.shape}.")
    if array.dtype != np.bool_ and not (valid := (array == 0) | (array == 1)).all():
        raise InputError(f"sets must hold only True/False or 1/0; got {array[~valid][0]}.")
    return array.astype(np.bool_, copy=False)


def _check_intervals(intervals: ArrayLike) -> Floats:
    array = as_numbers("intervals", intervals)
    if array.shape[1:] != (2,) or not len(array):
        raise InputError(f"intervals must be (rows, 2), with a row or more; got {array.shape}.")
    if not (valid := array[:, 0] <= array[:, 1]).all():
        row = int(valid.argmin())
        raise InputError(f"intervals must run from low to high; got {array[row]} at row {row}.")
    return array


def labelled_rows(proba: ArrayLike, y: ArrayLike, classes: Classes) -> tuple[Array, Ints]:
    """Return one or more complete rows of probabilities, and the column of each one's label."""
    columns = ClassColumns.infer(proba, y, classes)
    matrix = columns.matrix(proba)
    if not len(matrix):
        raise InputError("proba must have a row or more; got none.")
    check_rows(matrix, allow_missing=False)
    return matrix, columns.positions(y, len(matrix))


def top_label(proba: ArrayLike, y: ArrayLike, classes: Classes) -> tuple[Floats, Bools]:
    """Return each row's top probability, and whether that label is wrong."""
    matrix, labels = labelled_rows(proba, y, classes)
    return matrix.max(axis=1).astype(np.float64), matrix.argmax(axis=1) != labels
