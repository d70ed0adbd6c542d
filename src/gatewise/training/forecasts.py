"""Forecasting, from a request and the confidences so far, what each model would risk and cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

from gatewise.runtime.programs.composite import Blend, warp
from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Floats, Ints
from gatewise.training.fitting.gates import normal_scores
from gatewise.training.fitting.linear import Standardised, fit_quietly
from gatewise.training.importing.programs import import_trees

N_FOLDS, N_TREES = 5, 64
PENALTY = 100.0
CUE_SCALE = 0.3  # the cues from text say much the same, so each is held back more than a column


class Fitted(NamedTuple):
    """A program, and its outputs on the training rows as if each had been left out."""

    program: Trees | Linear | Blend
    out_of_fold: Floats


@dataclass(frozen=True)
class Forecaster:
    """Fits on a `matrix` whose last `n_cues` columns are drawn from text.

    `confidences` are the positions of the columns that are known only once a model has answered.
    """

    matrix: Floats
    n_levels: list[int]
    n_cues: int
    confidences: Sequence[int]
    ranks: Ints
    seed: int

    def risks(self, risks: Floats, known: Sequence[int], with_trees: bool) -> Fitted:
        """Forecast (rows, cheap models) from the request and the `known` confidences.

        Trees find steps and interactions. A linear model is steadier on few, noisy outcomes. They
        are mixed in the proportion that forecasts best.
        """
        matrix = self._knowing(known)
        knots, heights = normal_scores(matrix)
        if self.n_cues:
            heights[-self.n_cues :] = knots[-self.n_cues :]
        linear, plain = self._ridge(warp(matrix, np.array(self.n_levels), knots, heights), risks)
        assert isinstance(linear, Linear)
        trees, share, mixed = _nothing(linear), 0.0, plain
        if with_trees and len(matrix) >= 100:
            trees, of_trees = self._forest(matrix, risks)
            apart = of_trees - plain
            share = float(
                np.clip(((risks - plain) * apart).sum() / (apart**2).sum().clip(1e-12), 0.2, 1)
            )
            mixed = plain + share * apart
        own = 2 * (1 - share)  # a blend is the mean of its two parts
        linear = msgspec.structs.replace(
            linear, weights=own * linear.weights, base=own * linear.base
        )
        trees = msgspec.structs.replace(trees, leaves=2 * share * trees.leaves)
        return Fitted(Blend(trees, linear, knots, heights, "identity"), mixed)

    def log_costs(self, costs: Floats) -> Fitted:
        """Forecast the logarithm of (rows, models) from the request alone, with the right means."""
        costs = np.maximum(costs, 1e-3 * costs.mean(axis=0) + 1e-9)
        linear, logs = self._ridge(self._knowing([]), np.log(costs), penalty=1.0)
        assert isinstance(linear, Linear)
        shift = np.log(costs.mean(axis=0) / np.exp(logs).mean(axis=0))
        return Fitted(msgspec.structs.replace(linear, base=linear.base + shift), logs + shift)

    def _knowing(self, known: Sequence[int]) -> Floats:
        matrix = self.matrix.copy()
        matrix[:, [column for column in self.confidences if column not in known]] = 0
        return matrix

    def _ridge(self, matrix: Floats, targets: Floats, penalty: float = PENALTY) -> Fitted:
        standardised, folds = Standardised(matrix, self.n_levels), self.ranks % N_FOLDS
        scale = np.ones(standardised.design.shape[1])
        scale[len(scale) - self.n_cues :] = CUE_SCALE
        design, forecasts = standardised.design @ sparse.diags(scale), np.zeros(targets.shape)
        for held in (folds == fold for fold in np.unique(folds)):
            if not held.all():
                ridge = fit_quietly(Ridge(penalty), design[~held], targets[~held])
                forecasts[held] = ridge.predict(design[held])
        ridge = fit_quietly(Ridge(penalty), design, targets)
        weights = scale[:, None] * ridge.coef_.T
        return Fitted(standardised.program(weights, ridge.intercept_, classify=False), forecasts)

    def _forest(self, matrix: Floats, targets: Floats) -> tuple[Trees, Floats]:
        forest = RandomForestRegressor(
            N_TREES,
            min_samples_leaf=int(np.clip(len(matrix) // 100, 10, 200)),
            max_features=max(matrix.shape[1] // 3, min(matrix.shape[1], 4)),
            oob_score=True,
            random_state=self.seed,
        )
        order = by_mean(targets)
        fit_quietly(forest, matrix.clip(-1e30, 1e30), targets[:, order])
        trees, back = import_trees(forest), np.argsort(order)
        leaves = np.ascontiguousarray(trees.leaves[:, back])
        return msgspec.structs.replace(trees, leaves=leaves), forest.oob_prediction_[:, back]


def by_mean(table: Floats) -> Ints:
    """Return an order for the models' columns that does not depend on how the user listed them."""
    return np.lexsort((table.std(axis=0).round(12), table.mean(axis=0).round(12)))


def _nothing(like: Linear) -> Trees:
    """Return an ensemble without trees."""
    none, shape = np.empty(0, np.int32), (1, like.n_outputs)
    splits = none, np.empty(0), np.empty(0, bool), np.empty((0, 2), np.int32)
    return Trees(like.n_features, *splits, none, none, np.zeros(shape), np.zeros(like.n_outputs))
