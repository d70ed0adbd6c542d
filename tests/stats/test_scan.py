import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from gatewise.stats import scan


def enters(staircase, unsafe):
    """For each row of labels, whether any prefix lies in the region."""
    k = unsafe.cumsum(axis=1)
    return staircase.passes(k, np.arange(1, unsafe.shape[1] + 1) - k).any(axis=1)


@pytest.mark.parametrize("n_rows", [1, 5, 9, 14])
@pytest.mark.parametrize("alpha", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("level", [0.02, 0.2, 0.7])
def test_the_dynamic_programme_equals_enumeration(n_rows, alpha, level):
    labels = np.array(list(itertools.product([0, 1], repeat=n_rows)))
    chance = alpha ** labels.sum(axis=1) * (1 - alpha) ** (n_rows - labels.sum(axis=1))
    staircase = scan.staircase_at(level, n_rows, alpha)
    expected = chance[enters(staircase, labels)].sum()
    assert scan.entry_probability(staircase, alpha) == pytest.approx(expected, abs=1e-12)


def test_a_thinned_staircase_has_the_probability_that_a_row_by_row_count_gives():
    n_rows, alpha = 4000, 0.3
    staircase = scan.exact_staircase(n_rows, alpha, 0.1)
    assert len(staircase.unsafe) <= scan.MAX_CORNERS < staircase.unsafe[-1]
    outside = np.ones(1)
    for n in range(1, n_rows + 1):
        outside = np.convolve(outside, [1 - alpha, alpha])
        k = np.arange(n + 1)
        outside[staircase.passes(k, n - k)] = 0
    assert 0.099 < 1 - outside.sum() <= 0.1


@given(st.integers(1, 400), st.floats(0.01, 0.9), st.floats(0.001, 0.5))
def test_the_region_is_a_staircase_within_delta(n_rows, alpha, delta):
    staircase = scan.exact_staircase(n_rows, alpha, delta)
    assert (np.diff(staircase.safe) >= 0).all()
    assert (staircase.unsafe + staircase.safe <= n_rows).all()
    assert scan.entry_probability(staircase, alpha) <= delta


def test_each_corner_is_the_first_to_pass_the_binomial_test():
    staircase = scan.staircase_at(0.03, 500, 0.1)
    k, n = staircase.unsafe, staircase.unsafe + staircase.safe
    assert (binom.cdf(k, n, 0.1) <= 0.03 * np.sqrt(n / 500)).all()
    assert (binom.cdf(k, n - 1, 0.1) > 0.03 * np.sqrt((n - 1) / 500)).all()
