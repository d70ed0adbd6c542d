"""Split conformal prediction sets for any classifier's probabilities."""

import warnings
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_rate, check_weights
from gatewise.core.classes import ClassColumns
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels, class_array
from gatewise.core.seeds import RandomState
from gatewise.sets.base import Estimator
from gatewise.sets.calibration import (
    Calibration,
    CalibrationRows,
    Stabilisers,
    check_as_fitted,
    number_groups,
)
from gatewise.sets.plain_lac import fill_plain_lac
from gatewise.sets.probabilities import check_rows
from gatewise.sets.scores import Scorer
from gatewise.stats.arrays import Bools, Floats, Label
from gatewise.stats.quantile import rows_needed


class ConformalState(msgspec.Struct):
    """What a .gw file keeps of `ConformalSets`. Thresholds are derived from it on loading."""

    alpha: float
    scorer: Scorer
    stabilisers: Stabilisers
    classes: list[Label]
    column_names: list[str] | None
    groups: list[Label] | None
    rows: CalibrationRows
    keep_top: bool = False

    def __post_init__(self) -> None:
        check_rate("alpha", self.alpha)
        if (self.groups is None) != (self.rows.groups is None):
            raise InputError("the groups and the rows' group numbers must come together")


class ConformalSets(Estimator[ConformalState]):
    """Sets of classes that hold the true label with probability at least 1 − `alpha`.

    The guarantee assumes that calibration and test rows are exchangeable, and that the classifier
    was not trained on them. It holds on average over rows; within each class with `per_class`;
    and within each group given as `by`. With true importance `weights` it holds under covariate
    shift. Estimated weights and the three `weight_` options make it approximate.

    Args:
        alpha: The allowed miss rate.
        method: "lac" gives the smallest sets. "aps" and "raps" give harder rows larger ones.
        classes: The label that each column stands for. By default 0, 1, 2..., or a data frame's
            column names if the labels use them.
        per_class: Give each class a threshold of its own.
        keep_top: Always include the likeliest class, so that no set is empty. Coverage only rises.
        randomized: Break the steps of APS and RAPS by a hash of `random_state` and the row's id.
        raps_penalty: What RAPS adds to the score for each rank past `raps_free_ranks`.
        weight_clip: Cap weights at this multiple of the mean calibration weight.
        weight_mix: The share of the unweighted threshold in the weighted one.
        weight_offset: Lower `alpha` by 1/(effective size + 1).

    After `fit`, both this and `OnlineSets` have `alpha_`, `classes_`, `groups_` (or None), and
    `columns_`, which matches probability columns and labels to the classes.

    >>> from gatewise import metrics
    >>> rng = np.random.default_rng(0)
    >>> proba = rng.dirichlet([0.3] * 4, size=20_000)
    >>> y = rng.multinomial(1, proba).argmax(axis=1)
    >>> sets = ConformalSets(alpha=0.1).fit(proba[:10_000], y[:10_000])
    >>> round(metrics.coverage(sets.predict(proba[10_000:]), y[10_000:]), 2)
    0.9
    """

    state_type: ClassVar[Any] = ConformalState

    def __init__(
        self,
        alpha: float = 0.1,
        method: str = "lac",
        *,
        classes: Iterable[Any] | None = None,
        per_class: bool = False,
        keep_top: bool = False,
        randomized: bool = False,
        random_state: RandomState = 0,
        raps_penalty: float = 0.01,
        raps_free_ranks: int = 2,
        weight_clip: float | None = None,
        weight_mix: float = 0.0,
        weight_offset: bool = False,
    ) -> None:
        self.alpha = alpha
        self.method = method
        self.classes = classes
        self.per_class = per_class
        self.keep_top = keep_top
        self.randomized = randomized
        self.random_state = random_state
        self.raps_penalty = raps_penalty
        self.raps_free_ranks = raps_free_ranks
        self.weight_clip = weight_clip
        self.weight_mix = weight_mix
        self.weight_offset = weight_offset

    def fit(
        self,
        proba: ArrayLike,
        y: ArrayLike,
        *,
        by: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        classes: Iterable[Any] | None = None,
    ) -> Self:
        """Calibrate on held-out probabilities, (rows, classes), and their true labels.

        `by` gives each row's group, `weights` its density ratio, new over old, on any scale.
        `classes` takes the place of the constructor's.
        """
        alpha = check_rate("alpha", self.alpha)
        scorer = Scorer.of(self)
        stabilisers = Stabilisers(self.weight_clip, self.weight_mix, bool(self.weight_offset))
        if weights is None and stabilisers != Stabilisers():
            raise InputError("weight_clip, weight_mix and weight_offset need weights; got none.")
        columns = ClassColumns.infer(proba, y, self.classes if classes is None else classes)
        matrix = columns.matrix(proba)
        if not len(matrix):
            raise InputError("proba must have at least one row to calibrate on; got none.")
        labels = columns.positions(y, len(matrix))
        groups, numbers = number_groups(by, len(matrix))
        rows = CalibrationRows(
            scorer.of_labels(matrix, labels),
            numbers,
            labels if self.per_class else None,
            None if weights is None else check_weights("weights", weights, len(matrix)),
        )
        labelling = columns.classes, columns.names, groups
        state = ConformalState(alpha, scorer, stabilisers, *labelling, rows, bool(self.keep_top))
        self._set_state(state, columns)
        self._warn_of_small_cells()
        return self

    def predict(
        self,
        proba: ArrayLike,
        *,
        by: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Bools:
        """Return the sets as booleans, (rows, classes), in the order of `classes_`.

        Give `by` and `weights` if `fit` had them, and `ids` if the sets are randomised. A row with
        a missing probability, or of a group that calibration did not see, gets the full set.
        """
        state = self.to_state()
        matrix = self.columns_.matrix(proba)
        check_as_fitted("by", by, state.groups is not None)
        check_as_fitted("weights", weights, state.rows.weights is not None)
        if ids is None and state.scorer.seed is not None:
            raise InputError("ids must name each row when randomized=True; got none.")
        groups = noise = None
        if by is not None:
            groups = self._group_numbers.positions(as_labels("by", by, len(matrix)))
        ratios = None if weights is None else check_weights("weights", weights, len(matrix))
        if ids is not None and state.scorer.seed is not None:
            noise = state.scorer.noise(as_labels("ids", ids, len(matrix)).tolist())
        sets = np.empty(matrix.shape, np.bool_)
        plain = state.scorer.method == "lac" and weights is None and not self.threshold_.ndim
        if plain and not state.keep_top and fill_plain_lac(matrix, float(self.threshold_), sets):
            return sets

        def fill(rows: slice, block: Floats, missing: Bools) -> None:
            thresholds = self._calibration.thresholds_for(
                None if groups is None else groups[rows], None if ratios is None else ratios[rows]
            )
            state.scorer.fill_sets(
                block, thresholds, None if noise is None else noise[rows], sets[rows]
            )
            sets[rows][missing] = True
            if state.keep_top:
                sets[rows][np.arange(len(block)), block.argmax(axis=1)] = True

        check_rows(matrix, fill)
        return sets

    def describe(self) -> str:
        """Say in a few lines what was calibrated and what is guaranteed."""
        state = self.to_state()
        scope = [] if state.rows.labels is None else ["class"]
        scope += [] if state.groups is None else [f"of {len(state.groups)} groups"]
        what = f"{state.scorer} prediction sets for {len(state.classes)} classes"
        return self._calibration.describe(what, scope)

    def to_state(self) -> ConformalState:
        return self._fitted()

    @classmethod
    def from_state(cls, state: ConformalState) -> Self:
        sets = cls(
            state.alpha,
            classes=state.classes,
            per_class=state.rows.labels is not None,
            keep_top=state.keep_top,
            weight_clip=state.stabilisers.clip,
            weight_mix=state.stabilisers.mix,
            weight_offset=state.stabilisers.offset,
            **state.scorer.arguments(),
        )
        sets._set_state(state, ClassColumns(state.classes, state.column_names))
        return sets

    def _set_state(self, state: ConformalState, columns: ClassColumns) -> None:
        shape = (len(state.groups or [None]), 1 if state.rows.labels is None else len(columns))
        self._calibration = Calibration(state.rows, shape, state.alpha, state.stabilisers)
        self._learned, self.columns_, self.alpha_ = state, columns, state.alpha
        self._group_numbers = LabelIndex(state.groups or [])
        self.classes_ = class_array(state.classes)
        self.groups_ = state.groups
        self.effective_size_ = float(self._calibration.sizes.sum())
        # Before weights: one number, or an array by group, by class, or by both in that order.
        unused = (state.groups is None, state.rows.labels is None)
        self.threshold_: Any = self._calibration.thresholds[
            tuple(0 if single else slice(None) for single in unused)
        ]

    def _warn_of_small_cells(self) -> None:
        state, sizes = self._fitted(), self._calibration.sizes
        needed = rows_needed(state.alpha)
        small = np.argwhere(sizes < needed - 1e-9)
        if not len(small):
            return
        group, column = small[0]
        where = "" if state.rows.labels is None else f" of class {state.classes[column]!r}"
        where += "" if state.groups is None else f" in group {state.groups[group]!r}"
        effect = "every set is full" if state.rows.labels is None else "every set holds that class"
        effect += "" if state.groups is None else " in that group"
        if state.rows.weights is not None:
            where, effect = f"{where} after weighting", "sets will often be full"
        others = f" The same goes for {len(small) - 1} more." if len(small) > 1 else ""
        warnings.warn(
            f"alpha={state.alpha:g} needs {needed} calibration rows{where}, and there are "
            f"{sizes[group, column]:.0f}, so {effect}.{others}",
            stacklevel=3,
        )
