"""Fitting the library's own small models with scikit-learn, and compiling them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import ThreadpoolController

from gatewise.runtime.linear import Linear
from gatewise.runtime.links import Link
from gatewise.stats.arrays import Array, Floats

_POOLS = ThreadpoolController()


def fit_quietly(estimator: Any, features: Any, target: Array, **more: Any) -> Any:
    """Fit on one thread unless the table is large: on small ones threads only wait for each other,
    and very long so on a busy machine."""
    limit = 1 if np.prod(features.shape) < 4_000_000 else None
    with _POOLS.limit(limits=limit), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(features, target, **more)


def observed(matrix: Floats) -> Floats:
    """Zero the columns that hold no value at all, which boosting cannot bin."""
    empty = np.isnan(matrix).all(axis=0)
    return np.where(empty, 0.0, matrix) if empty.any() else matrix


def constant(value: float, n_features: int, link: Link = "identity") -> Linear:
    """Return a program that ignores its input."""
    zeros = np.zeros(n_features)
    return Linear(zeros.astype(np.int64), zeros, zeros[:, None], np.array([float(value)]), link)


def fit_linear(matrix: Floats, n_levels: Sequence[int], target: Array, classify: bool) -> Linear:
    """Fit a ridge or logistic regression on standardised numbers and one-hot categories.

    `n_levels` gives each category column's number of levels, and 0 for a number.
    """
    levels = np.array(n_levels, np.int64)
    known = observed(matrix)
    fill, spread = np.nanmean(known, axis=0), np.nanstd(known, axis=0)
    spread[spread <= 1e-12 * np.abs(fill)] = 1.0
    design: Any = np.nan_to_num((matrix - fill) / spread)
    widths = np.maximum(levels, 1)
    firsts = np.cumsum(widths) - widths
    if levels.any():
        terms = firsts + np.where(levels > 0, np.nan_to_num(matrix), 0).astype(np.int32)
        values = np.where(levels > 0, ~np.isnan(matrix), design)
        starts = np.arange(len(matrix) + 1) * len(levels)
        design = sparse.csr_matrix(
            (values.ravel(), terms.ravel(), starts), shape=(len(matrix), widths.sum())
        )
    model = fit_quietly(LogisticRegression(max_iter=200) if classify else Ridge(), design, target)

    weights, numbers = np.atleast_2d(model.coef_).T.copy(), firsts[levels == 0]
    weights[numbers] /= spread[levels == 0, None]
    base = np.atleast_1d(model.intercept_) - fill[levels == 0] @ weights[numbers]
    link: Link = "identity" if not classify else "sigmoid" if len(base) == 1 else "softmax"
    return Linear(levels, fill, weights, base, link)
