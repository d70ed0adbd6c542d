"""The columns as a histogram booster is given them: few of them, and in bins."""

from typing import Any

import msgspec
import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats
from gatewise.training.fitting.linear import fit_quietly
from gatewise.training.importing.programs import import_trees

N_BINS = 255
MOST_COLUMNS = 100


class Binned:
    """`bins` holds the number of each value's bin, or NaN, in the `columns` that matter most.

    A booster's time grows with the columns, and scikit-learn is slow to bin weighted rows itself.
    `target` is (rows,) or (rows, outputs). The last `n_kept` columns are kept in any case.
    """

    def __init__(self, matrix: Floats, target: Array, seed: int, n_kept: int = 0) -> None:
        self._n_features = matrix.shape[1]
        self.columns = _important_columns(matrix, target, seed, n_kept)
        self.bins, self._edges = np.empty((len(matrix), len(self.columns)), order="F"), []
        for bins, values in zip(self.bins.T, matrix.T[self.columns], strict=True):
            self._edges.append(edges := _edges(values[~np.isnan(values)]))
            bins[:] = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))

    def compile(self, model: Any) -> Trees:
        """Return trees that read the matrix as this model, trained on `bins`, reads those."""
        trees = import_trees(model)
        threshold = trees.threshold.copy()
        for feature, edges in enumerate(self._edges):
            own = trees.feature == feature
            threshold[own] = np.append(edges, np.inf)[
                threshold[own].clip(0, len(edges)).astype(int)
            ]
        columns = self.columns[trees.feature].astype(np.int32)
        return msgspec.structs.replace(
            trees, feature=columns, threshold=threshold, n_features=self._n_features
        )


def _edges(values: Floats) -> Floats:
    """An edge lies midway between two values, so that rounding a value leaves it on its side."""
    distinct, counts = np.unique(values, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > N_BINS:
        shares = np.arange(1, N_BINS) * len(values) / N_BINS
        below = np.unique(np.searchsorted(counts.cumsum(), shares).clip(max=len(distinct) - 2))
    return np.asarray(distinct[below] / 2 + distinct[below + 1] / 2)


def _important_columns(matrix: Floats, target: Array, seed: int, n_kept: int) -> Array:
    if matrix.shape[1] <= 2 * MOST_COLUMNS:
        return np.arange(matrix.shape[1])
    rows = np.random.default_rng(seed).permutation(len(matrix))[:4000]
    forest = ExtraTreesRegressor(16, max_features=0.2, min_samples_leaf=10, random_state=seed)
    fit_quietly(forest, matrix[rows].clip(-1e30, 1e30), target[rows])
    importances = forest.feature_importances_
    importances[len(importances) - n_kept :] = np.inf
    return np.sort(np.argsort(-importances, kind="stable")[:MOST_COLUMNS])
