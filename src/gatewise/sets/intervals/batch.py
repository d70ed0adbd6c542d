"""Split conformal prediction intervals for any regressor's predictions."""

import warnings
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_rate, check_weights
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels
from gatewise.sets.base import Estimator
from gatewise.sets.calibration import (
    Calibration,
    CalibrationRows,
    Stabilisers,
    check_as_fitted,
    number_groups,
)
from gatewise.sets.intervals.scores import Predictions, ScoreKind
from gatewise.stats.arrays import Floats, Label
from gatewise.stats.quantile import rows_needed


class IntervalsState(msgspec.Struct):
    """What a .gw file keeps of `ConformalIntervals`. Thresholds are derived from it on loading."""

    alpha: float
    score: ScoreKind
    groups: list[Label] | None
    rows: CalibrationRows

    def __post_init__(self) -> None:
        check_rate("alpha", self.alpha)
        if (self.groups is None) != (self.rows.groups is None) or self.rows.labels is not None:
            raise InputError("the rows must have no classes, and group numbers only with groups")


class ConformalIntervals(Estimator[IntervalsState]):
    """Intervals that hold the true value with probability at least 1 − `alpha`.

    The guarantee assumes that calibration and test rows are exchangeable, and that the regressor
    was not trained on them. It holds on average over rows, and within each group given as `by`.
    With true importance `weights` it holds under covariate shift.

    Args:
        alpha: The allowed miss rate.

    After `fit` it has `alpha_`, `score_`, `groups_` (or None), `effective_size_`, and `threshold_`:
    the margin around a prediction before weights, in units of `scale`, or one for each group.

    >>> errors = np.arange(1.0, 20.0)
    >>> intervals = ConformalIntervals(alpha=0.1).fit(np.zeros(19), errors)
    >>> intervals.predict([100.0])
    array([[ 82., 118.]])
    """

    state_type: ClassVar[Any] = IntervalsState

    def __init__(self, alpha: float = 0.1) -> None:
        self.alpha = alpha

    def fit(
        self,
        prediction: ArrayLike,
        y: ArrayLike,
        *,
        scale: ArrayLike | None = None,
        by: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Calibrate on held-out predictions and their true values.

        Args:
            prediction: A number a row, (rows,), or a lower and an upper quantile, (rows, 2).
            y: The true values, (rows,).
            scale: How large each row's error is expected to be, (rows,). Margins follow it.
            by: Each row's group, (rows,). Each group gets its own threshold.
            weights: Each row's density ratio, new over old, on any scale, (rows,).
        """
        alpha = check_rate("alpha", self.alpha)
        held_out = Predictions.check(prediction, scale)
        scores = held_out.scores(y)
        if not len(scores):
            raise InputError("prediction must have at least one row to calibrate on; got none.")
        groups, numbers = number_groups(by, len(scores))
        ratios = None if weights is None else check_weights("weights", weights, len(scores))
        rows = CalibrationRows(scores, numbers, None, ratios)
        self._set_state(IntervalsState(alpha, ScoreKind.of(held_out), groups, rows))
        self._warn_of_small_groups()
        return self

    def predict(
        self,
        prediction: ArrayLike,
        *,
        scale: ArrayLike | None = None,
        by: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Floats:
        """Return each row's lower and upper end, (rows, 2). Give what `fit` was given.

        A row with a missing value, or of a group that calibration did not see, gets (−inf, inf).
        """
        state = self._fitted()
        rows = state.score.check(prediction, scale)
        check_as_fitted("by", by, state.groups is not None)
        check_as_fitted("weights", weights, state.rows.weights is not None)
        n_rows = len(rows.bands)
        groups = None if by is None else self._group_numbers.positions(as_labels("by", by, n_rows))
        ratios = None if weights is None else check_weights("weights", weights, n_rows)
        return rows.intervals(self._calibration.thresholds_for(groups, ratios).ravel())

    def describe(self) -> str:
        """Say in a few lines what was calibrated and what is guaranteed."""
        state = self._fitted()
        scope = [] if state.groups is None else [f"of {len(state.groups)} groups"]
        return self._calibration.describe(f"Prediction intervals from {state.score}", scope)

    def to_state(self) -> IntervalsState:
        return self._fitted()

    @classmethod
    def from_state(cls, state: IntervalsState) -> Self:
        intervals = cls(state.alpha)
        intervals._set_state(state)
        return intervals

    def _set_state(self, state: IntervalsState) -> None:
        shape = (len(state.groups or [None]), 1)
        self._calibration = Calibration(state.rows, shape, state.alpha, Stabilisers())
        self._learned, self._group_numbers = state, LabelIndex(state.groups or [])
        self.alpha_, self.score_, self.groups_ = state.alpha, state.score, state.groups
        self.effective_size_ = float(self._calibration.sizes.sum())
        thresholds = self._calibration.thresholds[:, 0]
        self.threshold_ = float(thresholds[0]) if state.groups is None else thresholds

    def _warn_of_small_groups(self) -> None:
        state, sizes = self._fitted(), self._calibration.sizes[:, 0]
        needed = rows_needed(state.alpha)
        small = np.flatnonzero(sizes < needed - 1e-9)
        if not len(small):
            return
        where = "" if state.groups is None else f" in group {state.groups[small[0]]!r}"
        effect = "their intervals are infinite"
        if state.rows.weights is not None:
            where, effect = f"{where} after weighting", "intervals will often be infinite"
        others = f" The same goes for {len(small) - 1} more." if len(small) > 1 else ""
        warnings.warn(
            f"alpha={state.alpha:g} needs {needed} calibration rows{where}, and there are "
            f"{sizes[small[0]]:.0f}, so {effect}.{others}",
            stacklevel=3,
        )
