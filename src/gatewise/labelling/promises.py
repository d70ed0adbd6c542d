"""What can be promised about a file's labels, as a number of errors that may go unchecked."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

import numpy as np

from gatewise.core.errors import InputError
from gatewise.core.labels import plain_labels
from gatewise.stats.arrays import Ints, Label

NEGATIVE, POSITIVE = 0, 1  # a filter's classes
ACCEPTED, REJECTED = 0, 1  # its parts, in the order in which they are checked
COUNT_SHARE = 0.1


class Deltas(NamedTuple):
    """A part's chances of failing: in the `walk` down its ranking, and in `counting` positives."""

    walk: float
    counting: float = 0.0


@dataclass(frozen=True)
class Agreement:
    """At least this `share` of the rows has the reference's answer. All rows form one part."""

    share: float

    def parts(self, guesses: Ints) -> Ints:
        """Return the part of the file in which each guess is checked."""
        return np.zeros(len(guesses), np.int64)

    def allowance(self, part: int, n_rows: int, n_true_positives: float) -> int:
        """Return how many wrong guesses a part may keep."""
        return math.floor((1 - _exact(self.share)) * n_rows)

    def deltas(self, delta: float) -> list[Deltas]:
        """Return each part's share of `delta`."""
        return [Deltas(delta)]

    def claim(self, n_rows: int) -> str:
        return f"at least {_percent(self.share)} of the {n_rows:,} rows have the reference's answer"


@dataclass(frozen=True)
class Filter:
    """The rows labelled `positive` have this `recall` and `precision` against the reference.

    The part `ACCEPTED` holds the rows that are guessed to be positive, and `REJECTED` the others.
    Both allowances grow with the true positives, so a lower bound on those is safe to use.
    """

    positive: Label
    recall: float
    precision: float

    def parts(self, guesses: Ints) -> Ints:
        return np.where(guesses == POSITIVE, ACCEPTED, REJECTED)

    def allowance(self, part: int, n_rows: int, n_true_positives: float) -> int:
        level = self.precision if part == ACCEPTED else self.recall
        return math.floor((1 / _exact(level) - 1) * math.floor(n_true_positives))

    def deltas(self, delta: float) -> list[Deltas]:
        """A level of 1 is kept by asking, and needs no share."""
        sampled = [self.precision < 1, self.recall < 1]
        accepted, rejected = (delta / sum(sampled) if each else 0.0 for each in sampled)
        return [Deltas((1 - COUNT_SHARE) * accepted, COUNT_SHARE * accepted), Deltas(rejected)]

    def least_true_positives(self, n_found: int, n_unchecked: int) -> int:
        """Return how many of the rows labelled positive must be so, if precision is kept."""
        return max(n_found, math.ceil(_exact(self.precision) * (n_found + n_unchecked)))

    def claim(self, n_rows: int) -> str:
        return (
            f"the rows labelled {self.positive!r} have a recall of at least "
            f"{_percent(self.recall)} and a precision of at least {_percent(self.precision)} "
            f"against the reference, on these {n_rows:,} rows"
        )


FilePromise = Agreement | Filter


def make_promise(
    agreement: float | None, positive: Label | None, recall: float | None, precision: float | None
) -> FilePromise:
    """Check the user's arguments. A filter's level that is left out is 1."""
    filters = recall is not None or precision is not None
    if (agreement is not None) == filters or filters != (positive is not None):
        raise InputError(
            "Say what to promise: either `agreement`, such as 0.95, or a `positive` label with "
            "`recall`, `precision` or both."
        )
    if not filters:
        return Agreement(_level("agreement", agreement))
    (label,) = plain_labels("`positive`", [positive])
    return Filter(label, _level("recall", recall), _level("precision", precision))


def _level(name: str, value: object) -> float:
    if value is None:
        return 1.0
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"`{name}` must be above 0 and at most 1 (0.9 means 90%); got {value!r}.")
    return float(value)


def _exact(level: float) -> Fraction:
    """Read a level as the decimal that was typed: in floats, (1 − 0.9) × 100 is under 10."""
    return Fraction(str(level))


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"
