"""What a team would do without a router: use one model, mix them at random, or go by a column."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_by_model
from gatewise.core.costs import check_costs, spell_cost
from gatewise.core.errors import InputError
from gatewise.core.labels import as_labels, rows_by_label
from gatewise.core.outcomes import of_model
from gatewise.runtime.policy import as_policy
from gatewise.stats.arrays import Array, Floats

N_FOLDS, N_BINS = 5, 10


class Point(NamedTuple):
    """The mean cost and the mean quality of a row."""

    cost: float
    quality: float


class Alternatives(dict[str, Point]):
    """Maps each way of answering to its cost and quality. Print it for a table."""

    def rows(self) -> list[list[str]]:
        """Return each way's name, the cost of 1,000 rows, and the quality, as text."""
        return [[name, spell_cost(1000 * p.cost), f"{p.quality:.4g}"] for name, p in self.items()]

    def __str__(self) -> str:
        rows = [["", "cost of 1,000", "mean quality"], *self.rows()]
        width = max(len(name) for name, *_ in rows)
        return "\n".join(f"{name:<{width}}{cost:>15}{quality:>14}" for name, cost, quality in rows)


def alternatives(
    model: object,
    X: Any,
    quality: Any,
    cost: Any = None,
    *,
    by: ArrayLike | None = None,
    cascade: bool = False,
) -> Alternatives:
    """Measure a `Router` or `Ladder` beside the uncertified ways of saving on these rows.

    They are each model alone, the best random mix of models, and with `by` a model for each of that
    column's values. The last two may spend what the router does. The mix is chosen in hindsight,
    and each row's model by the column is chosen on the other rows.

    Args:
        quality, cost: As for `fit`. Every model that has both takes part. Without `cost`, the
            stored mean costs count.
        by: A value for each row, such as its task. Many distinct numbers are cut into ten ranges.
        cascade: Whether the cheap model runs on every row, if the router was not told so.
    """
    policy = as_policy(model)
    cost = policy.prices if cost is None else cost
    if not all(
        isinstance(table, Mapping) or hasattr(table, "columns") for table in (quality, cost)
    ):
        raise InputError("To compare with other ways, give each model's quality and its cost.")
    given = [{*getattr(table, "columns", table)} for table in (quality, cost)]
    names = [n for n in policy.names if n in policy.used_names or n in given[0] & given[1]]
    made = policy.decide(X, answer=False)
    qualities = check_by_model("quality", quality, len(made.routed), names, names)
    costs = check_costs(cost, len(qualities), names, names)
    if not len(qualities):
        raise InputError("There are no rows to measure on.")
    answering = np.argmax(made.model[:, None] == np.array(names, object), axis=1)
    budget = policy.bill_for(made, made.routed, cost, cascade).routed_cost
    singles = [*map(Point, costs.mean(axis=0).tolist(), qualities.mean(axis=0).tolist())]
    found = Alternatives(
        {"this router": Point(budget, float(of_model(qualities, answering).mean()))}
    )
    found["best random mix"] = best_mix(singles, budget)
    if by is not None:
        groups = _groups(as_labels("by", by, len(qualities)))
        expected_quality, expected_cost = _by_group(groups, qualities, costs)
        curve = trade_offs(expected_quality, expected_cost, qualities, costs)
        found["by the column"] = along(curve, budget)
    ranked = sorted(zip(singles, names, strict=True))
    return Alternatives(found | {f"{name} alone": point for point, name in ranked})


def best_mix(points: list[Point], budget: float) -> Point:
    """Return the best that a random choice among these ways gives for at most `budget`."""
    within = [point for point in points if point.cost <= budget] or [min(points)]
    mixes = [along([low, high], budget) for low in within for high in points if high.cost > budget]
    return max([*within, *mixes], key=lambda point: point.quality)


def along(curve: list[Point], budget: float) -> Point:
    """Return the point of a curve that costs `budget`, or else its nearer end."""
    costs, qualities = np.array(sorted(curve)).T
    return Point(
        float(np.clip(budget, costs[0], costs[-1])), float(np.interp(budget, costs, qualities))
    )


def trade_offs(
    expected_quality: Floats, expected_cost: Floats, qualities: Floats, costs: Floats
) -> list[Point]:
    """Give each row the model with the best expected quality − λ × cost, for many λ."""
    unit = np.ptp(qualities) / (costs.mean() or 1.0)
    picks = (
        (expected_quality - unit * weight * expected_cost).argmax(axis=1)
        for weight in np.geomspace(1e-4, 10, 60)
    )
    return [Point(*(float(of_model(t, pick).mean()) for t in (costs, qualities))) for pick in picks]


def _groups(values: Array) -> list[Array]:
    if values.dtype.kind in "iuf" and len(np.unique(values)) > 2 * N_BINS:
        values = np.digitize(values, np.nanquantile(values, np.arange(1, N_BINS) / N_BINS))
    return list(rows_by_label(values).values())


def _by_group(groups: list[Array], qualities: Floats, costs: Floats) -> list[Floats]:
    """Return for each row the mean quality and cost of its group's rows in the other folds."""
    fold, means = np.random.default_rng(0).permutation(len(costs)) % N_FOLDS, []
    for table in (qualities, costs):
        means.append(expected := np.tile(table.mean(axis=0), (len(table), 1)))
        for rows in groups:
            for held in (fold[rows] == each for each in np.unique(fold[rows])):
                if not held.all():
                    expected[rows[held]] = table[rows[~held]].mean(axis=0)
    return means
