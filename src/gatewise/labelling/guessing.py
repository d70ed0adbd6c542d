"""The best guess at each unasked item's class, and the chance that it is wrong.

Guesses come from a cheap model, from the local model, or from both. Risks are fitted to how each
did on the items that were asked next, so the local model is never judged on its training rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from gatewise.labelling.learners import Learner
from gatewise.labelling.promises import FilePromise
from gatewise.stats.arrays import Bools, Floats, Ints

NO_CLASS = -1
MOST_CLASSES = 300
RECENT_SHARE = 0.85  # of the asked items: those by which the local model is judged
LEAST_GAIN = 4.0  # in log-likelihood, for the local model to have a say beside a cheap one
SLOPE_PRIOR, INTERCEPT_PRIOR = 6.0, 0.2  # their precisions


class Guesses(NamedTuple):
    """A class for each item, or `NO_CLASS`, and its risk. `learned` marks the local model's."""

    classes: Ints
    risk: Floats
    learned: Bools


class Guesser:
    """Keeps both models' opinions. An asked item keeps those from just before it was asked.

    `cheap` are the cheap model's classes and `confidence` is higher where it is surer.
    """

    def __init__(
        self, promise: FilePromise, cheap: Ints, confidence: Floats, learner: Learner | None
    ) -> None:
        self._promise, self._cheap, self._learner = promise, cheap, learner
        self._quantile = np.zeros(len(cheap))
        parts = promise.parts(cheap)
        for members in (parts == part for part in np.unique(parts)):
            self._quantile[members] = _quantiles(confidence[members])
        self._local = np.full(len(cheap), NO_CLASS)
        self._margin = np.zeros(len(cheap))  # of the local model's class over the runner-up
        self._support = np.zeros(len(cheap))  # of the cheap model's class over the best other
        self._n_learned = 0

    def first_guesses(self) -> Guesses:
        """Return what can be said of all items before any is asked."""
        return Guesses(
            self._cheap.copy(), np.ones(len(self._cheap)), np.zeros_like(self._cheap, bool)
        )

    def can_learn(self) -> bool:
        """Tell whether more labels could still change the local model."""
        return self._learner is not None and self._n_learned < self._learner.most_rows

    def update(self, asked: Ints, truth: Ints, items: Ints) -> Guesses:
        """Learn from the `asked` items, in the order of asking, and guess at the other `items`."""
        if self.can_learn() and len(items):
            self._learn(asked[truth != NO_CLASS], truth[truth != NO_CLASS], items)
        judged = self._local[asked] != NO_CLASS
        judged[: int((1 - RECENT_SHARE) * len(asked))] = False
        recent = asked[judged], truth[judged]
        if (self._cheap == NO_CLASS).all():
            risk = self._risk(self._local, [self._margin], *recent, items)[0]
            return Guesses(self._local[items], risk, np.ones(len(items), bool))
        if judged.any() and self._local_helps(*recent):
            return self._from_both(*recent, items)
        risk = self._risk(self._cheap, self._cheap_terms, asked, truth, items)[0]
        return Guesses(self._cheap[items], risk, np.zeros(len(items), bool))

    @property
    def _cheap_terms(self) -> list[Floats]:
        return [4 * self._quantile, 0.5 * np.log(self._quantile)]

    def _local_helps(self, asked: Ints, truth: Ints) -> bool:
        """Tell whether it is clearly right more often, or shows where the cheap model errs."""
        wins = (self._local[asked] == truth).astype(int) - (self._cheap[asked] == truth)
        if wins.sum() > 2 * np.sqrt(np.abs(wins).sum()):
            return True
        alone, helped = (
            self._risk(self._cheap, terms, asked, truth, asked)[1]
            for terms in (self._cheap_terms, [*self._cheap_terms, self._support])
        )
        return helped - alone >= LEAST_GAIN

    def _from_both(self, asked: Ints, truth: Ints, items: Ints) -> Guesses:
        """Judge each model's guess in the light of the other's, and take the safer one."""
        agree = self._local == self._cheap
        backing = np.where(agree, 1.0, -1.0) * (self._cheap != NO_CLASS)
        local_terms = [self._margin, 0.5 * backing, backing * self._quantile]
        local = self._risk(self._local, local_terms, asked, truth, items)[0]
        cheap = self._risk(self._cheap, [*self._cheap_terms, self._support], asked, truth, items)[0]
        learned = ~agree[items] & (local < cheap)
        risk = np.where(agree[items], np.sqrt(local * cheap), np.minimum(local, cheap))
        return Guesses(np.where(learned, self._local[items], self._cheap[items]), risk, learned)

    def _learn(self, asked: Ints, truth: Ints, items: Ints) -> None:
        assert self._learner is not None
        self._n_learned = len(asked)
        known, counts = np.unique(truth, return_counts=True)
        known = np.sort(known[np.argsort(-counts, kind="stable")[:MOST_CLASSES]])
        if len(known) < 2:
            self._local[items] = known[0] if len(known) else NO_CLASS
            return
        if len(counts) > max(0.8 * len(truth), 2):  # free-form answers, which hardly repeat
            return
        taken = np.flatnonzero(np.isin(truth, known))[: self._learner.most_rows]
        classes = known.searchsorted(truth[taken])
        for block, scores in self._learner.scores(asked[taken], classes, items):
            self._read_scores(block, scores, known)

    def _read_scores(self, items: Ints, scores: Floats, known: Ints) -> None:
        """Keep what matters of the local model's (items, `known` classes) scores."""
        rows, best = np.arange(len(items)), scores.argmax(axis=1)
        column = known.searchsorted(self._cheap[items]).clip(max=len(known) - 1)
        top, of_cheap = scores[rows, best], scores[rows, column]
        scores[rows, best] = -np.inf
        margin = _as_log_odds(top - scores.max(axis=1))
        support = np.where(column == best, margin, -_as_log_odds(top - of_cheap))
        self._local[items], self._margin[items] = known[best], margin
        self._support[items] = np.where(known[column] == self._cheap[items], support, 0.0)

    def _risk(
        self, classes: Ints, terms: list[Floats], asked: Ints, truth: Ints, items: Ints
    ) -> tuple[Floats, float]:
        """Return the risk of `classes` on the `items`, and the log-likelihood on the `asked`.

        Each part of the promise has a fit of its own.
        """
        design = np.column_stack([*terms, np.ones(len(classes))])
        parts = np.where(classes == NO_CLASS, -1, self._promise.parts(classes))
        risk, likelihood = np.ones(len(items)), 0.0
        for part in range(parts.max() + 1):
            seen, members = parts[asked] == part, parts[items] == part
            weights, fit = _fit_logistic(design[asked[seen]], (classes[asked] == truth)[seen])
            risk[members], likelihood = expit(-design[items[members]] @ weights), likelihood + fit
        return risk, likelihood


def _quantiles(confidence: Floats) -> Floats:
    """Put any scale between 0 and 1. Ties share their middle, and NaN is the least sure."""
    values = np.where(np.isnan(confidence), -np.inf, confidence)
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[position] / len(values))


def _as_log_odds(margin: Floats) -> Floats:
    """Errors thin out more slowly than exponentially as a margin grows."""
    return np.asarray(5 * np.log1p(margin / 4))


def _fit_logistic(design: Floats, right: Bools) -> tuple[Floats, float]:
    """Return the weights and their log-likelihood. The last column is the intercept's.

    Slopes stay positive and are drawn towards 1, so that a few rows cannot upset the ranking.
    """
    n_slopes, sign = design.shape[1] - 1, np.where(right, 1.0, -1.0)
    prior = np.append(np.ones(n_slopes), 0)
    strength = np.append(np.full(n_slopes, SLOPE_PRIOR), INTERCEPT_PRIOR)

    def loss(weights: Floats) -> tuple[float, Floats]:
        log_odds, pull = sign * (design @ weights), strength * (weights - prior)
        value = pull @ (weights - prior) / 2 - log_expit(log_odds).sum()
        return value, pull - design.T @ (sign * expit(-log_odds))

    bounds = [(1e-3, np.inf)] * n_slopes + [(-np.inf, np.inf)]
    weights = minimize(loss, prior, jac=True, bounds=bounds).x
    return weights, float(log_expit(sign * (design @ weights)).sum())
