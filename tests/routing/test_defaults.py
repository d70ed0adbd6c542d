"""A true certificate must not come with a harmful result."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import gatewise as gw

QUICK = {"synthetic_budget": 6000, "surrogate": "boosted"}


def risk(X, base=0.0):
    return expit(base + 2 * X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3])


def draw(n_rows, seed=0, base=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, (rng.random(n_rows) < risk(X, base)).astype(int)


@pytest.mark.parametrize(
    ("model", "levels"),
    [
        (gw.RoutedClassifier(), {"max_drop": 0.01}),
        (gw.RoutedClassifier(tolerance=0), {"alpha": 0.1}),
        (gw.RoutedClassifier(loss=lambda y, a: 2.0 * (y != a)), {"alpha": 0.1}),
        (gw.RoutedClassifier(keep_recall={1: 0.8}, alpha=0.2), {"alpha": 0.2, "keep_recall": 0.8}),
        (gw.RoutedRegressor(), {"max_error_growth": 0.02}),
        (gw.RoutedRegressor(tolerance=0.5), {"alpha": 0.1}),
        (gw.RoutedRegressor(tolerance=0.5, max_error_growth=0.1), {"max_error_growth": 0.1}),
    ],
)
@pytest.mark.filterwarnings("ignore:The default promise")
def test_the_default_promise(model, levels):
    model.set_params(reference=lambda X: (risk(X) > 0.5).astype(int))
    assert model.fit(*draw(900)).certificate_.levels == levels


def test_too_few_rows_for_the_default_warn_with_a_level_that_would_do():
    model = gw.RoutedClassifier(LogisticRegression(), **QUICK)
    with pytest.warns(UserWarning, match=r"max_drop=0.01, cannot be.*or max_drop=0\.0\d+\."):
        assert not model.fit(*draw(300)).route(draw(50, seed=1)[0]).any()


@pytest.mark.parametrize("promise", [{}, {"alpha": 0.1}, {"keep_recall": {1: 0.9}}])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_rare_class_keeps_its_recall(promise, labelled):
    def reference(X):
        return (risk(X, -6) > 0.5).astype(int)

    (X, _), (new, _) = draw(14_000), draw(40_000, seed=1)
    model = gw.RoutedClassifier(reference, surrogate="tree", **promise)
    prediction, routed, _ = model.fit(X, reference(X) if labelled else None).decide(new)
    assert prediction[reference(new) == 1].mean() > 0.88
    assert routed.mean() > 0.5


@pytest.mark.parametrize(
    ("n_classes", "surrogate"), [(2, "auto"), (2, "tree"), (3, "auto"), (8, "auto")]
)
def test_probabilities_stay_close_to_the_references(n_classes, surrogate):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(9000, 3)), rng.normal(size=(3, n_classes))

    def reference(X):
        return softmax(np.tanh(X) @ weights * 2, axis=1)

    y = rng.multinomial(1, reference(X)).argmax(axis=1)
    model = gw.RoutedClassifier(reference, alpha=0.2, surrogate=surrogate, synthetic_budget=6000)
    proba = model.fit(X[:4000], y[:4000]).predict_proba(X[4000:])
    assert model.route(X[4000:]).mean() > (0.5 if surrogate == "auto" else 0.2)
    growth = 1.03 if surrogate == "auto" else 1.04  # the tree is at the guard's limit, give or take
    assert log_loss(y[4000:], proba) < growth * log_loss(y[4000:], reference(X[4000:]))
    assert np.abs(proba - reference(X[4000:])).mean() < 0.04


def test_a_surrogate_decides_at_the_references_own_threshold():
    X, y = draw(3000)
    reference = FixedThresholdClassifier(LogisticRegression(), threshold=0.7).fit(X, y)
    model = gw.RoutedClassifier(reference, **QUICK).fit(X)
    assert np.mean(model.surrogate_.predict(X) == reference.predict(X)) > 0.97
    assert np.abs(model.predict_proba(X) - reference.predict_proba(X)).mean() < 0.02


@pytest.mark.parametrize("surrogate", ["auto", "linear", LinearRegression()])
def test_predictions_stay_in_the_references_range(surrogate):
    def reference(X):
        return np.exp(X[:, 0]) * (X[:, 1] > 0)

    model = gw.RoutedRegressor(reference, tolerance=5, surrogate=surrogate).fit(draw(2000)[0])
    prediction, routed, _ = model.decide(draw(2000, seed=1)[0])
    assert (prediction.min(), routed.mean() > 0.5) == (0, True)


@pytest.mark.parametrize("promise", [{"alpha": 0.1}, {"max_drop": 0.05}])
@pytest.mark.parametrize("drifts", [False, True])
def test_rows_in_the_order_of_a_date_must_keep_the_promise_on_the_latest(promise, drifts):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(5000), "at": pd.date_range("2010", periods=5000)})
    safe = rng.random(5000) > np.where((np.arange(5000) > 3500) & drifts, 0.25, 0.015)
    router = gw.Router(**promise).fit(table[:4000][::-1], safe[:4000][::-1])
    routed = router.route(table[4000:])
    assert (routed & ~safe[4000:]).mean() < 0.065  # routing all would lose 0.25
    assert drifts or routed.mean() > 0.9
    assert "latest 600 were kept out of training" in str(router.certificate_)


def test_calibration_rows_that_skipped_a_scaler_are_refused():
    (X, y), (X_cal, y_cal) = draw(500), draw(500, seed=1)
    pipeline = make_pipeline(MinMaxScaler(), gw.Router())
    with pytest.raises(ValueError, match="plainly not like X"):
        pipeline.fit(X, y, router__X_cal=X_cal, router__safe_cal=y_cal)


def test_the_same_rows_do_not_certify_a_second_level(tmp_path):
    (X, y), fresh = draw(2000), draw(600, seed=1)
    router = (
        gw.Router(0.3).fit(X, y).calibrate(*fresh).calibrate(*fresh).calibrate(*draw(600, seed=2))
    )
    gw.save(router, tmp_path / "m.gw")
    for rows in (fresh, (X[(held := router.fit(X, y).calibration_rows_)], y[held])):
        with pytest.raises(ValueError, match="list of levels"):
            gw.load(tmp_path / "m.gw").set_params(alpha=0.35).calibrate(*rows)
    assert router.set_params(alpha=0.35).calibrate(*fresh).certificate_.alpha == 0.35


def test_a_slightly_moved_decision_threshold_is_not_taken_back(tmp_path):
    X, y = draw(2000)
    reference = FixedThresholdClassifier(LogisticRegression(), threshold=0.5).fit(X, y)
    gw.save(gw.RoutedClassifier(reference, **QUICK).fit(X), tmp_path / "m.gw")
    assert gw.load(tmp_path / "m.gw", reference=reference).predict(X).shape == (2000,)
    with pytest.raises(ValueError, match="answers differently"):
        gw.load(tmp_path / "m.gw", reference=copy.deepcopy(reference).set_params(threshold=0.51))


def test_levels_can_be_looked_at_and_then_chosen(tmp_path):
    (X, y), (new, new_y) = draw(6000), draw(3000, seed=1)
    model = gw.RoutedClassifier(
        lambda X: (risk(X) > 0.5).astype(int), surrogate="linear", max_drop=[0.05, 0.01]
    ).fit(X, y)
    strict, loose = model.options_.values()
    assert model.certificate_ == strict
    assert strict.routed_share < loose.routed_share
    assert strict.effect.lost < loose.effect.lost < 0.05
    gw.save(model.select(0.05), tmp_path / "m.gw")
    assert gw.load(tmp_path / "m.gw").route(new).mean() == pytest.approx(
        loose.routed_share, abs=0.04
    )
    assert model.calibrate(new, new_y).certificate_.level == 0.05


def test_every_summary_shows_the_quality_lost_and_a_direct_rival(tmp_path):
    (X, y), (new, new_y) = draw(3000), draw(2000, seed=1)
    model = gw.RoutedClassifier(RandomForestClassifier(20), max_drop=[0.02, 0.05], **QUICK).fit(
        X, y
    )
    result = gw.compare(model, new, new_y)
    assert result["certified"].quality == pytest.approx(model.score(new, new_y))
    assert result["always reference"].quality == pytest.approx(
        np.mean(model.reference_.predict(new) == new_y)
    )
    assert result["small model trained directly"].quality > 0.65
    ones = next(recall for recall in result.effect.recalls if recall.label == 1)
    assert ones.change.routed == pytest.approx(model.predict(new[new_y == 1]).mean())
    gw.write_report(model, new, new_y, path=tmp_path / "r.html")
    page, status = (tmp_path / "r.html").read_text(), gw.MonitoredRouter(model).status()
    for summary in (model.describe(), str(result), page, status.effect):
        assert all(words in summary for words in ("Accuracy: ", "Recall ", "trained directly"))
    assert "certified levels" in page


def test_the_report_is_not_green_when_a_class_is_harmed(tmp_path):
    rng = np.random.default_rng(0)
    X, labels = rng.random((6000, 2)), np.where(rng.random(6000) < 0.02, "fraud", "fine")
    safe = (labels == "fine") | (rng.random(6000) < 0.5)
    unguarded = gw.Router().fit(X[:3000], safe[:3000])
    page = gw.write_report(
        unguarded, X[3000:], safe[3000:], labels=labels[3000:], path=tmp_path / "r.html"
    )
    assert (page.mood, "harms the class 'fraud'" in page.verdict) == ("bad", True)


def test_the_mean_error_is_certified_and_shown_uncapped():
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 3))
    y = np.exp(3 * X[:, 0]) * (1 + rng.normal(0, 0.2, 12_000))
    model = gw.RoutedRegressor(RandomForestRegressor(10, min_samples_leaf=20), **QUICK)
    effect = gw.compare(model.fit(X[:9000], y[:9000]), X[9000:], y[9000:]).effect
    assert effect.overall.routed == pytest.approx(np.abs(model.predict(X[9000:]) - y[9000:]).mean())
    assert (model.certificate_.routed_share > 0.8, effect.lost < 0.02) == (True, True)
    assert "each error counting up to" in model.certificate_.statement


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (gw.RoutedRegressor(alpha=0.1), 1, "needs a `tolerance`"),
        (gw.RoutedRegressor(max_drop=0.1), 1, "use `max_error_growth`"),
        (gw.RoutedRegressor(risk), None, "needs the reference's own errors"),
        (gw.RoutedClassifier(keep_recall={"fraud": 0.9}), 1, "must name the classes 0, 1"),
    ],
)
def test_a_promise_without_a_meaning_is_refused_before_training(model, y, message):
    X, labels = draw(100)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y and labels)


def test_another_threshold_for_a_rare_class_is_not_taken_back(tmp_path):
    X, y = make_classification(4000, n_features=6, weights=[0.98], flip_y=0.005, random_state=1)
    half, lower = (
        FixedThresholdClassifier(LogisticRegression(), threshold=cut).fit(X[:2000], y[:2000])
        for cut in (0.5, 0.45)
    )
    gw.save(
        gw.RoutedClassifier(half, alpha=0.1, **QUICK).fit(X[2000:], y[2000:]), tmp_path / "m.gw"
    )
    assert gw.load(tmp_path / "m.gw", reference=half).certificate_.certified
    with pytest.raises(ValueError, match="answers differently"):
        gw.load(tmp_path / "m.gw", reference=lower)


def test_rows_that_the_user_holds_out_are_checked_for_drift_too():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(4000), "at": pd.date_range("2010", periods=4000)})
    safe = rng.random(4000) > np.where(np.arange(4000) > 3700, 0.4, 0.01)
    router = gw.Router().fit(table[:2000].sample(frac=1, random_state=0), safe[:2000])
    assert router.certificate_.routed_share == 1
    assert router.calibrate(table[2000:], safe[2000:]).certificate_.routed_share < 0.5


def test_recertifying_a_classifier_reads_right_and_wrong_as_1_and_0():
    X, y = draw(2000)
    model = gw.RoutedClassifier(LogisticRegression(), keep_recall=0.9, **QUICK).fit(X, y)
    right = {"surrogate": X[:, 0] > 0, "reference": np.ones(2000)}
    assert 0.5 < model.recertify(X[:, 0], right, labels=y).certificate_.routed_share < 0.6
    with pytest.raises(ValueError, match="pass each row's class"):
        model.recertify(X[:, 0], right)


def test_outcomes_that_would_hide_a_loss_are_refused():
    X = np.random.default_rng(0).random((1000, 2))
    quality = {"surrogate": 5 - X[:, 0], "reference": np.full(1000, 5.0)}
    router = gw.Router(max_drop=0.1, tolerance=0.2, quality_range=(1, 5)).fit(X, quality)
    with pytest.raises(ValueError, match="verdicts hide drops"):
        router.recertify(X[:, 0], np.ones(1000, bool))
    router = gw.Router().fit(X, X[:, 0] > 0.1, sample_weight=np.full(1000, 0.001))
    with pytest.raises(ValueError, match="Put both on one scale"):
        router.calibrate(X + 1e-3, X[:, 0] > 0.1, sample_weight=1 + X[:, 1])
    assert "weighted rows" in gw.MonitoredRouter(router).status().warnings[0]


def test_a_verdict_cannot_show_a_win_among_three_classes():
    X = np.random.default_rng(0).random((1500, 2))
    model = gw.RoutedClassifier(LogisticRegression(), max_drop=0.1, **QUICK)
    watched = gw.MonitoredRouter(model.fit(X, (3 * X[:, 0]).astype(int)), audit_rate=1)
    id = watched.decide([[0.05, 0.5]]).id[0]
    with pytest.raises(ValueError, match="must also give degradation.*or label"):
        watched.feedback(id, safe=True)
    assert watched.feedback(id, label=0)


def test_a_gate_that_saw_no_failure_ranks_by_the_surrogates_confidence():
    def surrogate(X):
        return softmax(np.c_[0 * X[:, 0], X[:, 0]], axis=1)

    X, X_cal = draw(300)[0], draw(2000, seed=1)[0]
    model = gw.RoutedClassifier(lambda X: 1 * (X[:, 0] > 0.2), surrogate=surrogate)
    model.fit(X[np.abs(X[:, 0]) > 0.3], X_cal=X_cal)
    assert 0.8 < model.certificate_.routed_share < 0.9
