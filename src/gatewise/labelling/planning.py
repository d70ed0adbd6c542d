"""What to ask next and at what rate to sample. A poor choice costs calls, never validity."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gatewise.stats.acceptance import least_rate
from gatewise.stats.arrays import Floats, Ints

ACCEPTANCE_NUMBERS = np.unique(np.geomspace(1, 3000, 70).astype(np.int64)) - 1
RISK_SPREAD = 0.25  # by how much the logarithm of the estimated risks may be off
MOST_POINTS = 2000
MOST_PILOT_CALLS = 2000
FOCUS = 3.0  # an item's chance of joining a batch grows with this power of its risk
RANDOM_SHARE = 0.05

_NORMAL_QUANTILES = ndtri((np.arange(15) + 0.5) / 15)


class Plan(NamedTuple):
    """How one part of the file is to be checked.

    Attributes:
        ranking: Its items, the safest first.
        rate: Each row's chance of being sampled.
        calls: The calls that it is expected to take in all.
        unsure: How many items at the ranking's end are expected to go to the reference.
    """

    ranking: Ints
    rate: float
    calls: float
    unsure: float


def plan(
    items: Ints, risk: Floats, copies: Ints, allowed: int, delta: float, least: float = 0.0
) -> Plan:
    """Rank the items, and find the rate at which the sample and the unsure items cost least.

    `risk` is the chance that an item's guess is wrong, and `copies` its number of rows. Ties stay
    in the order given. The rate is no lower than `least`.
    """
    order = np.argsort(risk * copies, kind="stable")
    if not len(items) or not delta:
        return Plan(items[order], 0.0, len(items), len(items))
    errors = np.cumulative_sum((risk * copies)[order], include_initial=True)
    rates = np.maximum(least_rate(allowed, ACCEPTANCE_NUMBERS, delta), least)

    # The walk ends at the sampled error after the acceptance number, give or take chance.
    found = ACCEPTANCE_NUMBERS[:, None] + 1
    spread = np.sqrt(RISK_SPREAD**2 + (1 - rates[:, None]) / found)
    passed = found / rates[:, None] * np.exp(spread * _NORMAL_QUANTILES)
    kept = np.interp(passed, errors, np.arange(len(errors)))

    some = copies[order][:: len(items) // MOST_POINTS + 1]
    unsampled = ((1 - rates[:, None]) ** some).mean(axis=1)
    calls = len(items) - unsampled * kept.mean(axis=1)
    best = calls.argmin()
    return Plan(items[order], rates[best], calls[best], len(items) - np.median(kept[best]))


def rate_for_counting(n_positives: float, allowed: int, delta: float) -> float:
    """Return a rate at which a filter's sample proves enough positives to keep any guess at all.

    A count of s in the sample proves about s − 4√s, allowing for bad luck.
    """
    n_positives = max(n_positives, 1.0)
    needed = n_positives * least_rate(allowed, ACCEPTANCE_NUMBERS[:1], delta).item()
    return min((2 + math.sqrt(4 + needed)) ** 2 / n_positives, 1.0)


def batch_pays(n_asked: int, calls: float, unsure: float, learns: bool) -> bool:
    """Tell whether to ask another batch, if `calls` are still to come, `unsure` of them unsampled.

    A batch is free while many items would be asked anyway, and cheap while the calls so far are few
    beside those to come. Where nothing `learns`, it is a pilot that only sharpens the plan.
    """
    if learns:
        return unsure > 0.15 * n_asked or calls > 2 * n_asked
    return n_asked < MOST_PILOT_CALLS and (unsure > 6 * n_asked or calls > 15 * n_asked)


def least_sure(errors: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Draw positions with many expected `errors`, and a few at random to keep the risks true."""
    priority = FOCUS * np.log(np.maximum(errors, 1e-300)) + rng.gumbel(size=len(errors))
    priority[rng.random(len(errors)) < RANDOM_SHARE * size / len(errors)] = np.inf
    return np.argsort(-priority, kind="stable")[:size]
