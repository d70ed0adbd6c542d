"""A reference, surrogate or gate behind one interface, whether compiled or the user's own."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import msgspec
import numpy as np

from gatewise.runtime.links import apply_link
from gatewise.runtime.programs import Program
from gatewise.runtime.schema import Rows, Schema
from gatewise.runtime.text import TextFeatures
from gatewise.stats.arrays import Array, Floats, Label

Role = Literal["reference", "surrogate", "gate"]


class ModelState(msgspec.Struct, frozen=True, eq=False):
    """A stored model: its program, or else what it gave on the probe rows, if it was probed."""

    description: str
    classes: tuple[Label, ...] | None
    takes_matrix: bool
    program: Program | None = None
    text: TextFeatures | None = None
    takes_missing: bool = True
    probed: Floats | None = None


class Model(ABC):
    """`predict` and `predict_proba` take the same tables as the routed model does.

    `estimator` is the library's object or the callable behind it, if there is one. With
    `takes_matrix` that was trained on the encoded matrix rather than on the user's table.
    """

    def __init__(
        self,
        role: Role,
        schema: Schema,
        description: str,
        classes: Array | None = None,
        estimator: Any = None,
        takes_matrix: bool = False,
    ) -> None:
        self.role, self.schema, self.description = role, schema, description
        self.classes_, self.estimator, self.takes_matrix = classes, estimator, takes_matrix

    def __repr__(self) -> str:
        return f"<{self.role}: {self.description}>"

    def predict(self, X: Any) -> Array:
        """Return a value or a class for each row."""
        return np.concatenate([self.answers(rows) for rows in self.schema.chunks(X)])

    def predict_proba(self, X: Any) -> Floats:
        """Return (rows, classes), in the order of `classes_`."""
        if self.classes_ is None:
            raise ValueError(f"The {self.role} is a regressor, and has no probabilities.")
        return np.concatenate([self.probabilities(rows) for rows in self.schema.chunks(X)])

    def answers(self, rows: Rows) -> Array:
        return self.run(rows)[0]

    def probabilities(self, rows: Rows) -> Floats:
        return self.run(rows)[1]

    @abstractmethod
    def run(self, rows: Rows) -> tuple[Array, Floats]:
        """Return the answers, and the (rows, outputs) behind them that a gate may read."""

    @abstractmethod
    def to_state(self, probes: Rows) -> ModelState: ...

    def _state(self, **fields: Any) -> ModelState:
        classes = None if self.classes_ is None else tuple(self.classes_.tolist())
        return ModelState(self.description, classes, self.takes_matrix, **fields)


class Compiled(Model):
    """A model that the runtime executes and stores."""

    def __init__(
        self,
        program: Program,
        *model: Any,
        text: TextFeatures | None = None,
        takes_missing: bool = True,
        **more: Any,
    ) -> None:
        super().__init__(*model, **more)
        self.program, self.text, self.takes_missing = program, text, takes_missing
        self.n_features = len(self.schema.columns) + (0 if text is None else text.n_added)
        n_outputs = 2 if program.link == "sigmoid" else program.n_outputs
        if n_outputs != (1 if self.classes_ is None else len(self.classes_)):
            raise ValueError(f"The {self.role} has {n_outputs} outputs, which do not fit its task.")

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        if not self.takes_missing and (gaps := np.isnan(rows.matrix).any(axis=0)).any():
            raise ValueError(
                f"The {self.role} cannot take missing values, and column "
                f"{self.schema.names[gaps.argmax()]!r} has one."
            )
        raw = self.program.raw(self.features(rows))
        return self.answers_from(raw), raw

    def features(self, rows: Rows) -> Floats:
        """Return the (rows, `n_features`) that the program reads."""
        return rows.matrix if self.text is None else self.text.extend(rows)

    def answers_from(self, raw: Floats) -> Array:
        """Turn the program's raw output into values or classes."""
        if self.classes_ is None:
            return apply_link(self.program.link, raw)[:, 0]
        best = raw[:, 0] > 0 if self.program.link == "sigmoid" else raw.argmax(axis=1)
        return self.classes_.take(best)

    def probabilities(self, rows: Rows) -> Floats:
        return apply_link(self.program.link, self.run(rows)[1])

    def to_state(self, probes: Rows) -> ModelState:
        return self._state(program=self.program, text=self.text, takes_missing=self.takes_missing)


class Foreign(Model):
    """An estimator or callable that is called as it is, and that a file cannot hold."""

    @property
    def is_callable(self) -> bool:
        return not hasattr(self.estimator, "predict")

    def answers(self, rows: Rows) -> Array:
        return self._labels(self._call(rows, "predict"))

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        result = self._call(rows, "predict")
        answers = self._labels(result)
        if self.classes_ is None:
            return answers, answers[:, None]
        if hasattr(self.estimator, "predict_proba"):
            result = self._call(rows, "predict_proba")
        if result.ndim == 1:
            result = answers[:, None] == self.classes_
        return answers, np.ascontiguousarray(result, np.float64)

    def probabilities(self, rows: Rows) -> Floats:
        if hasattr(self.estimator, "predict_proba") and len(rows):
            return self._call(rows, "predict_proba").astype(np.float64)
        return self.run(rows)[1]

    def to_state(self, probes: Rows) -> ModelState:
        return self._state(probed=None if self.is_callable else self.probabilities(probes))

    def inputs(self) -> list[int]:
        """Return the positions of the schema's columns that the estimator was trained on."""
        names = [str(name) for name in getattr(self.estimator, "feature_names_in_", ())]
        if names and set(names) <= set(self.schema.names):
            return [self.schema.names.index(name) for name in names]
        return list(range(len(self.schema.names)))

    def _call(self, rows: Rows, method: str) -> Array:
        if not len(rows):
            return np.empty(0, np.float64 if self.classes_ is None else self.classes_.dtype)
        table = rows.matrix if self.takes_matrix else rows.as_given(self.inputs())
        if method == "predict" and hasattr(self.estimator, "inplace_predict"):
            method = "inplace_predict"  # XGBoost's Booster.predict takes no tables
        result = np.asarray(getattr(self.estimator, method, self.estimator)(table))
        if result.ndim == 2 and result.shape[1] == 1 and method != "predict_proba":
            result = result[:, 0]
        if result.shape[:1] != (len(rows),) or result.ndim > 1 + (self.classes_ is not None):
            raise ValueError(
                f"The {self.role} must return one answer a row; for {len(rows):,} rows it "
                f"returned shape {result.shape}."
            )
        return result

    def _labels(self, result: Array) -> Array:
        if self.classes_ is None:
            return result.astype(np.float64)
        if result.ndim == 2 and result.shape[1] != len(self.classes_):
            raise ValueError(
                f"The {self.role} returned {result.shape[1]} probabilities a row for "
                f"{len(self.classes_)} classes."
            )
        return result if result.ndim == 1 else self.classes_[result.argmax(axis=1)]


class Absent(Model):
    """A model that is not at hand: known by its logged answers alone, or left out of a file."""

    def __init__(self, *model: Any, probed: Floats | None = None, **more: Any) -> None:
        super().__init__(*model, **more)
        self.probed = probed

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        alternative = ", or call route(X) and answer the other rows yourself"
        raise ValueError(
            f"The {self.role} ({self.description}) is not at hand. Pass it to "
            f"gatewise.load(path, {self.role}=...){alternative * (self.role == 'reference')}."
        )

    def to_state(self, probes: Rows) -> ModelState:
        return self._state(probed=self.probed)


def agree(first: Floats, second: Floats) -> bool:
    """Compare two models' outputs, allowing for sums in float32."""
    if first.shape != second.shape:
        return False
    scale = np.abs(second[np.isfinite(second)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=1e-5 * scale, equal_nan=True)
