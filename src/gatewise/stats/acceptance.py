"""Acceptance sampling down a ranking: how far unchecked answers may be kept.

Each row is checked independently, at one `rate`. Going down a ranking that was fixed beforehand,
answers are kept until more than c checked ones were wrong; c is the acceptance number. More than K
wrong answers then go unchecked only if at most c of the first K + 1 + c wrong ones were checked.
That chance is binomial, wherever in the ranking the wrong answers lie.
"""

from bisect import bisect_left

import numpy as np
from scipy.special import betainc, betaincc, betainccinv

from gatewise.stats.arrays import Floats, Ints


def acceptance_number(allowed: int, rate: float, delta: float) -> int:
    """Return the largest c at which over `allowed` errors escape with a chance of at most `delta`.

    It is −1 if the rate is too low to keep anything.

    >>> acceptance_number(500, 0.05, 0.1), acceptance_number(10, 0.05, 0.1)
    (19, -1)
    """

    def too_risky(number: int) -> bool:
        return bool(betaincc(number + 1, allowed + 1, rate) > delta)

    return bisect_left(range(2**31 - 1), True, key=too_risky) - 1


def least_rate(allowed: int, numbers: Ints, delta: float) -> Floats:
    """Return the lowest rate that gives each of these acceptance numbers."""
    rates = betainccinv(numbers + 1, allowed + 1, delta)
    return np.asarray(np.minimum(rates * (1 + 1e-9), 1.0))  # rounding must not cost a whole number


def n_kept(errors_found: Ints, number: int) -> int:
    """Return how many of a ranking's entries are kept, given the errors found in each."""
    return int(np.searchsorted(np.cumsum(errors_found), number, side="right"))


def least_total(n_sampled: int, rate: float, delta: float) -> int:
    """Bound from below how many rows of a kind there are, if `n_sampled` of them were drawn.

    The bound is too high with a chance of at most `delta`.

    >>> least_total(100, 0.1, 0.01)
    793
    """
    if not n_sampled:
        return 0

    def plausible(n_unsampled: int) -> bool:
        return bool(betainc(n_sampled, n_unsampled + 1, rate) > delta)

    return n_sampled + bisect_left(range(2**31 - 1), True, key=plausible)
