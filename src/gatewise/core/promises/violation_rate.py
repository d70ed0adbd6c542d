"""The promise `alpha`: at most this share of the routed rows is unsafe."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import bdtr, betaincinv

from gatewise.core.checks import check_rate
from gatewise.core.outcomes import Outcomes
from gatewise.core.paths import Path
from gatewise.core.promises.base import FRESH_ROWS, Promise, percent
from gatewise.core.task import Task
from gatewise.stats.arrays import Bools, Floats, Ints
from gatewise.stats.scan import exact_staircase


class ViolationRate(Promise, frozen=True):
    """It is tested by the exact scan. `violation` says in words what an unsafe row suffers."""

    violation: str = "are unsafe"

    name = "alpha"
    tested_in_order = counts_escalated_rows = False
    verdicts_suffice = True

    @classmethod
    def make(cls, level: Any, task: Task) -> list[Self]:
        return [cls(check_rate("alpha", level), task.violation)]

    def losses(self, outcomes: Outcomes) -> Floats:
        losses = (~outcomes.safe).astype(np.float64)
        losses[:, -1] = np.nan
        return losses

    def passes(self, outcomes: Outcomes, path: Path, delta: float) -> Bools:
        safe = outcomes.safe.copy()
        safe[:, -1] = False
        staircase = exact_staircase(max(path.n_rows, 1), self.level, delta)
        return staircase.passes(count_violations(outcomes, path), path.count(safe))

    @property
    def escalated_loss(self) -> float:
        return math.nan

    def audits_needed(self, n_calibration: int) -> int:
        return math.ceil(100 / self.level)

    def claim(self, population: str) -> str:
        return f"at most {percent(self.level)} of routed {population} {self.violation}"

    def advise(self, outcomes: Outcomes, path: Path, delta: float) -> str:
        alpha, n_rows = self.level, len(outcomes)
        if n_rows < (needed := self.rows_needed(delta)):
            return (
                f"{n_rows:,} calibration rows are too few: alpha={alpha:g} and delta={delta:g} "
                f"take at least {needed:,} even if all are safe, and several times that if some "
                "are not."
            )
        steps = np.unique(np.geomspace(1, len(path.n_routed) - 1, 200).round().astype(int))
        n, k = path.n_routed[steps], count_violations(outcomes, path)[steps]
        level = delta / 4 * np.sqrt(n / n_rows)  # the scan's λ is near δ/4 at most sizes
        bounds = np.where(k < n, betaincinv(k + 1, np.maximum(n - k, 1), 1 - level), 1.0)
        best = bounds.argmin()
        remedies = []
        for factor in (2, 3, 5, 10, 20, 50, 100):
            expected = np.minimum(factor * (k[best] + 0.5), factor * n[best])
            if bdtr(expected, factor * n[best], alpha) <= level[best]:
                remedies.append(f"about {factor * n_rows:,} calibration rows")
                break
        if (looser := max(float(bounds[best]), alpha) * 1.05) < 0.99:
            remedies.append(f"alpha near {looser:.2g}")
        remedies.append("a better surrogate or gate")
        return (
            f"Even among the {n[best]:,} best-scored rows, {k[best]:,} are unsafe, which cannot "
            f"show a rate under {percent(alpha)}. What would do: {', or '.join(remedies)}. "
            f"{FRESH_ROWS}"
        )


def count_violations(outcomes: Outcomes, path: Path) -> Ints:
    """Return how many unsafe rows each step routes."""
    unsafe = ~outcomes.safe
    unsafe[:, -1] = False
    return path.count(unsafe, round_up=True)
