"""What routing costs in money, and what the reference alone would."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gatewise.core.checks import check_by_model
from gatewise.core.errors import InputError
from gatewise.stats.arrays import Floats, Ints


class Bill(NamedTuple):
    """The mean cost of a row, with routing and with the reference alone."""

    routed_cost: float
    reference_cost: float

    @property
    def saved(self) -> float:
        """The share of the reference's cost that routing saves; negative if it costs more."""
        return 1 - self.routed_cost / self.reference_cost if self.reference_cost else 0.0

    def describe(self) -> str:
        routed, alone = (spell_cost(1000 * cost) for cost in self)
        costs = f"1,000 rows cost {routed} with routing, and {alone} with the reference alone"
        if self.saved <= 0:
            return f"Routing saves no money here: {costs}."
        return f"Money saved: {self.saved:.1%} ({costs})."


def spell_cost(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else f"{cost:.4g}"


def check_costs(cost: Any, n_rows: int, models: Sequence[str], needed: Sequence[str]) -> Floats:
    """Return (rows, models) from a frame or mapping with one cost, or one a row, for each model."""
    costs = check_by_model("cost", cost, n_rows, models, needed)
    if (costs < 0).any():
        raise InputError(f"cost must not be negative; got {costs.min():g}.")
    return costs


def spending(answering: Ints, asked: Sequence[int] | Ints, n_asked: Ints, costs: Floats) -> Floats:
    """Return what each row costs, from (rows, models) `costs` that end with the reference's.

    A row pays for the model `answering` it, and for the first `n_asked` of those that are `asked`
    in turn before anything is decided.
    """
    ran = np.zeros(costs.shape, bool)
    ran[:, asked] = np.arange(len(asked)) < n_asked[:, None]
    ran[np.arange(len(ran)), answering] = True
    return np.asarray(np.where(ran, costs, 0).sum(axis=1))
