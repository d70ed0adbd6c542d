"""Choosing the surrogate that keeps the promise at the least cost.

No calibration row comes in here. Costs come from a model of the kernels and not from a clock, so a
fit is reproducible.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gatewise.core import guards
from gatewise.core.certification import issue
from gatewise.core.labels import LabelIndex
from gatewise.core.logged import PAIR
from gatewise.core.paths import ScoredRows
from gatewise.core.promises import make_options
from gatewise.core.task import Task
from gatewise.runtime.early_exit import EarlyExit, with_likeliest
from gatewise.runtime.predictors import Compiled
from gatewise.runtime.stages import Model, Stage
from gatewise.stats.arrays import Array, Floats
from gatewise.training import early_exit, gates
from gatewise.training.calibration import Request
from gatewise.training.error_scale import ErrorScale
from gatewise.training.probabilities import Probabilities
from gatewise.training.reference import LabelledRows
from gatewise.training.samples import Sample

N_DRAWS = 5
MOST_ROWS = 40_000
# The fewest nanoseconds that a distilled surrogate and its gate take: to read each column of a row,
# and for the rest.
COLUMN_COST = 6
LEAST_COST = 80


class Selection:
    """Finds the stage that keeps the promise at the least cost.

    It judges each by calibrating it several times, on as many rows as will really calibrate. They
    are drawn from the training side, and labelled as if the reference knew its own errors.
    """

    def __init__(
        self,
        labelled: LabelledRows,
        task: Task,
        request: Request,
        n_calibration: int,
        errors: ErrorScale | None,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(labelled.reference, Compiled)
        self.reference = reference = labelled.reference
        parts = labelled.for_gate, labelled.for_surrogate, labelled.real
        self.sample = next(filter(len, parts)).at_most(MOST_ROWS, rng)
        self._truth = (
            None if task.agreement else _simulated_labels(self.sample, reference, errors, rng)
        )
        self._task = task if reference.classes_ is None else task.with_classes(_classes(labelled))
        self._options, self._delta = make_options(request.levels, self._task), request.delta
        self._guards_proba = request.guard_proba and "proba" in self.sample.extras
        self._groups = None
        if request.by is not None:
            self._groups = self.sample.rows.column(reference.schema.group_column(request.by))
        # With too few rows all candidates would fail alike, and the advice be about a poor one.
        needed = max(p.rows_needed(request.delta) for each in self._options.values() for p in each)
        n_rows = min(max(n_calibration, 3 * needed), MOST_ROWS)
        self._draws = rng.integers(len(self.sample), size=(N_DRAWS, n_rows))
        self.best: Stage | None = None
        self.least_cost = math.inf

    def cheapest(
        self,
        stops_early: bool,
        distilled: Callable[[], Iterable[Compiled]] | None,
        with_gate: Callable[[Compiled, bool], Stage],
    ) -> Stage:
        """Try the reference's own first trees if it `stops_early`, and any `distilled` sizes.

        `with_gate` takes a surrogate, and whether that has learnt the training rows.
        """
        reference, matrix = self.reference, self.sample.rows.matrix
        if stops_early and self._task.classifies:
            gate = gates.confidence_gate(reference.schema)
            exits = early_exit.exits(reference, matrix)
            self._offer(exits, lambda surrogate: Stage(Model(PAIR[0], surrogate), gate))
        # Where even a small surrogate and gate would lose, training them is a waste of time.
        can_win = min(self.least_cost, reference.cost) > COLUMN_COST * matrix.shape[1] + LEAST_COST
        if distilled is not None and (can_win or not stops_early):
            self._offer(distilled(), lambda surrogate: with_gate(surrogate, True))
        if stops_early and not self._task.classifies:
            first_trees = early_exit.first_trees(reference, matrix)
            self._offer(first_trees, lambda surrogate: with_gate(surrogate, False))
        assert self.best is not None
        return self.best

    def _offer(self, surrogates: Iterable[Compiled], stage_of: Callable[[Compiled], Stage]) -> None:
        """Try one kind of surrogate at one size after another, until that no longer helps."""
        least = math.inf
        for surrogate in surrogates:
            if surrogate.cost > 1.2 * self.least_cost:
                return
            stage = stage_of(surrogate)
            cost = self._expected_cost(stage)
            if cost < self.least_cost:
                self.best, self.least_cost = stage, cost
            if cost > 1.2 * least:
                return
            least = min(least, cost)

    def _expected_cost(self, stage: Stage) -> float:
        rows, shares = self.sample.rows, []
        scores, answers = stage.run(rows)
        assert stage.model.predictor is not None
        assert stage.cost is not None
        answers = stage.model.predictor.answers(rows) if answers is None else answers
        outcomes = self._task.measure(self._truth, answers, np.asarray(self.sample.answers))
        rules = []
        # A distilled model is let off: on simulated labels it can only lose, and on real ones its
        # smoother probabilities often win.
        if self._guards_proba and isinstance(stage.model.predictor, EarlyExit):
            outcomes = replace(outcomes, log_loss=self._log_losses_of_exit(answers))
            rules.append(guards.on_probabilities(labelled=self._truth is not None))
        scored = ScoredRows(scores, replace(outcomes, groups=self._groups))
        for draw in self._draws:
            certificate = issue(self._task, self._options, self._delta, scored[draw], rules)
            shares += [each.routed_share for each in certificate.alternatives or [certificate]]
        return stage.cost + (1 - float(np.mean(shares))) * self.reference.cost

    def _log_losses_of_exit(self, answers: Array) -> Floats:
        theirs, classes = self.sample.extras["proba"], np.asarray(self.reference.classes_)
        ours, at = theirs.copy(), np.flatnonzero(answers != self.sample.answers)
        ours[at] = with_likeliest(theirs[at], LabelIndex(classes).positions(answers[at]))
        return Probabilities(ours, classes, theirs, classes, self._truth).log_losses()


def _classes(labelled: LabelledRows) -> Array:
    """Return the classes that the reference or the labels show."""
    known = (labelled.reference.classes_, labelled.real.y)
    return np.unique(np.concatenate([part for part in known if part is not None]))


def _simulated_labels(
    sample: Sample, reference: Compiled, errors: ErrorScale | None, rng: np.random.Generator
) -> Array:
    """Real labels would flatter a reference that has learnt them, and synthetic rows have none."""
    answers = np.asarray(sample.answers)
    if reference.classes_ is not None and "proba" in sample.extras:
        below = sample.extras["proba"].cumsum(axis=1)[:, :-1] < rng.random((len(sample), 1))
        return np.asarray(reference.classes_[below.sum(axis=1)])
    if errors is not None:
        return np.asarray(
            answers + (rng.laplace(size=answers.shape).T * errors.at(sample.rows.matrix)).T
        )
    return answers
