"""A reference, surrogate or gate behind one interface, whether compiled or the user's own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Literal

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.core.labels import class_array, split_targets
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.features.text import TextFeatures
from gatewise.runtime.programs.composite import Program
from gatewise.runtime.programs.early_exit import ExitRule
from gatewise.runtime.programs.links import apply_link
from gatewise.stats.arrays import Array, Floats, Ints, Label

Role = Literal["reference", "surrogate", "gate"]

LEAST_PROBABILITY = 1e-5


class PredictorState(msgspec.Struct, frozen=True, eq=False):
    """A stored model: its program; its `exit` from the reference's program; or else what it gave on
    the probe rows, if it was probed."""

    description: str
    classes: tuple[Label, ...] | None
    takes_matrix: bool
    fill: Floats | None = None
    program: Program | None = None
    text: TextFeatures | None = None
    takes_missing: bool = True
    probed: Floats | None = None
    probed_classes: Ints | None = None
    n_targets: int = 1
    gives_logits: bool | None = None
    cut: float = 0.0
    temperature: float | None = None
    bounds: Floats | None = None
    exit: ExitRule | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor(ABC):
    """A model that runs in this process. `predict` takes the same tables as the policy does.

    `estimator` is the library's object or the callable behind it, if there is one. With
    `takes_matrix` that was trained on the encoded matrix rather than on the user's table, and
    `fill` then stands in for missing values if it cannot take them. `gives_logits` says whether a
    function's or network's scores are logits rather than probabilities, once that has been seen.
    """

    role: Role
    schema: Schema
    description: str
    classes_: Array | None = None
    estimator: Any = None
    takes_matrix: bool = False
    fill: Floats | None = None
    n_targets: int = 1
    gives_logits: bool | None = None

    @property
    def is_at_hand(self) -> bool:
        """Whether it can be run."""
        return True

    def __repr__(self) -> str:
        return f"<{self.role}: {self.description}>"

    def predict(self, X: Any) -> Array:
        """Return a value or a class for each row."""
        answers = self.schema.map(X, self.answers)
        return answers if self.classes_ is None else split_targets(answers, self.n_targets)

    def predict_proba(self, X: Any) -> Floats:
        """Return (rows, classes), in the order of `classes_`."""
        if self.classes_ is None:
            raise InputError(f"The {self.role} is a regressor, and has no probabilities.")
        return self.schema.map(X, self.probabilities)

    def answers(self, rows: Rows) -> Array:
        return self.run(rows)[0]

    def probabilities(self, rows: Rows) -> Floats:
        return self.probabilities_from(self.run(rows)[1])

    def answers_and_probabilities(self, rows: Rows) -> tuple[Array, Floats]:
        answers, outputs = self.run(rows)
        return answers, self.probabilities_from(outputs)

    def probabilities_from(self, outputs: Floats) -> Floats:
        """Turn the outputs of `run` into class probabilities. A regressor's are its answers."""
        return outputs

    @abstractmethod
    def run(self, rows: Rows) -> tuple[Array, Floats]:
        """Return the answers, and the (rows, outputs) behind them that a gate may read."""

    @abstractmethod
    def to_state(self, probes: Rows) -> PredictorState: ...

    def common(self, **changes: Any) -> dict[str, Any]:
        """Return the fields that every kind of model has, to make one of another kind."""
        return {field.name: getattr(self, field.name) for field in fields(Predictor)} | changes

    def _matrix(self, rows: Rows) -> Floats:
        matrix = rows.matrix
        return matrix if self.fill is None else np.where(np.isnan(matrix), self.fill, matrix)

    def _state(self, **own: Any) -> PredictorState:
        classes = None if self.classes_ is None else tuple(self.classes_.tolist())
        own |= {"n_targets": self.n_targets, "gives_logits": self.gives_logits}
        return PredictorState(self.description, classes, self.takes_matrix, self.fill, **own)


@dataclass(eq=False, repr=False, kw_only=True)
class Compiled(Predictor):
    """A model that the runtime executes and stores.

    Attributes:
        takes_missing: If False, only the columns that the schema marks as having gaps may be NaN.
        cut: The log-odds above which a classifier of two classes answers the second.
        temperature: Divides the logarithms of the probabilities, to bring them to the reference's.
        bounds: (2, targets): the lowest and highest answers that it may give.
    """

    program: Program
    text: TextFeatures | None = None
    takes_missing: bool = True
    cut: float = 0.0
    temperature: float | None = None
    bounds: Floats | None = None

    def __post_init__(self) -> None:
        binary = self.program.link == "sigmoid" and self.classes_ is not None
        n_outputs = 2 if binary else self.program.n_outputs
        wanted = self.n_targets if self.classes_ is None else len(self.classes_)
        if n_outputs != wanted or (self.bounds is not None and self.bounds.shape != (2, wanted)):
            raise ValueError(f"The {self.role} has {n_outputs} outputs, which do not fit its task.")

    @property
    def n_features(self) -> int:
        n_added = 0 if self.text is None else self.text.n_added(self.schema)
        return len(self.schema.columns) + n_added

    @property
    def reads_matrix_as_is(self) -> bool:
        return self.text is None and self.fill is None

    @property
    def cost(self) -> float:
        """Rough nanoseconds for a row of a large batch, without reading any text."""
        return self.program.cost

    def features(self, rows: Rows) -> Floats:
        """Return the (rows, `n_features`) that the program reads."""
        matrix = self._matrix(rows) if self.text is None else self.text.extend(rows)
        if not self.takes_missing and (gaps := np.isnan(matrix)).any():
            for position in np.flatnonzero(gaps.any(axis=0) & ~self.schema.gaps):
                raise InputError(
                    f"The {self.role} cannot take missing values, and column "
                    f"{self.schema.names[position]!r} has one."
                )
        return matrix

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        raw = self.program.raw(self.features(rows))
        return self.answers_from(raw), raw

    def answers_from(self, raw: Floats) -> Array:
        """Turn the program's raw output into values or classes."""
        if self.classes_ is None:
            values = apply_link(self.program.link, raw)  # a bare booster answers in probabilities
            bounds = self.bounds
            # One row is usually inside, and checking is several times as quick as clipping.
            if bounds is not None and not (
                values.size == 1 and bounds.item(0) <= values.item() <= bounds.item(1)
            ):
                values = np.minimum(np.maximum(values, bounds[0]), bounds[1])
            return values if self.n_targets > 1 else values[:, -1]
        best = raw[:, 0] > self.cut if self.program.link == "sigmoid" else raw.argmax(axis=1)
        return self.classes_.take(best)

    def probabilities_from(self, outputs: Floats) -> Floats:
        proba = apply_link(self.program.link, outputs)
        return proba if self.temperature is None else tempered(proba, self.temperature)

    def to_state(self, probes: Rows) -> PredictorState:
        return self._state(**{name: getattr(self, name) for name in COMPILED_FIELDS})


COMPILED_FIELDS = ("program", "text", "takes_missing", "cut", "temperature", "bounds")


@dataclass(eq=False, repr=False, kw_only=True)
class Missing(Predictor):
    """A model that is not at hand: known by its logged answers alone, or left out of a file."""

    probed: Floats | None = None
    probed_classes: Ints | None = None

    @property
    def is_at_hand(self) -> bool:
        return False

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        alternative = ""
        if self.role == "reference":
            alternative = ", or call route(X) and answer the other rows yourself"
        raise InputError(
            f"The {self.role} ({self.description}) is not at hand. Pass it to "
            f"gatewise.load(path, {self.role}=...){alternative}."
        )

    def to_state(self, probes: Rows) -> PredictorState:
        return self._state(probed=self.probed, probed_classes=self.probed_classes)


def restore(state: PredictorState, role: Role, schema: Schema) -> Predictor:
    """Rebuild a stored model."""
    if state.fill is not None and state.fill.shape != (len(schema.columns),):
        raise ValueError(f"The {role}'s values for gaps do not fit the schema.")
    missing = Missing(
        role=role,
        schema=schema,
        description=state.description,
        classes_=None if state.classes is None else class_array(state.classes),
        takes_matrix=state.takes_matrix,
        fill=state.fill,
        n_targets=state.n_targets,
        gives_logits=state.gives_logits,
        probed=state.probed,
        probed_classes=state.probed_classes,
    )
    if state.program is None:
        return missing
    return Compiled(**missing.common(**{name: getattr(state, name) for name in COMPILED_FIELDS}))


def agree(first: Floats, second: Floats) -> bool:
    """Compare two models' outputs value by value, allowing for sums in float32.

    The allowance follows the usual distance between values, which a heavy tail does not widen.
    """
    if first.shape != second.shape:
        return False
    finite = second[np.isfinite(second)]
    distances = np.abs(finite - np.median(finite)) if finite.size else np.zeros(1)
    with np.errstate(over="ignore"):
        is_float32 = any(np.array_equal(x, x.astype(np.float32), True) for x in (first, second))
    absolute = 1e-4 * np.median(distances) + 1e-9 * distances.max()
    return np.allclose(first, second, 1e-5 if is_float32 else 1e-11, absolute, equal_nan=True)


def tempered(
    proba: Floats, temperature: float | Floats, floor: float = LEAST_PROBABILITY
) -> Floats:
    """Sharpen probabilities, or above a temperature of 1 flatten them. None is left at 0."""
    return apply_link("softmax", np.log(proba + floor) / temperature)


def are_graded(proba: Floats) -> bool:
    """Tell real probabilities from labels that are written as zeros and ones."""
    return bool(((proba > 1e-200) & (proba < 1)).any())
