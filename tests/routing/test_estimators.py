import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gatewise as gw
from gatewise.evaluate.timing import measure_speed
from gatewise.training.importing.estimators import default_forest

QUICK = {"synthetic_budget": 6000}


def truth(X):
    """Smooth on the left, and too rough for a small model on the right."""
    return 3 * X[:, 0] + X[:, 1] + (X[:, 0] > 0.6) * 2 * np.sin(300 * X[:, 1] * X[:, 2])


def draw(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, truth(X) + rng.normal(0, 0.1, n_rows)


def mixed_table(build, n_rows, seed=0):
    X, _ = draw(n_rows, seed)
    colour = np.array(["red", "green", "blue"])[(X[:, 1] * 3).astype(int)]
    table = build(
        {"size": X[:, 0], "colour": colour, "age": np.where(X[:, 2] < 0.1, np.nan, X[:, 2])}
    )
    return table, 3 * X[:, 0] + (colour == "green")


class Counting:
    def __init__(self):
        self.n_rows = 0

    def __call__(self, X):
        self.n_rows += len(X)
        return truth(X)


@pytest.fixture(scope="module")
def model():
    return gw.RoutedRegressor(truth, tolerance=0.4, **QUICK).fit(*draw(3000))


@parametrize_with_checks(
    [
        gw.RoutedRegressor(RandomForestRegressor(4), tolerance=0.5, synthetic_budget=300),
        gw.RoutedClassifier(RandomForestClassifier(4), synthetic_budget=300),
    ],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "copies of a row count once, by design"
    },
)
def test_scikit_learns_contract(estimator, check):
    check(estimator)


def test_each_row_gets_the_answer_of_the_model_it_is_routed_to(model):
    X, y = draw(5000, seed=1)
    routed = model.route(X)
    assert 0.55 < routed.mean() < 0.95
    assert 1 - model.is_safe(X, y)[routed].mean() < 0.11
    expected = np.where(routed, model.surrogate_.predict(X), truth(X))
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    np.testing.assert_array_equal(model.decide(X, escalate=False).prediction.mask, ~routed)


def test_a_row_alone_equals_itself_in_a_batch(model):
    X, _ = draw(40, seed=1)
    alone = np.array([model.decide(row[None]) for row in X])[:, :, 0]
    np.testing.assert_array_equal(alone.T, model.decide(X))
    assert model.predict(X[:0]).shape == (0,)


def test_prediction_needs_little_memory(model):
    X = draw(1_500_000, seed=1)[0].astype("f4")
    tracemalloc.start()
    output = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * output.nbytes + 16e6


def test_false_certificates_stay_within_delta_end_to_end():
    new, labels = draw(40_000, seed=999)
    runs, n_false, shares = 50, 0, []
    for seed in range(runs):
        fitted = gw.RoutedRegressor(truth, tolerance=0.4, surrogate="linear", gate="linear")
        routed = fitted.fit(*draw(1000, seed)).route(new)
        n_false += routed.any() and 1 - fitted.is_safe(new, labels)[routed].mean() > 0.1
        shares.append(routed.mean())
    assert n_false / runs <= 0.1 + 3 * np.sqrt(0.09 / runs)
    assert np.mean(shares) > 0.4


@pytest.mark.parametrize(("budget", "extra"), [(None, 0), (500, 500), (9000, 9000)])
def test_a_callable_is_asked_once_a_row_and_then_only_on_escalation(budget, extra):
    reference, (new, _) = Counting(), draw(500, seed=1)
    fitted = gw.RoutedRegressor(reference, tolerance=0.4, synthetic_budget=budget).fit(*draw(1500))
    assert reference.n_rows == 1500 + extra
    measure_speed(fitted.policy_, new)
    fitted.predict(new)
    assert 0 < reference.n_rows - 1500 - extra == (~fitted.route(new)).sum() < 500


def test_an_unknown_trained_estimator_gets_no_synthetic_rows():
    class Remote:
        predict = Counting()

    gw.RoutedRegressor(Remote(), tolerance=0.4).fit(*draw(500))
    assert Remote.predict.n_rows == 500


@pytest.mark.parametrize("wrap", [lambda forest: forest, FrozenEstimator])
def test_a_trained_reference_is_never_refitted_even_after_clone(wrap):
    (X, y), forest = draw(600), RandomForestRegressor(5).fit(*draw(200, seed=5))
    fitted = clone(gw.RoutedRegressor(wrap(forest), tolerance=1, **QUICK)).fit(X, y)
    np.testing.assert_array_equal(fitted.reference_.predict(X), forest.predict(X))
    assert not fitted.certificate_.notes


def test_a_reference_that_saw_the_calibration_rows_is_pointed_out():
    X, y = draw(1000)
    fitted = gw.RoutedRegressor(RandomForestRegressor(20).fit(X, y), tolerance=1, **QUICK).fit(X, y)
    assert "If it was trained on those rows" in str(fitted.certificate_)


def test_a_trained_surrogate_needs_rows_held_out():
    (X, y), (X_cal, y_cal) = draw(1000), draw(1000, seed=1)
    unfitted = gw.RoutedRegressor(truth, tolerance=0.4, surrogate=LinearRegression().fit(X, y))
    with pytest.raises(ValueError, match="surrogate is already trained"):
        unfitted.fit(X, y)
    assert unfitted.fit(X, y, X_cal=X_cal, y_cal=y_cal).certificate_.routed_share > 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"surrogate": "tree"},
        {"surrogate": "kernel"},
        {"surrogate": "cart", "gate": "platt"},
        {"surrogate": KNeighborsRegressor(15)},
        {"gate": LogisticRegression()},
        {"gate_reads_surrogate": False},
        {"loss": lambda y, answer: (y - answer) ** 2, "tolerance": 0.2},
    ],
    ids=" ".join,
)
def test_each_option_routes_within_alpha(options):
    fitted = gw.RoutedRegressor(truth, **{"tolerance": 0.4, **QUICK} | options).fit(*draw(3000))
    X, y = draw(4000, seed=1)
    prediction, routed, _ = fitted.decide(X)
    assert routed.mean() > 0.4
    assert 1 - fitted.is_safe(X, y)[routed].mean() < 0.115
    np.testing.assert_allclose(prediction, np.where(routed, fitted.surrogate_.predict(X), truth(X)))


def test_the_readable_tree_is_one_small_tree():
    fitted = gw.RoutedRegressor(truth, tolerance=0.4, surrogate="tree", **QUICK).fit(*draw(600))
    assert fitted.surrogate_.estimator.get_n_leaves() <= 256


def test_a_negative_tolerance_routes_where_the_surrogate_is_better():
    X, _ = draw(2000)
    fitted = gw.RoutedRegressor(
        lambda A: A[:, 1] + (A[:, 0] > 0.5), tolerance=-0.5, surrogate=LinearRegression()
    )
    routed = fitted.fit(X, X[:, 1]).route(X)
    assert routed[X[:, 0] > 0.55].mean() > 0.95
    assert routed.mean() < 0.6


def test_without_labels_agreement_is_certified():
    fitted, (X, _) = gw.RoutedRegressor(truth, tolerance=0.4).fit(draw(3000)[0]), draw(3000, seed=1)
    assert "differ from the reference's answer by more than 0.4" in fitted.certificate_.statement
    assert (np.abs(fitted.predict(X) - truth(X)) > 0.4).sum() < 0.11 * fitted.route(X).sum()


def test_logged_answers_stand_in_for_the_reference():
    X, y = draw(2000)
    table = pl.DataFrame(X, ["a", "b", "c"]).with_columns(theirs=truth(X))
    fitted = gw.RoutedRegressor("theirs", tolerance=0.4).fit(table, y)
    routed = fitted.route(table.drop("theirs"))
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(fitted.predict(table)[~routed], truth(X)[~routed])
    with pytest.raises(ValueError, match="reference .* is not at hand"):
        fitted.predict(table.drop("theirs"))
    same = gw.RoutedRegressor(tolerance=0.4).fit(X, y, answers=truth(X))
    assert same.certificate_ == fitted.certificate_


@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "reference",
    [
        RandomForestRegressor(10),
        LinearRegression(),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["colour"]), (StandardScaler(), ["size"])),
            LinearRegression(),
        ),
    ],
    ids=["forest", "bare", "pipeline"],
)
def test_categories_and_gaps_need_no_preparation(build, reference):
    fitted = gw.RoutedRegressor(reference, tolerance=0.3, surrogate="boosted", **QUICK).fit(
        *mixed_table(build, 900)
    )
    new, y = mixed_table(build, 500, seed=1)
    assert fitted.route(new).mean() > 0.8
    assert np.abs(fitted.predict(new[["age", "colour", "size"]]) - y).mean() < 0.15


@pytest.mark.parametrize("labels", [["no", "definitely"], [3, 1, 2], list("abcdefghij")])
def test_a_classifier_answers_in_the_users_labels(labels):
    rng = np.random.default_rng(0)
    X = rng.random((2500, 3))
    y = np.array(labels)[((X[:, 0] + rng.normal(0, 0.03, 2500)) % 1 * len(labels)).astype(int)]
    fitted = gw.RoutedClassifier(
        RandomForestClassifier(30), alpha=0.05, surrogate="boosted", **QUICK
    ).fit(X[500:], y[500:])
    (prediction, routed, _), proba = fitted.decide(X[:500]), fitted.predict_proba(X[:500])
    assert routed.mean() > 0.5
    assert (prediction == y[:500]).mean() > 0.65
    np.testing.assert_array_equal(fitted.classes_[proba.argmax(axis=1)], prediction)
    np.testing.assert_allclose(proba.sum(axis=1), 1)


def test_a_reference_with_its_own_decision_threshold_keeps_it():
    X, y = draw(600)
    reference = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, y > 2)
    fitted = gw.RoutedClassifier(reference, alpha=0.001, **QUICK).fit(X, y > 2)
    np.testing.assert_array_equal(fitted.predict(X), reference.predict(X))


@pytest.mark.parametrize(
    ("unfitted", "message"),
    [
        (gw.RoutedClassifier(tolerance=1), "allows every mistake"),
        (
            gw.RoutedClassifier(
                LogisticRegression(), tolerance=5, loss=lambda y, a: 5.0 * (y != a)
            ),
            "allows every",
        ),
        (gw.RoutedClassifier(lambda X: np.full(len(X), "1")), "Spell them alike"),
        (gw.RoutedRegressor(tolerance=np.inf), "tolerance must be a finite"),
        (gw.RoutedRegressor(tolerance=1, surrogate="bush"), "surrogate must be one of"),
        (gw.RoutedRegressor(lambda X: 1.0, tolerance=1), "one answer a row"),
        (gw.RoutedRegressor(truth, tolerance=1, loss=lambda y, a: 0.0), "not an average"),
        (gw.RoutedRegressor(tolerance=1, calibration_size=200), "too few to hold 200 out"),
        (gw.RoutedRegressor(tolerance=1, certify_by="town"), "certify_by must be a column"),
    ],
)
def test_unsound_setups_are_refused(unfitted, message):
    with pytest.raises(ValueError, match=message):
        unfitted.fit(draw(200)[0], np.arange(200) % 2)


def test_a_failed_refit_leaves_the_old_model_whole():
    X, y = draw(1000)
    fitted = gw.RoutedRegressor(truth, tolerance=0.4).fit(X, y)
    before = fitted.predict(X)
    with pytest.raises(ValueError, match="y must not hold NaN or inf; got nan at row 0"):
        fitted.fit(X, y * np.nan)
    np.testing.assert_array_equal(fitted.predict(X), before)


def test_routing_nothing_is_a_result_that_saves_no_time():
    X, y = draw(30)
    fitted = gw.RoutedRegressor(RandomForestRegressor(5), tolerance=1, **QUICK).fit(X, y)
    assert "too few" in fitted.certificate_.advice
    np.testing.assert_array_equal(fitted.predict(X), fitted.reference_.predict(X))
    assert measure_speed(fitted.policy_, X).describe().startswith("Routing saves no time")


def test_the_default_forest_shrinks_on_large_tables():
    assert default_forest(1100, 7, None).n_estimators == 1500
    large = default_forest(5_000_000, 7, None)
    assert large.n_estimators * large.max_samples / large.min_samples_leaf <= 3_200_000
