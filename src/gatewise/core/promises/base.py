"""What every promise provides."""

import math
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from gatewise.core.checks import check_rate
from gatewise.core.outcomes import Outcomes
from gatewise.core.paths import Path
from gatewise.core.task import Task
from gatewise.stats.arrays import Bools, Floats

# What feedback on an audit must reveal: whether the cheap answer was safe; by how much it was
# worse or better; both answers' quality; or the true class, and who got it right.
Evidence = Literal["safe", "degradation", "quality", "label"]

FRESH_ROWS = "Calibrate again on fresh rows, since a second try on these would void the guarantee."


class Promise(msgspec.Struct, frozen=True, tag=True):
    """A limit on the mean of some loss. `name` is the argument that asks for it, at a `level`.

    Certification, the monitor and the report know a promise by these members alone.

    The steps of a path are tested in order, each at δ, up to the first that fails. All promises
    that are `tested_in_order` share that one δ. Any other has a test that covers the whole path.
    """

    level: float

    name: ClassVar[str]
    tested_in_order: ClassVar[bool] = True
    # Whether a row's loss follows from its being safe or not, and whether unrouted rows have one.
    verdicts_suffice: ClassVar[bool] = False
    counts_escalated_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_rate(self.name, self.level)

    @classmethod
    def make(cls, level: Any, task: Task) -> list[Self]:
        """Return what the user's argument means for this task, or refuse it."""
        raise NotImplementedError

    def losses(self, outcomes: Outcomes) -> Floats:
        """Return (rows, models): a row's loss, from 0 to 1, if that model answers it.

        NaN means that the row then does not count. An unknown outcome counts as the worst.
        """
        raise NotImplementedError

    def passes(self, outcomes: Outcomes, path: Path, delta: float) -> Bools:
        """Tell for each step whether the rows show, at level `delta`, that it keeps the promise."""
        raise NotImplementedError

    def check(self, outcomes: Outcomes) -> None:
        """Refuse calibration rows on which the promise would say nothing."""

    def claim(self, population: str) -> str:
        """Say what is promised, as a clause. `population` names the rows."""
        raise NotImplementedError

    @property
    def limit(self) -> float:
        """The most that the mean of `losses` may be. The monitor watches for a rise above it."""
        return self.level

    @property
    def allowance(self) -> float:
        """The level as a share that may be lost: smaller is stricter."""
        return self.level

    @property
    def evidence(self) -> Evidence:
        return "safe"

    @property
    def needs_each_quality(self) -> bool:
        """Whether it is not enough to know how the two answers compare."""
        return self.evidence == "quality"

    @property
    def escalated_loss(self) -> float | None:
        """The loss of a row that the reference answers, or None if that depends on its outcome."""
        return None

    def loosened(self, factor: float) -> Self | None:
        """Return the promise with about `factor` times the allowance, if there is such a one."""
        level = float(f"{self.level * factor:.2g}")
        return msgspec.structs.replace(self, level=level) if self.allowance * factor < 0.9 else None

    def rows_needed(self, delta: float) -> int:
        """Return a number of calibration rows below which nothing can be certified."""
        return math.ceil(min(math.log(delta) / math.log1p(-self.allowance), 1e18))

    def audits_needed(self, n_calibration: int) -> int:
        """Return how many audits of one group a new certificate should take."""
        return min(n_calibration, 10_000)

    def certified_steps(self, outcomes: Outcomes, path: Path, delta: float) -> Bools:
        """Return the steps that, with probability 1 − `delta`, all keep the promise."""
        passing = self.passes(outcomes, path, delta)
        return np.logical_and.accumulate(passing) if self.tested_in_order else passing

    def advise(self, outcomes: Outcomes, path: Path, delta: float) -> str:
        """Say that no step passed, and estimate which number of rows or which level would do."""

        def routes_some(promise: Self, on: Path) -> bool:
            useful = on.n_routed >= on.n_routed[-1] / 4
            return bool(promise.certified_steps(outcomes, on, delta)[useful].any())

        remedies = []
        for n_rows in (path.n_rows * factor for factor in (2, 3, 5, 10, 20, 50, 100)):
            if 0 < n_rows <= 200_000 and routes_some(self, path.resized(n_rows)):
                remedies.append(f"about {n_rows:,} calibration rows")
                break
        for looser in filter(None, (self.loosened(1.5**power) for power in range(1, 30))):
            if routes_some(looser, path):
                remedies.append(f"{self.name}={looser.level:g}")
                break
        return (
            f"These {path.n_rows:,} calibration rows cannot show that {self.claim('rows')}. What "
            f"would do: {', or '.join(remedies) or 'a better surrogate or gate'}. {FRESH_ROWS}"
        )


def percent(share: float) -> str:
    """Write a share as a percentage, without rounding a promise."""
    return f"{100 * share:.12g}%"
