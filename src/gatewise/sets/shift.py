"""Importance weights for a covariate shift, estimated by a domain classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gatewise.stats.arrays import Floats
from gatewise.stats.checks import check_count
from gatewise.stats.quantile import effective_size

_SUREST = 1 - 1e-12


class ShiftWeights:
    """Estimate the density ratio of new rows to calibration rows, from features alone.

    A classifier learns to tell the two apart, and its odds are the weights. They are cross-fitted:
    no row is weighted by a model that saw it. Sets weighted with them cover approximately, as far
    as the classifier is right and the labels' dependence on the features has not changed.

    Args:
        classifier: Any scikit-learn classifier with `predict_proba`; it is cloned. The default is
            logistic regression on standardised features, which sees shifts of the mean.

    After `fit`, `calibration_weights_` is for `ConformalSets.fit` and `new_weights_` for its
    `predict`. `effective_size_` says how many unweighted calibration rows would be as good.
    """

    def __init__(self, classifier: Any = None, *, folds: int = 5, random_state: int = 0) -> None:
        self.classifier = classifier
        self.folds = folds
        self.random_state = random_state

    def fit(self, X_cal: ArrayLike, X_new: ArrayLike) -> Self:
        """Learn from the numeric features, (rows, features), of calibration rows and new rows."""
        folds = check_count("folds", self.folds, least=2)
        self._names = list(X_cal.columns) if hasattr(X_cal, "columns") else None
        old, new = self._features("X_cal", X_cal, folds), self._features("X_new", X_new, folds)
        if old.shape[1] != new.shape[1]:
            raise ValueError(f"X_new must have X_cal's {old.shape[1]} columns; got {new.shape[1]}.")
        X, is_new = np.vstack([old, new]), np.repeat([0, 1], [len(old), len(new)])
        template = _default_classifier() if self.classifier is None else self.classifier
        self._prior_odds = len(new) / len(old)
        self._models = []
        weights = np.empty(len(X))
        splitter = StratifiedKFold(folds, shuffle=True, random_state=self.random_state)
        for train, held_out in splitter.split(X, is_new):
            self._models.append(clone(template).fit(X[train], is_new[train]))
            weights[held_out] = self._ratios(self._models[-1], X[held_out])
        self.calibration_weights_, self.new_weights_ = np.split(weights, [len(old)])
        self.effective_size_ = effective_size(self.calibration_weights_)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the weights of further rows, which `fit` did not see."""
        if not hasattr(self, "effective_size_"):
            raise ValueError("This ShiftWeights is not fitted yet. Call fit(X_cal, X_new) first.")
        features = self._features("X", X, least=1)
        weights: Floats = np.mean([self._ratios(model, features) for model in self._models], axis=0)
        return weights

    def _ratios(self, model: Any, X: Floats) -> Floats:
        chance: Floats = np.minimum(model.predict_proba(X)[:, 1].astype(np.float64), _SUREST)
        return chance / (1 - chance) / self._prior_odds

    def _features(self, name: str, X: Any, least: int) -> Floats:
        if self._names is not None and hasattr(X, "columns"):
            if missing := [column for column in self._names if column not in X.columns]:
                raise ValueError(f"{name} must have the columns of X_cal; it lacks {missing}.")
            X = X[self._names]
        array = np.asarray(X, dtype=np.float64)
        if array.ndim != 2 or len(array) < least:
            raise ValueError(
                f"{name} must be (rows, features), with {least} or more rows; got {array.shape}."
            )
        return array


def _default_classifier() -> Any:
    return make_pipeline(
        SimpleImputer(add_indicator=True), StandardScaler(), LogisticRegression(max_iter=1000)
    )
