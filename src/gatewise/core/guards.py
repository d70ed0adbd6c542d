"""Harm that a true certificate would allow, and rules that stop short of it.

A guard only chooses among policies that have passed every test, so it may read the calibration rows
and costs none of δ. It is a precaution, and guarantees nothing.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from gatewise.core.labels import LabelIndex, rows_by_label
from gatewise.core.outcomes import Outcomes
from gatewise.core.paths import Path, ScoredRows
from gatewise.core.promises import AnyPromise
from gatewise.core.promises.max_error_growth import MaxErrorGrowth
from gatewise.stats.arrays import Bools, Floats

# How much more of its recall the average class may lose than the average row.
CLASS_MEAN_EXCESS = 0.02
# How much more any one class may lose, where chance does not explain it.
CLASS_EXCESS = 0.15
# By what share the log loss may grow, and the growth that never matters, however small it is.
LOG_LOSS_GROWTH = (0.02, 0.002)
# Without labels the reference counts as perfectly calibrated, so even its noise counts against us.
UNLABELLED_LOG_LOSS_GROWTH = (0.1, 0.02)
# The latest rows are a second sample, and a small one, so they are tested more leniently.
LATEST_DELTA = 0.3

SPEED = "speed"


class Guard(NamedTuple):
    """`allows` tells which steps of a path are harmless. `harm` says what the others would do."""

    name: str
    harm: str
    allows: Callable[[Sequence[AnyPromise], Outcomes, Path], Bools | bool]


def _keeps_on_traffic(
    promises: Sequence[AnyPromise], outcomes: Outcomes, path: Path
) -> Bools | bool:
    if outcomes.copies is None:
        return True
    return _keeps_as_observed(promises, outcomes, path, outcomes.copies[:, None])


def _spares_each_class(_: object, outcomes: Outcomes, path: Path) -> Bools | bool:
    """Compare the share of its recall that each class loses with the share that all rows lose.

    The mean over classes protects one rare class, and does not punish many small ones for noise.
    """
    if outcomes.truth is None or outcomes.right is None:
        return True
    caught, members = outcomes.right[:, -1], rows_by_label(outcomes.truth)
    members = {c: rows for c, rows in members.items() if c is not None and caught[rows].any()}
    if len(members) < 2:
        return True
    lost, weights = caught[:, None] * 1.0 - outcomes.right, np.zeros((len(caught), 1))
    for rows in members.values():
        weights[rows] = 1 / caught[rows].sum() / len(members)
    overall = np.maximum(path.total(lost * (weights > 0)) / caught.sum(), 0)
    allowed = path.total(lost * weights) <= overall + CLASS_MEAN_EXCESS
    for rows in members.values():
        n_caught = int(caught[rows].sum())
        if (lost[rows] > 0).any(axis=1).sum() > CLASS_EXCESS * n_caught:
            of_class = np.zeros(lost.shape)
            of_class[rows] = lost[rows]
            n_lost, rate = path.total(of_class), np.minimum(overall + CLASS_EXCESS, 1)
            suspect = np.flatnonzero(n_lost > rate * n_caught)
            chance = bdtrc(n_lost[suspect] - 1, n_caught, rate[suspect])
            allowed[suspect[chance < 0.01 / len(members)]] = False
    return np.asarray(allowed)


def _bounds_uncapped_errors(
    promises: Sequence[AnyPromise], outcomes: Outcomes, path: Path
) -> Bools | bool:
    allowed = np.ones(len(path.n_routed), bool)
    for promise in promises:
        if isinstance(promise, MaxErrorGrowth):
            targets = () if outcomes.errors is None else np.moveaxis(outcomes.errors, -1, 0)
            for errors in (promise.best - outcomes.quality, *targets):
                total = path.total(np.nan_to_num(errors))
                allowed &= total <= (1 + promise.level) * total[0]
    return allowed


ALWAYS = (
    Guard(
        "repeats",
        "a few rows that come very often would break the promise on traffic (if the log is a true "
        'sample of traffic, fit on fresh rows with repeats="traffic")',
        _keeps_on_traffic,
    ),
    Guard(
        "classes",
        "some classes would lose far more of their recall than the others",
        _spares_each_class,
    ),
    Guard(
        "large errors",
        "errors above the cap, or one target's, would grow too much",
        _bounds_uncapped_errors,
    ),
)


def on_probabilities(labelled: bool) -> Guard:
    """Return the guard by which the log loss stays near the reference's."""
    growth, floor = LOG_LOSS_GROWTH if labelled else UNLABELLED_LOG_LOSS_GROWTH

    def allows(_: object, outcomes: Outcomes, path: Path) -> Bools:
        assert outcomes.log_loss is not None
        mean = path.total(outcomes.log_loss) / path.n_rows
        return np.asarray(mean <= mean[0] + max(growth * mean[0], floor))

    return Guard(
        "probabilities",
        "the probabilities would be worse than the reference's (if only the labels matter, fit "
        "with `guard_proba=False`)",
        allows,
    )


def on_speed(least_share: float) -> Guard:
    """Return the guard by which enough rows must be routed to pay for routing them, or none is."""
    return Guard(
        SPEED,
        "it would be no faster than the compiled reference alone",
        lambda _, __, path: path.n_routed >= least_share * path.n_rows,
    )


def on_latest_rows(latest: ScoredRows) -> Guard:
    """Return the guard by which the promises must hold on these rows too, or none is routed."""

    def allows(promises: Sequence[AnyPromise], outcomes: Outcomes, path: Path) -> Bools:
        rows = latest
        if outcomes.groups is not None and latest.outcomes.groups is not None:
            rows = latest[LabelIndex(outcomes.groups[:1]).positions(latest.outcomes.groups) == 0]
        own = rows.path()
        holds = _keeps_as_observed(promises, rows.outcomes, own, 1.0)
        for promise in promises:
            # Too few rows would fail even if nothing were routed, and can show only their rate.
            passing = promise.passes(rows.outcomes, own, LATEST_DELTA) if len(rows) else holds
            testable = passing[0] or not promise.tested_in_order
            if testable and len(rows) >= promise.rows_needed(LATEST_DELTA):
                holds &= passing | (own.n_routed == 0)
        return np.asarray(holds[own.steps_at(path.thresholds)])

    return Guard("time", "the promise would not hold on the latest rows", allows)


def _keeps_as_observed(
    promises: Sequence[AnyPromise], outcomes: Outcomes, path: Path, weights: Floats | float
) -> Bools:
    excess = (np.nan_to_num((p.losses(outcomes) - p.limit) * weights) for p in promises)
    return np.asarray(np.logical_and.reduce([path.total(each) <= 1e-9 for each in excess]))
