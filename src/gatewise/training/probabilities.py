"""Making a surrogate as sure of itself as its reference, and measuring how near it comes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from gatewise.core.labels import LabelIndex
from gatewise.runtime.predictors import LEAST_PROBABILITY, Compiled, tempered
from gatewise.runtime.tempering import Tempering
from gatewise.stats.arrays import Array, Floats
from gatewise.training.samples import Sample

MOST_ROWS = 10_000
ROWS_A_KNOT = 400
MOST_KNOTS = 8
N_FOLDS = 3
PRIOR_ROWS = 100  # how many labels the reference's probabilities are worth at each knot
SHARPNESS = (0.02, 20.0)
# A tree's zeros want a high floor, and a network that is far too sure a low one.
FLOORS = (1e-3, 1e-6, 1e-30)


@dataclass(frozen=True, eq=False)
class Probabilities:
    """What the surrogate and the reference give on some rows, and the labels if there are any."""

    ours: Floats
    our_classes: Array
    theirs: Floats
    their_classes: Array
    y: Array | None

    def log_losses(self) -> Floats:
        """Return (rows, 2). Without labels, it is the loss to expect if the reference is right."""
        models = (self.ours, self.our_classes), (self.theirs, self.their_classes)
        return np.column_stack([self._log_loss(*model) for model in models])

    def tempered_by(self, tempering: Tempering, scores: Floats) -> "Probabilities":
        return replace(self, ours=tempering(self.ours, scores))

    def tempered_out_of_fold(self, scores: Floats) -> "Probabilities":
        """Temper each row by a fit to other rows, since a fit to its own would flatter it."""
        ours, folds = self.ours.copy(), np.arange(len(scores)) % N_FOLDS
        for fold in range(N_FOLDS):
            held = folds == fold
            if (tempering := self.fit_tempering(np.where(held, np.nan, scores))) is not None:
                ours[held] = tempering(self.ours[held], scores[held])
        return replace(self, ours=ours)

    def fit_tempering(self, scores: Floats) -> Tempering | None:
        """Return the tempering with the least log loss on the rows with a score, if there are any.

        The temperature follows the gate's score, so one fit serves every threshold. The
        reference's probabilities are a prior for the labels: among the safest rows, errors are too
        rare for labels alone to say how sure to be.
        """
        rows = np.flatnonzero(np.isfinite(scores) & np.isfinite(self.ours).all(axis=1))
        if not len(rows):
            return None
        rows = rows[:: len(rows) // MOST_ROWS + 1]
        n_knots = int(np.clip(len(rows) // ROWS_A_KNOT, 2, MOST_KNOTS))
        knots = np.unique(np.quantile(scores[rows], (np.arange(n_knots) + 0.5) / n_knots))
        basis = np.column_stack([np.interp(scores[rows], knots, e) for e in np.eye(len(knots))])
        prior = PRIOR_ROWS / (PRIOR_ROWS + len(rows) / len(knots))
        target = (1 - prior) * self._truth(self.our_classes)[rows]
        target += prior * self._expected(self.our_classes)[rows]
        fits = [_fit_sharpness(np.log(self.ours[rows] + f), target, basis) for f in FLOORS]
        best = int(np.argmin([loss for loss, _ in fits]))
        return Tempering(knots, fits[best][1], FLOORS[best])

    def _log_loss(self, proba: Floats, classes: Array) -> Floats:
        truth = self._truth(classes)
        losses = -np.log(np.nan_to_num(proba).clip(LEAST_PROBABILITY, 1))
        # A class that the model does not know gets the least probability.
        total = 1 if self.y is not None else np.nan_to_num(self.theirs).sum(axis=1)
        unknown = total - truth.sum(axis=1)
        return np.asarray((truth * losses).sum(axis=1) - unknown * np.log(LEAST_PROBABILITY))

    def _truth(self, classes: Array) -> Floats:
        if self.y is None:
            return self._expected(classes)
        columns = LabelIndex(classes).positions(self.y)
        return np.asarray(columns[:, None] == np.arange(len(classes)), np.float64)

    def _expected(self, classes: Array) -> Floats:
        """Return the reference's probabilities of these classes."""
        columns = LabelIndex(self.their_classes).positions(classes)
        return np.where(columns < 0, 0.0, np.nan_to_num(self.theirs[:, columns]))


def match_reference(surrogate: Compiled, classes: Array, sample: Sample) -> Compiled:
    """Set the temperature and the cut from rows with the reference's answers and its "proba"."""
    assert surrogate.classes_ is not None
    sample = sample[np.arange(0, len(sample), len(sample) // MOST_ROWS + 1)]
    theirs, outputs = sample.extras["proba"], surrogate.run(sample.rows)[1]
    ours = surrogate.probabilities_from(outputs)
    shared = theirs[:, LabelIndex(classes).positions(surrogate.classes_)]

    def cross_entropy(log_temperature: float) -> float:
        return float(-(shared * np.log(tempered(ours, np.exp(log_temperature)) + 1e-300)).sum())

    best = minimize_scalar(cross_entropy, bounds=(-2, 3), method="bounded", options={"xatol": 0.01})
    cut = 0.0
    if (
        surrogate.program.link == "sigmoid"
        and (classes[theirs.argmax(1)] != sample.answers).mean() > 0.002
    ):
        cut = _cut(outputs[:, 0], sample.answers == surrogate.classes_[1])
    return replace(surrogate, temperature=float(np.exp(best.x)), cut=cut)


def _fit_sharpness(logs: Floats, target: Floats, basis: Floats) -> tuple[float, Floats]:
    """Return the least cross-entropy of softmax(`logs` × (`basis` @ sharpness)), and where."""
    mass = target.sum(axis=1, keepdims=True)

    def loss_and_slope(sharpness: Floats) -> tuple[float, Floats]:
        log_proba = log_softmax(logs * (basis @ sharpness)[:, None], axis=1)
        slopes = ((mass * np.exp(log_proba) - target) * logs).sum(axis=1)
        return -(target * log_proba).sum(), slopes @ basis

    n_knots = basis.shape[1]
    best = minimize(loss_and_slope, np.ones(n_knots), jac=True, bounds=[SHARPNESS] * n_knots)
    return best.fun, best.x


def _cut(log_odds: Floats, is_second: Array) -> float:
    """The reference has a threshold of its own, so answer the second class as often as it does."""
    return float(np.quantile(log_odds, 1 - is_second.mean()))
