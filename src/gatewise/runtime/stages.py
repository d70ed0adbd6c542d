"""The models that a policy chooses among, and the stages at which it tries the cheap ones."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatewise.runtime.choice import Choice
from gatewise.runtime.early_exit import EarlyExit
from gatewise.runtime.external import External
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.predictors import Compiled, Predictor
from gatewise.runtime.programs.links import apply_link
from gatewise.runtime.programs.pair import TreePair, scorable, with_cues
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats, Ints

_ROUTING = 10.0  # nanoseconds a row, to compare its score and to merge the answers


@dataclass(frozen=True)
class Model:
    """A model that can answer rows.

    Attributes:
        name: What the user calls it.
        predictor: The model itself, or None if the user runs it.
        price: The mean cost of a call, if known.
        confidence: The column in which its confidence reaches the gate, once it has answered.
    """

    name: str
    predictor: Predictor | None = None
    price: float | None = None
    confidence: str | None = None


@dataclass(frozen=True)
class Stage:
    """A cheap model and its gate. A row that scores under `stop` goes on to the next stage.

    `answer_range` is (2, targets). If the model runs first, an answer outside it is not routed.

    With a `choice`, the stage stands for all of its candidates, and `model` is only the first. The
    gate then forecasts the cheap models' risks in each round, and all models' log costs.
    """

    model: Model
    gate: Predictor
    stop: float = -math.inf
    answer_range: Floats | None = None
    choice: Choice | None = None

    @cached_property
    def reads_output(self) -> bool:
        """Whether the gate reads the output of the model's predictor."""
        gate = self.gate
        return isinstance(gate, Compiled) and gate.program.n_features > gate.n_features

    @property
    def runs_first(self) -> bool:
        """Whether the model has to run, and be paid for, before the gate can score a row."""
        return self.reads_output or self.model.confidence is not None

    @property
    def cost(self) -> float | None:
        """Rough nanoseconds for a row, if both parts are compiled and read no text."""
        model, gate = self.model.predictor, self.gate
        if not (isinstance(model, Compiled) and isinstance(gate, Compiled)):
            return None
        if isinstance(model, EarlyExit):
            return _ROUTING + model.cost
        return None if model.text or gate.text else _ROUTING + model.cost + gate.cost

    def run(self, rows: Rows) -> tuple[Floats, Array | None]:
        """Return the gate's raw scores, and the model's answers if it had to run for them.

        A row that holds what training never showed scores NaN, and its answer means nothing.
        """
        scores, answers = self._run(rows)
        if self.answer_range is not None and answers is not None:
            low, high = self.answer_range
            values = answers.reshape(len(rows), len(low))
            scores[((values < low) | (values > high)).any(axis=1)] = np.nan
        return scores, answers

    def choose(self, rows: Rows) -> tuple[Floats, Ints, Ints]:
        """Return what `Choice.pick` does. Only the confidences that a row comes to are read."""
        choice, gate, gaps = self.choice, self.gate, rows.schema.gaps
        assert choice is not None
        assert isinstance(gate, Compiled)
        confidences = rows.matrix[:, choice.columns]
        known = np.isfinite(confidences) | (np.isnan(confidences) & gaps[choice.columns])
        if not known.all():
            rows = Rows(rows.schema, rows.matrix.copy(), rows.source)
            rows.matrix[:, choice.columns] = np.where(known, confidences, 0)
        risks, costs = choice.split(gate.program.raw(gate.features(rows)))
        scores, candidate, n_asked = choice.pick(risks, costs, known)
        usable = scorable(rows.matrix, gaps)
        return np.where(usable, scores, np.nan), candidate, n_asked * usable

    def _run(self, rows: Rows) -> tuple[Floats, Array | None]:
        if isinstance(model := self.model.predictor, EarlyExit):  # its confidence is its gate
            scores, raw = model.assess(rows)
            return scores, model.answers_from(raw)
        if self._fused is not None:
            pair, surrogate = self._fused
            scores, raw = pair.run(rows.matrix)
            return scores, surrogate.answers_from(raw)
        usable = scorable(rows.matrix, rows.schema.gaps)
        if np.count_nonzero(usable) == len(rows):
            return self._run_scorable(rows)
        positions = np.flatnonzero(usable)
        scores, (known, answers) = np.full(len(rows), np.nan), self._run_scorable(rows[positions])
        scores[positions] = known
        return scores, None if answers is None else spread(answers, positions, len(rows))

    def _run_scorable(self, rows: Rows) -> tuple[Floats, Array | None]:
        if not self.reads_output or self.model.predictor is None:
            return self._score(rows) if len(rows) else np.empty(0), None
        answers, outputs = self.model.predictor.run(rows)
        scores = self._score(rows, outputs) if len(rows) else np.empty(0)
        return np.where(np.isfinite(outputs).all(axis=1), scores, np.nan), answers

    def _score(self, rows: Rows, outputs: Floats | None = None) -> Floats:
        gate = self.gate
        if isinstance(gate, Compiled):
            features = gate.features(rows)
            raw = gate.program.raw(features if outputs is None else with_cues(features, outputs))
            return apply_link(gate.program.link, raw)[:, -1]
        try:
            return gate.probabilities(rows)[:, -1]
        except Exception as error:
            if not isinstance(gate, External):
                raise
            warnings.warn(f"The gate failed, so these rows escalate: {error!r}", stacklevel=2)
            return np.full(len(rows), np.nan)

    @cached_property
    def _fused(self) -> tuple[TreePair, Compiled] | None:
        """Where model and gate are both trees, one kernel runs them."""
        model, gate = self.model.predictor, self.gate
        if self.reads_output and isinstance(model, Compiled) and isinstance(gate, Compiled):
            first, second = model.program, gate.program
            plain = model.reads_matrix_as_is and gate.text is None and second.link == "identity"
            if plain and isinstance(first, Trees) and isinstance(second, Trees):
                return TreePair(first, second, gate.schema.gaps), model
        return None


def without_columns(rows: Rows, names: set[str]) -> Rows:
    """Return the rows with 0 in the columns that a gate must not see, since they come later."""
    if not names:
        return rows
    hidden = [name in names for name in rows.schema.names]
    return Rows(rows.schema, np.where(hidden, 0.0, rows.matrix), rows.source)


def spread(values: Array, positions: Array, n_rows: int) -> Array:
    """Return `n_rows` answers, of which only those at `positions` mean anything."""
    return filled(np.zeros((n_rows, *values.shape[1:]), values.dtype), positions, values)


def filled(answers: Array, positions: Array, values: Array) -> Array:
    """Write `values` at `positions`, widening the type first so that no label is cut short."""
    if len(values):
        answers = answers.astype(np.result_type(answers, values), copy=False)
        answers[positions] = values
    return answers
