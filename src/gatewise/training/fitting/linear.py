"""Fitting the library's own small models with scikit-learn, and compiling them."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import ThreadpoolController

from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.links import Link
from gatewise.stats.arrays import Array, Floats

_pools = cache(ThreadpoolController)  # the search for them is slow, and only fitting needs it


def fit_quietly(estimator: Any, features: Any, target: Array, **options: Any) -> Any:
    """Fit on one thread unless the table is large: on small ones threads only wait for each other,
    and very long so on a busy machine."""
    limit = 1 if features.size < 4_000_000 else None
    with _pools().limit(limits=limit), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(features, target, **options)


def observed(matrix: Floats) -> Floats:
    """Zero the columns that hold no value at all, which boosting cannot bin."""
    empty = np.isnan(matrix).all(axis=0)
    return np.where(empty, 0.0, matrix) if empty.any() else matrix


def constant(value: float, n_features: int, link: Link = "identity") -> Linear:
    """Return a program that ignores its input."""
    fill, weights = np.zeros(n_features), np.zeros((n_features, 1))
    return Linear(fill.astype(np.int64), fill, weights, np.array([float(value)]), link)


class Standardised:
    """A design for linear models: numbers at mean 0 and spread 1, and categories one-hot.

    `n_levels` gives each category column's number of levels, and 0 for a number.
    """

    def __init__(self, matrix: Floats, n_levels: Sequence[int]) -> None:
        self.n_levels, known = np.array(n_levels, np.int64), observed(matrix)
        self.fill, self.spread = np.nanmean(known, axis=0), np.nanstd(known, axis=0)
        self.spread[self.spread <= 1e-12 * np.abs(self.fill)] = 1.0
        self.design: Any = np.nan_to_num((matrix - self.fill) / self.spread)
        widths, is_category = np.maximum(self.n_levels, 1), self.n_levels > 0
        self._firsts = np.cumsum(widths) - widths
        if is_category.any():
            terms = self._firsts + np.where(is_category, np.nan_to_num(matrix), 0).astype(np.int32)
            values = np.where(is_category, ~np.isnan(matrix), self.design)
            starts = np.arange(len(matrix) + 1) * len(widths)
            shape = len(matrix), widths.sum()
            self.design = sparse.csr_matrix((values.ravel(), terms.ravel(), starts), shape=shape)

    def program(self, weights: Floats, intercept: Any, classify: bool) -> Linear:
        """Restate (terms, outputs) `weights` on the design as a model on the matrix."""
        is_number = self.n_levels == 0
        weights, numbers = np.array(weights, order="C"), self._firsts[is_number]
        weights[numbers] /= self.spread[is_number, None]
        base = np.atleast_1d(intercept) - self.fill[is_number] @ weights[numbers]
        link: Link = "identity" if not classify else "sigmoid" if len(base) == 1 else "softmax"
        return Linear(self.n_levels, self.fill, weights, base, link)


def fit_linear(matrix: Floats, n_levels: Sequence[int], target: Array, classify: bool) -> Linear:
    """Fit a ridge or logistic regression, held back more where the features are many."""
    standardised, penalty = Standardised(matrix, n_levels), max(1.0, len(n_levels) / 40)
    model = LogisticRegression(C=1 / penalty, max_iter=200) if classify else Ridge(penalty)
    fit_quietly(model, standardised.design, target)
    return standardised.program(np.atleast_2d(model.coef_).T, model.intercept_, classify)
