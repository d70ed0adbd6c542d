from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from gatewise.stats.acceptance import acceptance_number, least_rate, least_total, n_kept


def chance_of_too_many_escaping(n_errors, allowed, rate, number):
    """Sum over every sample of a ranking that holds nothing but errors."""
    total = 0.0
    for drawn in map(np.array, product([0, 1], repeat=n_errors)):
        kept = drawn[: n_kept(drawn, number)]
        if len(kept) - kept.sum() > allowed:
            total += rate ** drawn.sum() * (1 - rate) ** (n_errors - drawn.sum())
    return total


@pytest.mark.parametrize(("allowed", "rate"), [(0, 0.92), (2, 0.7), (4, 0.65), (3, 0.2)])
def test_the_acceptance_number_is_the_largest_that_keeps_delta(allowed, rate):
    number = acceptance_number(allowed, rate, 0.1)
    assert chance_of_too_many_escaping(11, allowed, rate, number) <= 0.1
    assert chance_of_too_many_escaping(11, allowed, rate, number + 1) > 0.1


@pytest.mark.parametrize("allowed", [0, 7, 500, 50_000])
def test_the_least_rate_just_gives_its_number(allowed):
    numbers = np.array([0, 1, 20, 700])
    for number, rate in zip(numbers, least_rate(allowed, numbers, 0.05), strict=True):
        assert acceptance_number(allowed, rate, 0.05) == number
        assert acceptance_number(allowed, rate * (1 - 1e-6), 0.05) < number


@pytest.mark.parametrize("total", [1, 30, 400])
def test_the_bound_on_a_total_is_too_high_at_most_delta_of_the_time(total):
    counts = np.arange(total + 1)
    too_high = np.array([least_total(count, 0.2, 0.05) > total for count in counts])
    assert binom.pmf(counts, total, 0.2)[too_high].sum() <= 0.05
    assert least_total(total, 1.0, 0.05) == total
