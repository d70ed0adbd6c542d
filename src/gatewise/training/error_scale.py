"""How large a regressor's errors are, for a promise about their mean."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Floats
from gatewise.training.fitting.binning import Binned
from gatewise.training.fitting.linear import fit_quietly, observed
from gatewise.training.reference import LabelledRows, get_reference, with_answers

CAP_QUANTILE = 0.995
MOST_ROWS = 40_000


class ErrorScale(NamedTuple):
    """The reference's `mean` error, the `cap` that it rarely exceeds, and `local` log errors."""

    mean: float
    cap: float
    local: Trees | None

    def at(self, matrix: Floats) -> Floats | float:
        """Return the error to expect on each row."""
        return self.mean if self.local is None else np.exp(self.local.raw(matrix)[:, 0])

    def weights(self, matrix: Floats) -> Floats | None:
        """Weigh each row by how much a small departure from the reference adds to its error.

        That is most where the reference is most exact, such as on the cheapest of many prices.
        """
        if self.local is None:
            return None
        exactness = self.mean / self.at(matrix)
        # The root leaves the rows with large errors enough weight to be learnt too.
        return np.asarray(np.sqrt(np.clip(exactness, 0.05, 20)))


def measure_errors(
    choice: Any, labelled: LabelledRows, trained_here: bool, seed: int
) -> ErrorScale:
    """Measure on training rows. A reference that `fit` trained knows those, so a copy of it learns
    from one half, and is measured on the other."""
    rng, task = np.random.default_rng(seed), labelled.task
    sample = labelled.real.at_most(MOST_ROWS, rng)
    if trained_here and sample.n_units >= 10:
        first, sample = sample.unanswered().split(0.5, rng)
        copy = get_reference(choice, first, task, rng, report=lambda stage: None)
        sample = with_answers(sample, copy, task)
    assert sample.y is not None
    errors = np.maximum(task.losses(sample.y, np.asarray(sample.answers)), 0)
    # A reference that is nearly always exact gives no scale, and the labels' own must do.
    cap = float(np.quantile(errors, CAP_QUANTILE) or errors.max() or np.ptp(sample.y) or 1.0)
    matrix, local = observed(sample.rows.matrix), None
    if errors.any() and len(matrix) >= 500 and matrix.size:
        booster = HistGradientBoostingRegressor(
            loss="poisson",
            max_iter=40,
            max_leaf_nodes=16,
            min_samples_leaf=50,
            early_stopping=False,
        )
        capped = np.minimum(errors, cap)
        binned = Binned(matrix, capped, seed)
        local = binned.compile(fit_quietly(booster, binned.bins, capped))
    return ErrorScale(float(errors.mean() or cap), cap, local)
