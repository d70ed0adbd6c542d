"""The score of a value against a prediction, and the interval of values that score low enough.

A prediction is a band from `low` to `high`, and a value scores max(low − y, y − high) / scale. For
a point prediction the band has no width, so that is the absolute error. For two predicted quantiles
it is the score of conformalised quantile regression.
"""

from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import as_numbers
from gatewise.core.errors import InputError
from gatewise.runtime.jit import inlined, kernel
from gatewise.runtime.threads import for_blocks
from gatewise.sets.calibration import check_as_fitted
from gatewise.stats.arrays import Bools, Floats

# Within these limits no score overflows.
LARGEST, LEAST_SCALE = 1e100, 1e-100

# A value whose score ties with the threshold must not round to just outside its interval.
_ROUNDING = 2 * float(np.finfo(np.float64).eps)
_BLOCK_ROWS = 2**16
_UNSCALED = np.ones(1)


class Predictions(NamedTuple):
    """Rows to make intervals for. `bands` is (rows, 1) for points and (rows, 2) for quantiles."""

    bands: Floats
    scale: Floats | None

    @classmethod
    def check(cls, prediction: ArrayLike, scale: ArrayLike | None) -> Self:
        """Check the shapes, and that no scale is zero or less. Missing values pass."""
        bands = as_numbers("prediction", prediction)
        if bands.ndim == 1:
            bands = bands[:, None]
        if bands.shape[1:] not in ((1,), (2,)):
            raise InputError(
                "prediction must have one number a row, or a lower and an upper quantile; got "
                f"shape {bands.shape}."
            )
        if scale is None:
            return cls(bands, None)
        scales = _column("scale", scale, len(bands))
        _refuse("scale", scales, scales < LEAST_SCALE, f"positive, at least {LEAST_SCALE:g}")
        return cls(bands, scales)

    @property
    def scales(self) -> Floats:
        """Each row's scale, or a single 1 for all."""
        return _UNSCALED if self.scale is None else self.scale

    def scores(self, y: ArrayLike) -> Floats:
        """Return the scores of calibration rows, in which nothing may be missing."""
        _check_range("prediction", self.bands)
        _check_range("scale", self.scales)
        return _scores(self.bands, self.scales, check_targets(y, len(self.bands)))

    def intervals(self, thresholds: Floats) -> Floats:
        """Return the values that score at most `thresholds`, (rows or 1,), as (rows, 2)."""
        out = np.empty((len(self.bands), 2))

        def fill(rows: slice) -> None:
            scales, limits = (a if len(a) == 1 else a[rows] for a in (self.scales, thresholds))
            _fill_intervals(self.bands[rows], scales, limits, out[rows])

        for_blocks(fill, len(out), _BLOCK_ROWS)
        return out


class ScoreKind(msgspec.Struct, frozen=True):
    """Which inputs calibration had. Later rows must have the same."""

    quantiles: bool
    normalised: bool

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        return cls(rows.bands.shape[1] == 2, rows.scale is not None)

    @property
    def prediction(self) -> str:
        """What one row's prediction is, in words."""
        return "a lower and an upper quantile" if self.quantiles else "one number"

    def check(self, prediction: ArrayLike, scale: ArrayLike | None) -> Predictions:
        """Return rows that are of this kind."""
        check_as_fitted("scale", scale, self.normalised)
        rows = Predictions.check(prediction, scale)
        if ScoreKind.of(rows) != self:
            got = rows.bands.shape[1]
            raise InputError(f"prediction must have {self.prediction} a row, as in fit; got {got}.")
        return rows

    def __str__(self) -> str:
        if self.quantiles:
            return "normalised quantile scores" if self.normalised else "quantile scores"
        return "normalised errors" if self.normalised else "absolute errors"


def in_range(values: Floats) -> Bools:
    """Mark the values that are neither missing nor too large to score."""
    return np.abs(values) <= LARGEST


def check_targets(y: ArrayLike, n_rows: int, *, allow_missing: bool = False) -> Floats:
    """Return one true value a row. With `allow_missing`, None and NaN come back as NaN."""
    values = _column("y", y, n_rows)
    _check_range("y", np.where(np.isnan(values), 0, values) if allow_missing else values)
    return values


@inlined
def score(low: float, high: float, scale: float, y: float) -> float:
    """Return how far `y` lies outside the band, in units of `scale`; negative inside it."""
    return max(low - y, y - high) / scale


@kernel
def _scores(bands: Floats, scales: Floats, y: Floats) -> Floats:
    scores = np.empty(len(y))
    for row in range(len(y)):
        low, high = bands[row, 0], bands[row, bands.shape[1] - 1]
        scores[row] = score(low, high, scales[min(row, len(scales) - 1)], y[row])
    return scores


@kernel
def _fill_intervals(bands: Floats, scales: Floats, thresholds: Floats, out: Floats) -> None:
    for row in range(len(out)):
        low, high = bands[row, 0], bands[row, bands.shape[1] - 1]
        scale = scales[min(row, len(scales) - 1)]
        margin = scale * thresholds[min(row, len(thresholds) - 1)]
        lower = low - margin - _ROUNDING * (abs(low) + abs(margin))
        upper = high + margin + _ROUNDING * (abs(high) + abs(margin))
        if not ((abs(low) <= LARGEST) & (abs(high) <= LARGEST) & (scale <= LARGEST)):
            lower, upper = -np.inf, np.inf
        elif not lower <= upper:  # no value scores so low
            lower = upper = (low + high) / 2
        out[row, 0], out[row, 1] = lower, upper


def _column(name: str, values: ArrayLike, n_rows: int) -> Floats:
    array = as_numbers(name, values)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"{name} must have one value a row, {n_rows}; got shape {array.shape}.")
    return array.reshape(n_rows)


def _check_range(name: str, values: Floats) -> None:
    _refuse(name, values, ~in_range(values), f"a finite number, within ±{LARGEST:g}")


def _refuse(name: str, values: Floats, wrong: Bools, allowed: str) -> None:
    if wrong.any():
        row = int(wrong.nonzero()[0][0])
        raise InputError(f"{name} must be {allowed}; got {values[row].squeeze()} at row {row}.")
