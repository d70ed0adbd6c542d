"""A compiled model on its own."""

from typing import Any

import numpy as np

from gatewise.core.errors import FileFormatError
from gatewise.runtime.policy import Policy
from gatewise.runtime.predictors import Compiled
from gatewise.stats.arrays import Array, Floats


class CompiledModel:
    """What `gatewise.compile` returns: your model's exact answers, from gatewise's kernels.

    X is a NumPy array, or a pandas, polars or Arrow table. Frames are matched by column name if the
    model knows its names, and by position otherwise.
    """

    def __init__(self, policy: Policy) -> None:
        model = policy.reference
        if not isinstance(model, Compiled) or model.program.n_features != model.n_features:
            raise FileFormatError("The compiled model does not fit its columns.")
        self._policy, self._model, self._schema = policy, model, policy.schema

    def __repr__(self) -> str:
        return f"<compiled {self._model.description}>"

    @property
    def classes_(self) -> Array | None:
        """A classifier's classes. A bare booster has none, since it answers in probabilities."""
        return self._model.classes_

    @property
    def n_features_in_(self) -> int:
        return len(self._schema.columns)

    @property
    def feature_names_in_(self) -> Array:
        if self._schema.container == "numpy":
            raise AttributeError("This model does not know the names of its columns.")
        return np.array(self._schema.names, dtype=object)

    @property
    def categories_(self) -> dict[str, tuple[Any, ...]]:
        """Each column's categories. An array of numbers gives one as its position among them."""
        return {c.name: c.levels for c in self._schema.columns if c.kind == "category"}

    def predict(self, X: Any) -> Array:
        """Return what the model's own `predict` does."""
        return self._schema.map(X, self._model.answers)

    @property
    def predict_proba(self) -> Any:
        """`predict_proba(X)` returns (rows, classes). A model without classes lacks this method."""
        if self.classes_ is None and self._model.program.link not in ("sigmoid", "softmax"):
            raise AttributeError("This model gives no probabilities. Call predict.")
        return self._predict_proba

    def describe(self) -> str:
        """Return the model and its features in a few lines."""
        return self._policy.describe()

    def to_policy(self) -> Policy:
        """Return the policy in which this model answers every row, which is what a file holds."""
        return self._policy

    def _predict_proba(self, X: Any) -> Floats:
        return self._schema.map(X, self._model.probabilities)
