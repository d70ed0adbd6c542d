"""Conformal quantiles of calibration scores, with and without weights."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gatewise.stats.arrays import Floats

# (n + 1)(1 − α) can round to just above a whole number, which would cost a rank.
ROUND_DOWN = 1 - 1e-12
MAX_WEIGHT = 1e100


def rows_needed(alpha: float) -> int:
    """Return the fewest calibration rows that give a finite threshold.

    >>> rows_needed(0.1)
    9
    """
    return math.ceil(ROUND_DOWN / alpha) - 1


def whole_share(share: float, n_rows: int) -> int:
    """Return the most rows that make up no more than `share` of `n_rows`."""
    return math.floor(share * n_rows / ROUND_DOWN)


def conformal_quantile(scores: Floats, alpha: float) -> float:
    """Return the ⌈(n + 1)(1 − α)⌉-th smallest of n scores, or inf if there are too few.

    A further exchangeable score is at most this with probability at least 1 − α.
    """
    rank = math.ceil((len(scores) + 1) * (1 - alpha) * ROUND_DOWN)
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def effective_size(weights: Floats) -> float:
    """Return (Σw)² / Σw²: how many equally weighted rows carry as much information."""
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


class WeightedQuantile:
    """Thresholds from weighted scores, for test rows whose own weight sits at +∞."""

    def __init__(self, scores: Floats, weights: Floats) -> None:
        order = np.argsort(scores)
        # In units of the largest, equal weights add up without rounding.
        self._unit = float(weights.max()) if weights.any() else 1.0
        self._scores: Floats = np.append(scores[order], np.inf)
        self._mass = np.cumsum(weights[order] / self._unit)

    def __call__(self, alpha: float, test_weights: Floats) -> Floats:
        """Return, for each test weight, the least score with 1 − α of all the mass up to it."""
        if alpha <= 0 or not len(self._mass) or not self._mass[-1]:
            return np.full(len(test_weights), np.inf)
        needed = (self._mass[-1] + test_weights / self._unit) * (1 - alpha) * ROUND_DOWN
        return np.asarray(self._scores[np.searchsorted(self._mass, needed)])


def check_weights(name: str, weights: ArrayLike, n_rows: int, most: float = MAX_WEIGHT) -> Floats:
    """Return one weight a row, each from 0 to `most`. A single number stands for every row."""
    array = np.asarray(weights, dtype=np.float64)
    if array.shape not in ((), (n_rows,)):
        raise ValueError(f"{name} must have one value a row, {n_rows}; got shape {array.shape}.")
    valid = (array >= 0) & (array <= most)
    if not valid.all():
        row = int(valid.argmin())
        where = f" at row {row}" if array.ndim else ""
        raise ValueError(f"{name} must be from 0 to {most:g}; got {array.item(row)}{where}.")
    return array.copy() if array.ndim else np.broadcast_to(array, n_rows)


def check_number(name: str, value: object, most: float = MAX_WEIGHT) -> float:
    """Return `value` as a float from 0 to `most`, both included."""
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value <= most:
        raise ValueError(f"{name} must be a number from 0 to {most:g}; got {value!r}.")
    return float(value)
