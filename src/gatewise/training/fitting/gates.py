"""Training the built-in gates."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

from gatewise.runtime.programs.composite import Blend, Priced, Program, warp
from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.pair import N_CUES
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats, Ints
from gatewise.training.fitting.binning import Binned
from gatewise.training.fitting.linear import (
    constant,
    fit_linear,
    fit_quietly,
    observed,
)

MANY_ROWS = 20_000
N_KNOTS = 33


@dataclass(frozen=True)
class GateTable:
    """A gate's training rows.

    `target` is True/False for safe, or a number that is higher for safer rows. `ranks` number the
    rows' clusters at random. `saving` is what routing each row would save, if that is known.
    `spare_steps` allows a larger gate, where the targets are many and free of label noise.
    """

    matrix: Floats
    n_levels: list[int]
    target: Array
    ranks: Ints
    seed: int
    saving: Floats | None = None
    alpha: float = 0.1
    spare_steps: int = 0

    def __getitem__(self, rows: Array) -> "GateTable":
        saving = None if self.saving is None else self.saving[rows]
        matrix, target, ranks = self.matrix[rows], self.target[rows], self.ranks[rows]
        return replace(self, matrix=matrix, target=target, ranks=ranks, saving=saving)


def fit_gate(kind: str, table: GateTable) -> Program:
    """Return a program whose output is higher for rows that are better routed."""
    safety = _fit_safety(kind, replace(table, matrix=observed(table.matrix)))
    if table.saving is None:
        return safety
    typical = np.abs(table.saving).mean() or 1.0
    log_saving = np.log(np.maximum(table.saving / typical, 0.02))
    saving = fit_linear(table.matrix, table.n_levels, log_saving, classify=False)
    return Priced(safety, saving, level=0.5 * table.alpha)


def out_of_fold(kind: str, table: GateTable, n_folds: int = 5) -> Floats:
    """Return each row's raw score from a gate that was trained without it."""
    raw, folds = np.zeros(len(table.target)), table.ranks % n_folds
    for held in (folds == fold for fold in np.unique(folds)):
        if not held.all():
            raw[held] = fit_gate(kind, table[~held]).raw(table.matrix[held])[:, 0]
    return raw


def _fit_safety(kind: str, table: GateTable) -> Trees | Linear | Blend:
    target, binary = table.target, table.target.dtype == bool
    if (target == target[0]).all():
        odds = (target.sum() + 1) / (len(target) - target.sum() + 1) if binary else 1.0
        return constant(np.log(odds), table.matrix.shape[1], "sigmoid")
    if kind == "boosted" or (kind == "auto" and (not binary or len(target) >= MANY_ROWS)):
        return _fit_boosted(table)
    if kind == "auto":
        return _fit_blend(table)
    linear = fit_linear(table.matrix, table.n_levels, target, binary)
    return _platt_scaled(linear, table) if kind == "platt" else linear


def _fit_blend(table: GateTable) -> Blend:
    """On few noisy labels, trees and a linear model err differently. The latter reads each number
    as a normal score of its rank, so that a skewed one, like a log-confidence, is of use."""
    knots, heights = normal_scores(table.matrix)
    warped = warp(table.matrix, np.array(table.n_levels), knots, heights)
    linear = fit_linear(warped, table.n_levels, table.target, classify=True)
    return Blend(_fit_boosted(table), linear, knots, heights)


def normal_scores(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the knots and heights that `warp` each column to the normal score of its rank."""
    knots = np.ascontiguousarray(np.nanquantile(matrix, np.linspace(0, 1, N_KNOTS), axis=0).T)
    return knots, np.ascontiguousarray(ndtri((rankdata(knots, axis=1) - 0.5) / N_KNOTS))


def _fit_boosted(table: GateTable) -> Trees:
    n_rows, binary = len(table.target), table.target.dtype == bool
    if n_rows < MANY_ROWS:
        rounds, depth, leaves, rate = 64, 4, int(np.clip(n_rows // 200, 4, 16)), 0.07
    elif table.spare_steps > 300:
        rounds, depth, leaves, rate = table.spare_steps // 8, 8, 128, 0.2
    else:
        rounds, depth, leaves, rate = 32, 6, 48, 0.25
    booster = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
        max_iter=rounds,
        learning_rate=rate,
        max_depth=depth,
        max_leaf_nodes=leaves,
        min_samples_leaf=int(np.clip(n_rows // 25, 2, 40)),
        l2_regularization=5.0,
        early_stopping=False,
        random_state=table.seed,
    )
    binned = Binned(table.matrix, table.target, table.seed, n_kept=N_CUES)
    return binned.compile(fit_quietly(booster, binned.bins, table.target))


def _platt_scaled(linear: Linear, table: GateTable) -> Linear:
    """Rescale a logistic regression by a sigmoid fitted to its cross-validated output."""
    log_odds = out_of_fold("linear", replace(table, saving=None))[:, None]
    sigmoid = fit_quietly(LogisticRegression(C=1e4), log_odds, table.target)
    slope, shift = sigmoid.coef_.item(), sigmoid.intercept_.item()
    return msgspec.structs.replace(
        linear, weights=slope * linear.weights, base=slope * linear.base + shift
    )
