"""Seeded simulations with known truth. `benchmarks/label_promises.py` has longer ones."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.label_worlds import (
    all_tied,
    calibrated,
    confidently_wrong,
    keeps_promise,
    rare_class,
    with_copies,
)

AGREEMENT = {"agreement": 0.93}
FILTER = {"positive": 1, "recall": 0.8, "precision": 0.8}


@pytest.mark.parametrize(
    ("make_world", "promise"),
    [
        (confidently_wrong, AGREEMENT),
        (all_tied, AGREEMENT),
        (with_copies, AGREEMENT),
        (confidently_wrong, FILTER),
        (rare_class, {"positive": 1, "recall": 0.85}),
        (all_tied, {"positive": 1, "precision": 0.85}),
    ],
)
def test_a_promise_fails_in_at_most_delta_of_runs(make_world, promise):
    n_runs, failures, calls = 60, 0, []
    for seed in range(n_runs):
        world = make_world(np.random.default_rng(seed), 1000)
        result = world.label(seed, **promise)
        failures += not keeps_promise(result, world.truth, promise)
        calls.append(result.calls / len(set(world.X)))
    assert failures <= binom.ppf(0.99, n_runs, 0.1)
    assert np.mean(calls) < 0.95  # asking everything would keep any promise


def test_a_good_cheap_model_takes_few_more_calls_than_hindsight_would():
    world = calibrated(np.random.default_rng(0), 20_000)
    errors = np.cumsum((world.cheap != world.truth)[np.argsort(-world.confidence)])
    calls = np.mean([world.label(seed, agreement=0.95).calls for seed in range(3)])
    assert calls < 1.4 * np.count_nonzero(errors > 1000)
