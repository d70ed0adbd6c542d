"""Calibration scores in cells, one for each group and class that has a threshold of its own."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_number, check_weights
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels, plain_labels
from gatewise.stats.arrays import Floats, Ints, Label
from gatewise.stats.quantile import WeightedQuantile, conformal_quantile, effective_size

MAX_CELLS = 2**22


class Stabilisers(msgspec.Struct, frozen=True):
    """Ways to stabilise a weighted quantile. With any of them, coverage is approximate."""

    clip: float | None = None
    mix: float = 0.0
    offset: bool = False

    def __post_init__(self) -> None:
        if self.clip is not None and check_number("weight_clip", self.clip) < 1:
            raise InputError(f"weight_clip must be at least 1, the mean weight; got {self.clip}.")
        check_number("weight_mix", self.mix, most=1)


class CalibrationRows(msgspec.Struct):
    """Each calibration row's score, and its group, label and weight where those are used."""

    scores: Floats
    groups: Ints | None
    labels: Ints | None
    weights: Floats | None

    def __post_init__(self) -> None:
        if self.scores.ndim != 1 or not np.isfinite(self.scores).all():
            raise InputError("calibration scores must be a list of finite numbers")
        for column in (self.groups, self.labels, self.weights):
            if column is not None and column.shape != self.scores.shape:
                raise InputError("calibration rows must have columns of one length")
        if self.weights is not None:
            check_weights("weights", self.weights, len(self.scores))


class Calibration:
    """The thresholds of a table of cells, (groups or 1, classes or 1).

    `thresholds` ignores weights. `sizes` counts each cell's rows, or their effective number.
    """

    def __init__(
        self, rows: CalibrationRows, shape: tuple[int, int], alpha: float, stabilisers: Stabilisers
    ) -> None:
        self.rows, self.alpha, self.stabilisers = rows, alpha, stabilisers
        members = _members(rows, shape)
        self.thresholds = np.full(shape, np.inf)
        self.sizes = np.zeros(shape)
        self._weighted: dict[tuple[int, int], WeightedQuantile] = {}
        self._cap = np.inf
        if rows.weights is not None and stabilisers.clip is not None and len(rows.weights):
            self._cap = stabilisers.clip * float(rows.weights.mean())
        for cell, chosen in members.items():
            scores = rows.scores[chosen]
            self.thresholds[cell] = conformal_quantile(scores, alpha)
            self.sizes[cell] = len(scores)
            if rows.weights is not None:
                weights = np.minimum(rows.weights[chosen], self._cap)
                self._weighted[cell] = WeightedQuantile(scores, weights)
                self.sizes[cell] = effective_size(weights)

    def thresholds_for(self, groups: Ints | None, weights: Floats | None) -> Floats:
        """Return test rows' thresholds, (rows or 1, classes or 1). Group −1 is an unseen one."""
        if weights is None:
            if groups is None:
                return self.thresholds
            return np.where(groups[:, None] < 0, np.inf, self.thresholds[groups])
        weights = np.minimum(weights, self._cap)
        found = np.full((len(weights), self.thresholds.shape[1]), np.inf)
        for group, rows in ({0: slice(None)} if groups is None else _split(groups)).items():
            for column in range(found.shape[1]):
                if (group, column) in self._weighted:
                    found[rows, column] = self._stabilised((group, column), weights[rows])
        return found

    def describe(self, what: str, scope: list[str]) -> str:
        """Say `what` was calibrated, and that coverage holds within each of `scope`."""
        where = "within each " + " and each ".join(scope) if scope else "on average over rows"
        lines = [
            f"{what}, calibrated on {len(self.rows.scores):,} rows.",
            f"Coverage is at least {100 * (1 - self.alpha):g}% {where}, "
            "for rows like those of calibration.",
        ]
        if self.rows.weights is not None:
            lines.append(
                f"Weighted for a shift, with an effective size of {self.sizes.sum():,.0f}. "
                "Estimated or stabilised weights make the coverage approximate."
            )
        return "\n".join(lines)

    def _stabilised(self, cell: tuple[int, int], weights: Floats) -> Floats:
        offset = 1 / (self.sizes[cell] + 1) if self.stabilisers.offset else 0.0
        weighted = self._weighted[cell](self.alpha - offset, weights)
        plain = float(self.thresholds[cell])
        mix = self.stabilisers.mix
        if mix in (0, 1):
            return np.full_like(weighted, plain) if mix else weighted
        # Equal thresholds must stay equal, or rounding would drop a tied score from the set.
        return np.where(weighted == plain, plain, (1 - mix) * weighted + mix * plain)


def number_groups(by: ArrayLike | None, n_rows: int) -> tuple[list[Label] | None, Ints | None]:
    """Return the groups in the order in which they first occur, and each row's group number."""
    if by is None:
        return None, None
    names = as_labels("by", by, n_rows)
    groups = plain_labels("by", dict.fromkeys(names.tolist()))
    return groups, LabelIndex(groups).positions(names)


def check_as_fitted(name: str, given: object, fitted_with: bool) -> None:
    """Refuse an argument that `fit` did not have, or the lack of one that it had."""
    if (given is not None) != fitted_with:
        raise InputError(f"{name} must be given to both fit and predict, or to neither.")


def _members(rows: CalibrationRows, shape: tuple[int, int]) -> dict[tuple[int, int], Ints | slice]:
    if rows.groups is None and rows.labels is None:
        return {(0, 0): slice(None)}
    if shape[0] * shape[1] > MAX_CELLS:
        raise InputError(f"by must give at most {MAX_CELLS // shape[1]} groups; got {shape[0]}.")
    first = np.zeros(len(rows.scores), np.int64)
    indices = [first if column is None else column for column in (rows.groups, rows.labels)]
    cells = np.ravel_multi_index(indices, shape)
    return {divmod(cell, shape[1]): chosen for cell, chosen in _split(cells).items()}


def _split(keys: Ints) -> dict[int, Ints]:
    """Return the rows that have each key."""
    order = np.argsort(keys)
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))
