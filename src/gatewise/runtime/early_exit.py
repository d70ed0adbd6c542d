"""The surrogate that is a tree reference itself, stopped early."""

from dataclasses import dataclass

import numpy as np

from gatewise.core.labels import LabelIndex
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.predictors import COMPILED_FIELDS, Compiled, Predictor, PredictorState
from gatewise.runtime.programs.choice import batch_costs
from gatewise.runtime.programs.early_exit import ExitProgram, ExitRule
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats, Ints

_LEAD = 1.001  # enough to survive rounding to float32


@dataclass(eq=False, repr=False, kw_only=True)
class EarlyExit(Compiled):
    """A classifier that runs the reference's own trees only until a row's class is settled."""

    program: Trees
    rule: ExitRule

    def __post_init__(self) -> None:
        if not isinstance(self.program, Trees) or self.classes_ is None:
            raise ValueError("Only a classifier of trees can exit early.")
        self.kernel = ExitProgram(self.program, self.rule, self.cut)

    @classmethod
    def of(cls, reference: Predictor | None, rule: ExitRule, description: str) -> "EarlyExit":
        if not isinstance(reference, Compiled):
            raise ValueError("An early exit needs its compiled reference.")
        own = {name: getattr(reference, name) for name in COMPILED_FIELDS} | {
            "description": description
        }
        return cls(**reference.common(role="surrogate", estimator=None, rule=rule, **own))

    @staticmethod
    def unit_costs(trees: Trees) -> tuple[float, float]:
        """Return what a row costs at each stop that it passes, and in each tree."""
        reading, in_trees = batch_costs(trees)
        return 0.5 * reading + 1.5 * trees.n_outputs + 8, in_trees / len(trees.roots)

    @property
    def cost(self) -> float:
        trees, rule = self.program, self.rule
        at_stop, a_tree = self.unit_costs(trees)
        at_stops = batch_costs(trees)[0] + 15 + at_stop * rule.passing.sum()
        return float(at_stops + a_tree * rule.mean_trees(len(trees.roots)))

    def assess(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return each row's confidence, NaN where it is not `scorable`, and its outputs."""
        return self.kernel.run(self.features(rows), self.schema.gaps)

    def run(self, rows: Rows) -> tuple[Array, Floats]:
        raw = self.assess(rows)[1]
        return self.answers_from(raw), raw

    def probabilities(self, rows: Rows) -> Floats:
        return self.answers_and_probabilities(rows)[1]

    def answers_and_probabilities(self, rows: Rows) -> tuple[Array, Floats]:
        answers = self.answers(rows)
        return answers, self.probabilities_for(rows, answers)

    def probabilities_for(self, rows: Rows, answers: Array) -> Floats:
        """Return the probabilities of all trees, since those of the first few are far worse.

        Where the `answers` differ from theirs, each answer's class becomes just the likeliest.
        """
        assert self.classes_ is not None
        raw = self.program.raw(self.features(rows))
        proba, at = self.probabilities_from(raw), np.flatnonzero(answers != self.answers_from(raw))
        proba[at] = with_likeliest(proba[at], LabelIndex(self.classes_).positions(answers[at]))
        return proba

    def to_state(self, probes: Rows) -> PredictorState:
        return self._state(exit=self.rule)


def with_likeliest(proba: Floats, columns: Ints) -> Floats:
    """Return the nearest probabilities in which each row's class at `columns` is the likeliest.

    It shares evenly with the classes above it, which costs the least log loss, and gets a slight
    lead.
    """
    is_chosen = columns[:, None] == np.arange(proba.shape[1])
    in_order = np.take_along_axis(proba, np.argsort(-(proba + 2 * is_chosen), axis=1), axis=1)
    means = in_order.cumsum(axis=1) / np.arange(1, proba.shape[1] + 1)
    level = means.max(axis=1, keepdims=True)
    levelled = np.where(is_chosen, _LEAD * level, np.minimum(proba, level))
    return np.asarray(levelled / levelled.sum(axis=1, keepdims=True))
