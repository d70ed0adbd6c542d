"""Early exit as a surrogate, and the default's choice of the cheapest way."""

import pickle

import lightgbm as lgb
import numpy as np
import pytest
from scipy.stats import binom
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

import gatewise as gw
from gatewise.evaluate.timing import Speed
from gatewise.runtime.early_exit import with_likeliest
from gatewise.training.fitting.binning import Binned
from gatewise.training.importing.estimators import default_forest

EXIT = {"surrogate": "early_exit", "synthetic_budget": 15_000}


def draw(n_rows, seed=0, cuts=(1,)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    signal = X[:, 0] + X[:, 1] ** 2 + np.sin(3 * X[:, 2]) + rng.normal(0, 0.3, n_rows)
    return X, signal if cuts is None else np.digitize(signal, cuts)


@pytest.fixture(scope="module")
def forest():
    return gw.compile(RandomForestClassifier(100, random_state=0).fit(*draw(1500, seed=9)))


@pytest.mark.parametrize(
    "promise",
    [
        {"max_drop": 0.01},
        {"alpha": 0.02},
        {"keep_recall": {1: 0.97}},
        {"max_drop": [0.01, 0.03], "alpha": 0.05},
    ],
)
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_classifier_exits_early_under_any_promise(forest, promise, has_labels):
    (X, y), (new, _) = draw(6000), draw(5000, seed=1)
    model = gw.RoutedClassifier(forest, **promise, **EXIT).fit(X, y if has_labels else None)
    prediction, routed, _ = model.decide(new)
    assert routed.mean() > 0.85
    assert model.surrogate_.rule.mean_trees(100) < 30
    assert 0 < np.mean(prediction != forest.predict(new)) < 0.06


def test_a_booster_of_many_classes_keeps_its_probabilities_and_its_file_small(tmp_path):
    cuts = (0, 1, 2)
    booster = lgb.LGBMClassifier(n_estimators=150, verbose=-1, n_jobs=1).fit(*draw(2000, 9, cuts))
    model = gw.RoutedClassifier(booster, max_drop=0.02, **EXIT).fit(draw(4000)[0])
    new = draw(3000, seed=1)[0]
    prediction, proba = model.predict(new), model.predict_proba(new)
    same = prediction == booster.predict(new)
    assert 0.97 < same.mean() < 1
    assert (proba.argmax(axis=1) == prediction).all()
    np.testing.assert_allclose(proba[same], booster.predict_proba(new)[same], atol=1e-12)

    gw.save(model, tmp_path / "routed.gw")
    gw.save(gw.compile(booster), tmp_path / "alone.gw")
    assert (tmp_path / "routed.gw").stat().st_size < 1.2 * (tmp_path / "alone.gw").stat().st_size
    for again in (gw.load_policy(tmp_path / "routed.gw"), pickle.loads(pickle.dumps(model))):
        assert (again.predict(new) == prediction).all()
    assert [model.predict(row[None])[0] for row in new[:50]] == prediction[:50].tolist()


def test_an_exit_is_chosen_late_enough_for_its_probabilities_to_pass_their_guard():
    booster = lgb.LGBMClassifier(n_estimators=300, num_leaves=4, verbose=-1, n_jobs=1)
    booster.fit(*draw(3000, seed=9))
    guarded, free = (
        gw.RoutedClassifier(booster, alpha=0.2, guard_proba=guard, **EXIT).fit(*draw(9000))
        for guard in (True, False)
    )
    assert guarded.surrogate_.rule.mean_trees(300) > free.surrogate_.rule.mean_trees(300)
    assert guarded.certificate_.routed_share > 0.85
    growths = [model.certificate_.effect.log_loss.growth for model in (guarded, free)]
    assert growths[0] <= 0.02 < growths[1]


def test_an_answer_becomes_the_likeliest_by_sharing_with_the_classes_above_it():
    proba = np.array([[0.5, 0.42, 0.05, 0.03], [0.6, 0.3, 0.1, 0], [0.6, 0.3, 0.1, 0]])
    changed = with_likeliest(proba, np.array([3, 1, 0]))
    expected = [[0.95 / 3, 0.95 / 3, 0.05, 0.95 / 3], [0.45, 0.45, 0.1, 0], proba[2]]
    np.testing.assert_allclose(changed, expected, atol=1e-3)
    assert changed.astype(np.float32).argmax(axis=1).tolist() == [3, 1, 0]


def test_an_early_exit_breaks_its_promise_in_at_most_delta_of_runs(forest):
    """The rule is tuned for a looser level, so that calibration alone has to keep the promise."""
    model = gw.RoutedClassifier(forest, max_drop=0.05, **EXIT).fit(draw(3000)[0])
    world = draw(100_000, seed=1)[0]
    scores, safe = model.score_samples(world), model.is_safe(world)
    assert np.mean(~safe) > 0.015
    rng, n_runs, broken = np.random.default_rng(0), 300, 0
    for rows in rng.integers(len(world), size=(n_runs, 1500)):
        routed = gw.certify(scores[rows], safe[rows], max_drop=0.01).route(scores)
        broken += np.mean(routed & ~safe) > 0.01
    assert 0 < broken <= binom.ppf(0.999, n_runs, 0.1)


@pytest.mark.parametrize("promise", [{"max_error_growth": 0.05}, {"tolerance": 0.2, "alpha": 0.1}])
def test_a_regressor_runs_its_first_trees(promise):
    (X, y), (new, new_y) = draw(3000, cuts=None), draw(3000, 1, None)
    reference = RandomForestRegressor(100, min_samples_leaf=3)
    model = gw.RoutedRegressor(reference, **promise, **EXIT).fit(X, y)
    effect = gw.compare(model, new, new_y).effect
    assert model.certificate_.routed_share > 0.8
    assert len(model.surrogate_.program.roots) <= 40
    assert effect.lost < 0.08


def test_the_default_is_reproducible_and_cheaper_than_its_reference(forest):
    first, second = (
        gw.RoutedClassifier(forest, synthetic_budget=15_000).fit(draw(5000)[0]) for _ in range(2)
    )
    assert first.describe() == second.describe()
    assert first.certificate_.routed_share > 2 * first.policy_.break_even


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "reference", [LogisticRegression(), lgb.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)]
)
def test_a_reference_that_is_fast_once_compiled_answers_alone(reference, monkeypatch):
    X, y = draw(3000)
    model = gw.RoutedClassifier(reference, synthetic_budget=3000).fit(X, y)
    assert "no faster than the compiled reference alone" in str(model.certificate_)
    assert model.certificate_.refused_by == "speed"
    monkeypatch.delattr(type(model.policy_.stages[0]), "run")
    assert (model.predict(X) == model.reference_.predict(X)).all()
    assert not model.route(X).any()


def test_routing_that_does_not_pay_is_never_silent(monkeypatch):
    X, y = draw(2000)
    settings = {"alpha": 0.2, "surrogate": "boosted", "synthetic_budget": 3000}
    with pytest.warns(UserWarning, match="cost more time than they save"):
        gw.RoutedClassifier(LogisticRegression(), **settings).fit(X, y)
    slower = Speed(1e-7, 3e-7, 2e-7, 0.9)
    monkeypatch.setattr("gatewise.evaluate.timing.measure_speed", lambda *_, **__: slower)
    with pytest.warns(UserWarning, match="Routing saves no time here"):
        gw.RoutedClassifier(NearestCentroid(), **settings).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reference": LogisticRegression()}, "many compiled trees"),
        ({"gate": "linear"}, "own conf"),
    ],
)
def test_an_early_exit_that_cannot_be_had_is_refused(forest, settings, message):
    with pytest.raises(ValueError, match=message):
        gw.RoutedClassifier(**{"reference": forest} | settings, **EXIT).fit(*draw(300))


def test_a_wide_table_is_screened_and_binned_without_changing_the_trees():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 300)).round(2)
    y = X[:, 7] + X[:, 250] ** 2
    X[rng.random(1500) < 0.1, 7] = np.nan
    binned = Binned(X, y, seed=0, n_kept=2)
    assert len(binned.columns) == 100
    assert {7, 250, 298, 299} <= set(binned.columns)
    booster = HistGradientBoostingRegressor(max_iter=5).fit(binned.bins, y)
    np.testing.assert_allclose(binned.compile(booster).raw(X)[:, 0], booster.predict(binned.bins))


def test_the_default_forests_leaves_are_smaller_than_a_class():
    forest = default_forest(14_000, 16, 1000)
    assert (forest.min_samples_leaf, forest.n_estimators) == (1, 20)
