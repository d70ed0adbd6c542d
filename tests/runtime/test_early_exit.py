"""Both kernels of the early exit equal a plain loop over the stops, to the bit."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

from gatewise.runtime import threads
from gatewise.runtime.programs.choice import Chooser
from gatewise.runtime.programs.early_exit import CERTAIN, ExitProgram, ExitRule
from gatewise.training.importing.programs import import_trees

ROWS = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture(scope="module")
def ensembles():
    models = GradientBoostingClassifier(n_estimators=12), RandomForestClassifier(12, random_state=0)
    labels = [np.digitize(ROWS[:, 0] + ROWS[:, 1] ** 2, cuts) for cuts in ([1], [0, 0.5, 1, 2])]
    return [import_trees(model.fit(ROWS, y)) for model in models for y in labels]


def plain(trees, rule, cut, matrix):
    scores, raw = np.full(len(matrix), CERTAIN), trees.raw(matrix)
    for k in reversed(range(len(rule.stops))):
        sums = msgspec.structs.replace(trees.part(0, rule.stops[k]), divisor=1.0).raw(matrix)
        estimate = rule.slope[k] * sums + rule.intercept[k]
        rivals = estimate if trees.n_outputs > 1 else np.c_[estimate, np.full(len(matrix), cut)]
        lead = np.diff(np.sort(rivals)[:, -2:])[:, 0]
        confidence = np.minimum(rule.sharpness[k] * lead + rule.bias[k], CERTAIN)
        leaves = confidence >= rule.level
        scores[leaves], raw[leaves] = confidence[leaves], estimate[leaves] / trees.divisor
    return np.where(np.isnan(matrix[:, 1:]).any(axis=1), np.nan, scores), raw


@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([0, 1, 17, 511, 513, 1030, 9000]),
    kind=st.integers(0, 3),
    n_stops=st.integers(0, 4),
)
def test_the_kernels_equal_a_plain_loop(ensembles, seed, n_rows, kind, n_stops):
    rng, trees = np.random.default_rng(seed), ensembles[kind]
    stops = np.sort(rng.choice(np.arange(1, len(trees.roots)), n_stops, replace=False))
    slope, sharpness, bias, passing = rng.uniform(0.5, 2, (4, n_stops))
    intercept = rng.normal(0, 0.2, (n_stops, trees.n_outputs))
    rule = ExitRule(stops, slope, intercept, sharpness, bias, rng.uniform(1, 5), passing)
    matrix = np.where(rng.random((n_rows, 3)) < 0.02, np.nan, rng.normal(size=(n_rows, 3)))
    cut = 0.5 * (kind == 0)
    expected = plain(trees, rule, cut, matrix)
    for choose in (lambda *_: None, lambda chooser, _: chooser.sweep):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(Chooser, "choose", choose)
            monkeypatch.setattr(threads, "THREADS", 1 + seed % 3)
            found = ExitProgram(trees, rule, cut).run(matrix, np.array([True, False, False]))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("stops", [[0], [12], [5, 5], [7, 3]])
def test_a_rule_that_does_not_fit_is_refused(ensembles, stops):
    ones = np.ones(len(stops))
    rule = ExitRule(np.array(stops), ones, ones[:, None], ones, ones, 1.0, ones)
    with pytest.raises(ValueError, match="does not fit"):
        ExitProgram(ensembles[0], rule, 0.0)
