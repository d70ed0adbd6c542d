"""What each model made of some rows. Training, certifying, testing and monitoring all read this."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gatewise.stats.arrays import Array, Bools, Floats, Ints

# Scores such as 0.8 and 0.7 must be within a tolerance of 0.1, although floats put them further.
_ROUNDING = 4 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The quality of every model's answer to every row. The last model is the reference.

    Attributes:
        quality: (rows, models); higher is better. Where gatewise measures answers, minus the loss.
        tolerance: By how much a model may fall short of the reference and still be safe.
        truth: The true values. Where agreement is certified, they are the reference's answers.
        right: (rows, models): whether each answer is right, if the truth is a class.
        answers: (rows, models), if the answers themselves are known.
        errors: (rows, models, targets) of absolute errors, if there are several targets.
        log_loss: (rows, models), if the reference gives probabilities. Without labels, those stand
            in for them.
        groups: Each row's group, if each group gets a certificate.
        copies: For how many rows of a log each row stands, if copies count once.
    """

    quality: Floats
    tolerance: float = 0.0
    truth: Array | None = None
    right: Bools | None = None
    answers: Array | None = None
    errors: Floats | None = None
    log_loss: Floats | None = None
    groups: Array | None = None
    copies: Array | None = None

    def __len__(self) -> int:
        return len(self.quality)

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {
            f.name: a for f in fields(self) if isinstance(a := getattr(self, f.name), np.ndarray)
        }
        taken: dict[str, Any] = {name: array[rows] for name, array in arrays.items()}
        return replace(self, **taken)

    @property
    def degradation(self) -> Floats:
        """(rows, models): by how much each model falls short of the reference."""
        return self.quality[:, -1:] - self.quality

    @cached_property
    def safe(self) -> Bools:
        """(rows, models): whether the degradation is within the tolerance. NaN is not."""
        return self.degradation - _ROUNDING * np.abs(self.quality[:, -1:]) <= self.tolerance


def of_model(table: Array, model: Ints | int) -> Array:
    """Pick from (rows, models) the value of one `model`, which may differ from row to row."""
    return table[:, model] if isinstance(model, int) else table[np.arange(len(table)), model]
