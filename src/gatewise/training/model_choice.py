"""Learning from a log which of several cheap models should answer each request.

All of the rule is fixed here, on training rows. Calibration then chooses only between the model
that it picks and the reference, so the same tests hold under every promise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from gatewise.core.certification import certified_steps
from gatewise.core.costs import spending
from gatewise.core.labels import rows_by_label
from gatewise.core.outcomes import Outcomes
from gatewise.core.paths import Path
from gatewise.core.promises import AnyPromise
from gatewise.runtime.choice import Choice
from gatewise.runtime.programs.composite import Stacked
from gatewise.stats.arrays import Floats, Ints
from gatewise.training.forecasts import Fitted, Forecaster

MOST_ROWS, MOST_GROUPS = 20_000, 12
LEAST_GAIN = 0.05  # the best of many estimates looks better than it is, by about this much
LEAST_USE = 0.005  # a model that saves less than this share is not worth keeping in service
# In units of the typical risk: what the reference's cost is worth, and by the number of models
# that may be asked, what each one's confidence is.
COST_WEIGHTS = np.r_[np.geomspace(0.05, 50, 13), 250, 2000, 50_000]
BONUSES: dict[int, list[tuple[float, ...]]] = {
    0: [()],
    1: [(np.inf,), (1.0,), (0.3,)],
    2: [*product((np.inf, 1.0), (0.3, 0.0))],
}


class Plan(NamedTuple):
    """A rule, the forecasts of risk for each of its rounds, and its estimated mean cost."""

    choice: Choice
    rounds: tuple[Fitted, ...]
    cost: float


def risks_of(promises: Sequence[AnyPromise], outcomes: Outcomes) -> Floats:
    """Return (rows, cheap models): how much of the promises' allowance each answer would use up.

    It is negative for an answer that earns some back, as a safe one does under `alpha`.
    """
    strictest = min(promise.allowance for promise in promises)
    excess = sum(
        np.nan_to_num(p.losses(outcomes) - p.limit) * strictest / p.allowance for p in promises
    )
    return np.asarray(np.asarray(excess)[:, :-1] - np.asarray(excess)[:, -1:])


@dataclass(frozen=True)
class ChoiceSearch:
    """Tries rules on out-of-fold forecasts, as calibration would judge them on its own rows.

    `costs` is (rows, models), with a mean of 1 for the reference. `columns` gives the position of
    each model's confidence, and `options` the promises at each level that will be certified. If
    `outcomes` has groups, each is certified by itself.
    """

    forecaster: Forecaster
    outcomes: Outcomes
    costs: Floats
    columns: dict[int, int]
    options: Sequence[tuple[AnyPromise, ...]]
    delta: float
    n_calibration: int
    with_trees: bool

    def run(self) -> tuple[Stacked, Choice]:
        """Return the forecasts of each round's risks and of the log costs, and the best rule."""
        search, best = self, self._best()
        for factor in (10, 100):  # the advice on a refusal is of use only if the rule is sensible
            if best.cost > 0.9:
                search = replace(self, n_calibration=min(factor * self.n_calibration, MOST_ROWS))
                best = search._best()
        programs = (*(each.program for each in best.rounds), self._log_costs.program)
        return Stacked(programs), search._pruned(best)

    def _best(self) -> Plan:
        """Ask one more model for its confidence as long as that clearly pays."""
        best = self._tuned([], [], self.with_trees)
        plans = [best]
        for n_kept in (2, 1)[: len(self.columns)]:  # the order of asking shows only with trees
            plans = [longer for plan in plans for longer in self._extended(plan, n_kept)]
            cheapest = min(plans, key=lambda plan: plan.cost)
            if cheapest.cost >= (1 - LEAST_GAIN) * best.cost:
                break
            best = cheapest
        return best

    def _extended(self, plan: Plan, n_kept: int) -> list[Plan]:
        """Return the plans that also ask one of the models that look best to a linear forecast."""
        asked = plan.choice.asked.tolist()
        longer = [[*asked, model] for model in self.columns if model not in asked]
        if len(longer) > n_kept:
            longer.sort(key=lambda models: self._tuned(models, plan.rounds, False).cost)
        return [self._tuned(models, plan.rounds, self.with_trees) for models in longer[:n_kept]]

    def _tuned(self, asked: list[int], earlier: Sequence[Fitted], with_trees: bool) -> Plan:
        """Forecast the last round, and find the best weight and bonuses for it."""
        columns = np.array([self.columns[model] for model in asked], np.int64)
        rounds = (*earlier, self.forecaster.risks(self._risks, columns.tolist(), with_trees))
        risks = np.stack([each.out_of_fold for each in rounds], axis=1)
        unit = float(np.abs(rounds[0].out_of_fold).mean()) or 1.0
        fixed = np.arange(self._risks.shape[1]), np.array(asked, np.int64), columns
        bonuses = BONUSES[len(asked)]
        tries = [
            Choice(*fixed, unit * np.array(bonus), unit * float(weight))
            for bonus, weight in product(bonuses, COST_WEIGHTS)
        ]
        costs = np.array([self._cost(choice, risks) for choice in tries]).reshape(len(bonuses), -1)
        # Neighbouring weights differ mostly by noise, so each is judged together with them.
        padded = np.pad(costs, [(0, 0), (1, 1)], mode="edge")
        smooth = (padded[:, :-2] + 2 * costs + padded[:, 2:]).ravel() / 4
        return Plan(tries[smooth.argmin()], rounds, float(smooth.min()))

    def _cost(self, choice: Choice, risks: Floats) -> float:
        scores, candidate, n_asked = self._pick(choice, risks)
        routed = np.zeros((len(self.options), len(scores)), bool)
        delta = self.delta / len(self.options) / len(self._groups)
        for rows, outcomes in self._groups:
            n_rows = max(round(self.n_calibration * len(rows) / len(scores)), 1)
            path = Path(scores[rows], candidate[rows]).resized(n_rows)
            for taken, promises in zip(routed, self.options, strict=True):
                passing = certified_steps(promises, delta, outcomes, path)
                taken[rows] = scores[rows] >= path.thresholds[passing].min(initial=np.inf)
        spent = np.empty(len(routed))
        for level, taken in enumerate(routed):
            answering = np.where(taken, candidate, -1)
            spent[level] = spending(
                answering, choice.asked, n_asked * taken.any(), self.costs
            ).mean()
        # One rule serves all levels of a list, and must not give one up to gain on the others.
        return float(spent.mean() + np.mean(spent > 0.9) * (len(spent) - 1))

    def _pruned(self, plan: Plan) -> Choice:
        """Leave out the models that save next to nothing, from the least picked."""
        choice, risks = plan.choice, np.stack([each.out_of_fold for each in plan.rounds], axis=1)
        counts = np.bincount(self._pick(choice, risks)[1], minlength=len(choice.candidates))
        allowed = (1 + LEAST_USE) * self._cost(choice, risks)
        for model in np.lexsort((-self.costs.mean(axis=0)[:-1], counts))[:-1]:
            if model not in choice.asked:
                others = choice.candidates[choice.candidates != model]
                without = msgspec.structs.replace(choice, candidates=others)
                choice = without if self._cost(without, risks) <= allowed else choice
        return choice

    def _pick(self, choice: Choice, risks: Floats) -> tuple[Floats, Ints, Ints]:
        return choice.pick(
            risks, self._forecast_costs, np.ones((len(risks), len(choice.asked)), bool)
        )

    @cached_property
    def _groups(self) -> list[tuple[Ints, Outcomes]]:
        """The rows and the outcomes of the largest groups."""
        groups, members = self.outcomes.groups, [np.arange(len(self.outcomes))]
        if groups is not None:
            members = sorted(rows_by_label(groups).values(), key=len)[-MOST_GROUPS:]
        return [(rows, self.outcomes[rows]) for rows in members]

    @cached_property
    def _risks(self) -> Floats:
        return risks_of(self.options[0], self.outcomes)

    @cached_property
    def _log_costs(self) -> Fitted:
        return self.forecaster.log_costs(self.costs)

    @cached_property
    def _forecast_costs(self) -> Floats:
        return np.exp(self._log_costs.out_of_fold)
