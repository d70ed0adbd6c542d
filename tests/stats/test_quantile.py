import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewise.stats.quantile import (
    WeightedQuantile,
    conformal_quantile,
    effective_size,
    rows_needed,
    whole_share,
)


@pytest.mark.parametrize("percent", [1, 5, 7, 10, 30, 45, 70])
def test_rank_equals_exact_arithmetic(percent):
    for n in range(300):
        rank = math.ceil((n + 1) * (1 - Fraction(percent, 100)))
        found = conformal_quantile(np.arange(n, 0, -1.0), percent / 100)
        assert found == (rank if rank <= n else np.inf)
        assert (n >= rows_needed(percent / 100)) == (rank <= n)
        assert whole_share(percent / 100, n) == percent * n // 100


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=30),
    st.integers(0, 9),
    st.integers(1, 99),
    st.sampled_from([1.0, 0.001, 1e40]),
)
def test_weighted_quantile_equals_its_definition(rows, own, percent, scale):
    scores, weights = np.array(rows, float).reshape(-1, 2).T
    needed = (1 - Fraction(percent, 100)) * (int(weights.sum()) + own)
    enough = [s for s in scores if int(weights[scores <= s].sum()) >= needed > 0]
    found = WeightedQuantile(scores, scale * weights)(percent / 100, np.array([scale * own]))
    assert found == min(enough, default=np.inf)


def test_effective_size():
    assert effective_size(np.full(50, 1e-200)) == 50
    assert effective_size(np.array([3.0, 1.0, 0.0])) == pytest.approx(1.6)
    assert effective_size(np.zeros(3)) == 0
