import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewise.sets.buffer import Buffers, BufferState, threshold
from gatewise.stats.quantile import WeightedQuantile


def add(buffers, scores, weights, decay=0.0):
    which = np.zeros(len(scores), np.int64)
    buffers.extend(which, np.array(scores, float), np.array(weights, float), decay)


def quantile(buffers, level, own):
    return threshold(buffers.nodes[0], buffers.heads[0], level, own)


@given(
    st.lists(st.tuples(st.integers(0, 12), st.sampled_from([0, 0.001, 1, 1, 7, 1e9])), max_size=80),
    st.integers(1, 20),
    st.sampled_from([0.0, 0.01, 0.5]),
    st.sampled_from([0.05, 0.1, 0.5, 0.9]),
)
def test_every_step_equals_sorting_the_window(rows, window, decay, level):
    buffers = Buffers(1, window)
    for count, (score, weight) in enumerate(rows, 1):
        add(buffers, [score], [weight], decay)
        scores, weights = np.array(rows[:count][-window:], float).T
        weights *= (1 - decay) ** np.arange(len(scores), 0, -1)
        assert quantile(buffers, level, 1.0) == WeightedQuantile(scores, weights)(level, np.ones(1))
        assert buffers.to_state(0).scores.tolist() == scores.tolist()


def test_decay_does_not_overflow_on_a_long_stream():
    scores = np.random.default_rng(0).random(100_000)
    buffers = Buffers(1, 300)
    add(buffers, scores, np.ones_like(scores), decay=0.02)
    weights = 0.98 ** np.arange(300, 0, -1)
    assert buffers.to_state(0).weights == pytest.approx(weights)
    assert quantile(buffers, 0.1, 1.0) == WeightedQuantile(scores[-300:], weights)(0.1, np.ones(1))


def depth_of(buffers):
    at, depth = np.arange(1, buffers.nodes.shape[1]), 0
    while len(at := at[at > 0]):
        at, depth = buffers.nodes[0]["parent"][at], depth + 1
    return depth


@pytest.mark.parametrize("slope", [1, 0, -1])
def test_depth_stays_logarithmic_on_ordered_scores(slope):
    buffers = Buffers(1, 4096)
    add(buffers, slope * np.arange(20_000), np.ones(20_000))
    assert depth_of(buffers) < 3 * np.log2(4096)


def test_stored_scores_cannot_follow_the_priorities():
    buffers = Buffers(1, 4096)
    add(buffers, np.zeros(4096), np.ones(4096))
    forged = BufferState(buffers.nodes[0, 1:]["priority"].astype(float), np.ones(4096))
    buffers = Buffers(1, 4096)
    buffers.restore(0, forged)
    assert depth_of(buffers) < 3 * np.log2(4096)


def test_levels_outside_zero_to_one_give_full_and_empty_sets():
    buffers = Buffers(1, 4)
    add(buffers, [0.5] * 4, [1] * 4)
    assert [quantile(buffers, level, 0.0) for level in (0.0, 0.5, 1.0)] == [np.inf, 0.5, -np.inf]
