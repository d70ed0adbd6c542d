"""Picking, for each row, one of several cheap models."""

from typing import Any

import msgspec
import numpy as np

from gatewise.runtime.jit import kernel
from gatewise.stats.arrays import Bools, Floats, Ints

# A saving under this share of the reference's cost counts as this much, so that no score is vast.
LEAST_SAVING = 0.02


class Choice(msgspec.Struct, frozen=True, eq=False):
    """Picks the candidate with the least forecast risk + `cost_weight` × cost.

    It picks in rounds. In round k the first k of the models `asked` have answered, so they cost
    nothing more, and the forecasts know their confidences. If the next of them is then the best,
    once it is credited with `bonus[k]` for what its confidence will show, it is asked too.

    The score is minus the risk for the money saved. None of this depends on the threshold, which
    only chooses between the candidate and the reference.

    Attributes:
        candidates, asked: Positions among the policy's models.
        columns: For each model that may be asked, the position of its confidence in the schema.
    """

    candidates: Ints
    asked: Ints
    columns: Ints
    bonus: Floats
    cost_weight: float

    def __post_init__(self) -> None:
        shaped = self.asked.shape == self.columns.shape == self.bonus.shape == (self.asked.size,)
        if (
            not shaped
            or self.candidates.ndim != 1
            or not np.isin(self.asked, self.candidates).all()
        ):
            raise ValueError("The arrays of the choice do not fit together.")

    @property
    def n_rounds(self) -> int:
        return len(self.asked) + 1

    def split(self, forecasts: Floats) -> tuple[Floats, Floats]:
        """Return the risks and the costs. A row has each round's risks, then the log costs."""
        n_cheap = (forecasts.shape[1] - 1) // (self.n_rounds + 1)
        risks, log_costs = forecasts[:, : -n_cheap - 1], forecasts[:, -n_cheap - 1 :]
        return risks.reshape(len(risks), self.n_rounds, n_cheap), np.exp(log_costs.clip(-50, 50))

    def check(self, n_models: int, n_columns: int, n_forecasts: int) -> None:
        """Refuse a stored rule that points outside its policy."""
        fits = n_forecasts == self.n_rounds * (n_models - 1) + n_models
        for positions, end in ((self.candidates, n_models - 1), (self.columns, n_columns)):
            fits &= bool(((positions >= 0) & (positions < end)).all())
        if not fits or not len(self.candidates):
            raise ValueError("The choice does not fit the policy's models.")

    def pick(self, risks: Floats, costs: Floats, known: Bools) -> tuple[Floats, Ints, Ints]:
        """Return each row's score, its candidate, and how many models were asked for it.

        `risks` is (rows, rounds, cheap models), and `costs` (rows, models). A row scores NaN if no
        candidate would save anything, or a confidence that it needs is not `known` (rows, asked).
        """
        rule = self.candidates, self.asked, self.bonus, self.cost_weight
        tables: list[Any] = [np.ascontiguousarray(table) for table in (risks, costs, known)]
        return _pick(*rule, *tables)


@kernel
def _pick(
    candidates: Ints,
    asked: Ints,
    bonus: Floats,
    cost_weight: float,
    risks: Floats,
    costs: Floats,
    known: Bools,
) -> tuple[Floats, Ints, Ints]:
    scores, chosen = np.full(len(risks), np.nan), np.full(len(risks), candidates[0])
    n_asked = np.zeros(len(risks), np.int64)
    for row in range(len(risks)):
        savings = costs[row, -1] - costs[row, :-1]
        for done in range(len(asked) + 1):
            risk = risks[row, done]
            gains, best = cost_weight * savings - risk, -1
            for model in candidates:
                worthwhile = savings[model] > 0 or gains[model] > 0
                if worthwhile and (best < 0 or gains[model] > gains[best]):
                    best = model
            to_beat = max(gains[best], 0.0) if best >= 0 else 0.0
            if done < len(asked) and gains[asked[done]] + bonus[done] >= to_beat:
                n_asked[row], chosen[row] = done + 1, asked[done]
                savings[asked[done]] = costs[row, -1]
                if known[row, done]:
                    continue
            elif best >= 0:
                chosen[row] = best
                scores[row] = -risk[best] / max(savings[best], LEAST_SAVING * costs[row, -1])
            break
    return scores, chosen, n_asked
