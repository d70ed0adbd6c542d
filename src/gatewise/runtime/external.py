"""A model of the user's that is called as it is: an estimator, a network or a function."""

import warnings
from typing import Any

import numpy as np

from gatewise.core.classes import sum_tolerance
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.labels import LabelIndex, join_targets
from gatewise.runtime.features.frames import positions_by_name
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.networks import as_numpy, is_network, run_network
from gatewise.runtime.predictors import Predictor, PredictorState, Role
from gatewise.runtime.programs.links import apply_link
from gatewise.stats.arrays import Array, Floats, Ints


class External(Predictor):
    """A file cannot hold it. As a classifier it may return labels, probabilities or logits."""

    obstacle = ""  # what kept it from being compiled, if that was tried

    @property
    def can_be_probed(self) -> bool:
        """A bare function may be paid for, and opaque rows cannot be made up."""
        known = hasattr(self.estimator, "predict") or is_network(self.estimator)
        return known and not self.schema.is_opaque

    def answers(self, rows: Rows) -> Array:
        return self._answers_from(self._call(rows, "predict"))

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        result = self._call(rows, "predict")
        answers = self._answers_from(result)
        if self.classes_ is None:
            return answers, answers.reshape(len(rows), self.n_targets)
        if self._has_predict_proba and len(rows):
            result = self._call(rows, "predict_proba")
        elif result.ndim == 1 or self.n_targets > 1:
            result = LabelIndex(self.classes_).positions(answers)[:, None] == range(
                len(self.classes_)
            )
        outputs = np.array(result, np.float64, order="C")
        if self.schema.is_opaque and not self._reads_as_logits:
            outputs = np.log(np.maximum(outputs, 1e-300))  # the gate reads them as logits
        return answers, outputs

    def probabilities(self, rows: Rows) -> Floats:
        if self._has_predict_proba and len(rows):
            return self._call(rows, "predict_proba").astype(np.float64)
        return super().probabilities(rows)

    def probabilities_from(self, outputs: Floats) -> Floats:
        are_logits = self.classes_ is not None and (self._reads_as_logits or self.schema.is_opaque)
        return apply_link("softmax", outputs) if are_logits and outputs.size else outputs

    def output(self, rows: Rows) -> Array:
        """Return what its `predict_proba` gives, or else its `predict`, as it comes."""
        return self._invoke(rows, "predict_proba" if self._has_predict_proba else "predict")

    def probe(self, probes: Rows) -> tuple[Floats, Ints | None]:
        """Return its outputs on the probe rows, and the classes that it then answers."""
        answers, outputs = self.run(probes)
        return outputs, None if self.classes_ is None else LabelIndex(self.classes_).positions(
            answers
        )

    def to_state(self, probes: Rows) -> PredictorState:
        probed = classes = None
        try:
            if self.can_be_probed:
                probed, classes = self.probe(probes)
        except Exception as error:  # it may need a type that the schema cannot rebuild
            message = f"The {self.role} refuses the probe rows, so loading cannot check it"
            warnings.warn(f"{message}: {error!r}", stacklevel=2)
        return self._state(probed=probed, probed_classes=classes)

    def inputs(self) -> list[int]:
        """Return the positions of the schema's columns that the estimator was trained on."""
        if self.takes_matrix:
            return list(range(len(self.schema.columns)))
        return input_positions(self.estimator, self.schema)

    @property
    def _has_predict_proba(self) -> bool:
        return hasattr(self.estimator, "predict_proba") and self.n_targets == 1

    @property
    def _reads_as_logits(self) -> bool:
        return bool(self.gives_logits) and not self._has_predict_proba

    def _invoke(self, rows: Rows, method: str) -> Array:
        model = self.estimator
        X = self._matrix(rows) if self.takes_matrix else rows.as_given(self.inputs())
        if method == "predict" and hasattr(model, "inplace_predict"):
            method = "inplace_predict"  # XGBoost's Booster.predict takes no tables
        if is_network(model) and not hasattr(model, method):
            return run_network(model, X)
        return as_numpy(getattr(model, method, model)(X))

    def _call(self, rows: Rows, method: str) -> Array:
        if not len(rows):
            shape = (0, self.n_targets) if self.n_targets > 1 else (0,)
            return np.empty(shape, np.float64 if self.classes_ is None else self.classes_.dtype)
        result = self._invoke(rows, method)
        if result.shape[1:] == (1,) and method != "predict_proba":
            result = result[:, 0]
        has_scores = self.classes_ is not None and self.n_targets == 1 and result.ndim == 2
        wanted = (len(rows), self.n_targets) if self.n_targets > 1 else (len(rows),)
        if result.shape[: 1 if has_scores else None] != wanted:
            raise InputError(
                f"The {self.role} must return one answer a row, in the shape {wanted}; it returned "
                f"shape {result.shape}."
            )
        if self.classes_ is None or self.n_targets > 1 or method == "predict_proba":
            return result
        return self._as_scores(result)

    def _as_scores(self, result: Array) -> Array:
        """Tell labels from scores, and logits from probabilities, by the first rows that it sees.

        One score a row is that of the second of two classes.
        """
        assert self.classes_ is not None
        if self.gives_logits is None and result.dtype.kind == "f":
            if result.ndim == 2:
                sums_to_1 = np.abs(result.sum(axis=1) - 1) <= sum_tolerance(result.shape[1])
                self.gives_logits = bool(result.min() < 0 or not sums_to_1.all())
            elif len(self.classes_) < 3 and ((result % 1 > 0).any() or _is_booster(self.estimator)):
                self.gives_logits = bool(result.min() < 0 or result.max() > 1)
        if result.ndim == 2 or self.gives_logits is None:
            return result
        return np.column_stack([0 * result if self.gives_logits else 1 - result, result])

    def _answers_from(self, result: Array) -> Array:
        if self.classes_ is None:
            return result.astype(np.float64)
        if self.n_targets > 1:
            return join_targets(result)
        if result.ndim == 1:
            return result
        numbered = np.arange(result.shape[1])
        if len(self.classes_) < len(numbered) and set(self.classes_.tolist()) <= set(numbered):
            self.classes_ = numbered  # the labels, if there are any, show only some of the columns
        if len(numbered) != len(self.classes_):
            raise InputError(
                f"The {self.role} returned {len(numbered)} probabilities a row for "
                f"{len(self.classes_)} classes."
            )
        return np.asarray(self.classes_[result.argmax(axis=1)])


def check_callable(role: Role, model: object) -> None:
    """Refuse what cannot be called in any of the known ways."""
    if not (callable(model) or hasattr(model, "predict") or is_network(model)):
        raise InputTypeError(
            f"{role} must be an estimator, a torch module, an ONNX session or a callable; got "
            f"{model!r}."
        )


def _is_booster(model: object) -> bool:
    return type(model).__name__ == "Booster"


def input_positions(estimator: Any, schema: Schema) -> list[int]:
    """Find a model's columns in the schema: by name if both have names, and else take them all."""
    theirs, position = feature_names(estimator), positions_by_name(schema.names)
    if schema.container == "numpy" or not theirs:
        return list(range(len(schema.columns)))
    if missing := [name for name in theirs if name not in position]:
        raise InputError(f"X lacks the column {missing[0]!r}, which the model reads.")
    return [position[name] for name in theirs]


def feature_names(estimator: Any) -> list[str]:
    """Return the column names that a model remembers, if it was trained on a frame."""
    names = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names_", None))
    if _is_booster(estimator):
        is_lightgbm = hasattr(estimator, "feature_name")
        names = estimator.feature_name() if is_lightgbm else estimator.feature_names
    found = [] if names is None else [str(name) for name in names]
    prefix = "" if hasattr(estimator, "feature_names_") else "Column_"  # CatBoost's, LightGBM's
    return [] if found == [f"{prefix}{j}" for j in range(len(found))] else found
