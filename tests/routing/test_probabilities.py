"""`predict_proba` stays close to the reference's, whatever the surrogate is."""

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

import gatewise as gw
from gatewise.cli import main
from gatewise.runtime.tempering import Tempering
from gatewise.training.probabilities import Probabilities

WEIGHTS = 2 * np.random.default_rng(0).normal(size=(4, 3))


def reference(X):
    return softmax(np.reshape(X, (len(X), 4)) @ WEIGHTS, axis=1)


def too_sure(X):
    return 6 * np.log(reference(X))


def too_unsure(X):
    return 0.2 * np.log(reference(X))


def half_blind(X):
    return reference(np.reshape(X, (len(X), 4)) * [1, 1, 0.2, 0.2])


def labels_only(X):
    return half_blind(X).argmax(axis=1)


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, rng.multinomial(1, reference(X)).argmax(axis=1)


def fitted(surrogate, labelled=True, shape=(4,), **options):
    (X, y), (X_cal, y_cal) = draw(2000, 1), draw(6000, 2)
    labels = {"y": y, "y_cal": y_cal} if labelled else {}
    model = gw.RoutedClassifier(reference, surrogate=surrogate, max_drop=0.05, **options)
    return model.fit(X.reshape(-1, *shape), X_cal=X_cal.reshape(-1, *shape), **labels)


NEW, NEW_Y = draw(20_000, 3)


def growth(proba):
    return log_loss(NEW_Y, proba) / log_loss(NEW_Y, reference(NEW))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("surrogate", [too_sure, too_unsure])
def test_a_miscalibrated_model_is_tempered_at_no_cost_in_routing(surrogate, labelled):
    model, new = fitted(surrogate, labelled, shape=(2, 2)), NEW.reshape(-1, 2, 2)
    assert growth(model.surrogate_.predict_proba(new)) > 1.5
    assert model.route(new).mean() > 0.99
    assert growth(model.predict_proba(new)) < 1.03


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "surrogate", [half_blind, labels_only, DecisionTreeClassifier(max_depth=7, random_state=0)]
)
def test_the_reference_gives_the_probabilities_where_tempering_is_not_enough(surrogate, labelled):
    guarded, free = (fitted(surrogate, labelled, guard_proba=guard) for guard in (True, False))
    limit = 1.04 if labelled else 1.13
    assert growth(guarded.predict_proba(NEW)) < limit < growth(free.predict_proba(NEW))
    np.testing.assert_array_equal(guarded.predict(NEW), free.predict(NEW))
    assert guarded.route(NEW).mean() > 0.5
    assert "predict_proba uses the surrogate on only" in str(guarded.certificate_)
    assert ("Log loss against the reference:" in str(guarded.certificate_)) == (not labelled)


def test_the_command_line_can_lift_the_guard(tmp_path):
    X, y = draw(2500, 1)
    pl.DataFrame(X, ["x0", "x1", "x2", "x3"]).with_columns(y=y).write_csv(
        data := tmp_path / "t.csv"
    )
    gw.save(gw.compile(LogisticRegression().fit(NEW, NEW_Y)), known := tmp_path / "known.gw")
    line = ["fit", data, "--target", "y", "--reference", known, "--surrogate", "cart"]
    line += ["--max-drop", "0.1", "-o", tmp_path / "m.gw"]
    shares = []
    for flags in ([], ["--no-guard-proba"]):
        assert main([*map(str, line), *flags]) == 0
        shares.append(gw.load(tmp_path / "m.gw").certificate_.routed_share)
    assert shares[0] < 0.8 * shares[1]


def test_calibration_rows_change_no_score_and_no_answer():
    model = fitted(half_blind)
    before = model.score_samples(NEW), model.surrogate_.predict(NEW), model.policy_.tempering
    model.calibrate(*draw(1000, 4))
    assert not np.array_equal(model.policy_.tempering.knots, before[2].knots)
    np.testing.assert_array_equal(model.score_samples(NEW), before[0])
    np.testing.assert_array_equal(model.surrogate_.predict(NEW), before[1])
    sure = NEW[before[0] >= model.policy_.proba_threshold]
    np.testing.assert_array_equal(model.predict_proba(sure).argmax(axis=1), model.predict(sure))


def test_probabilities_that_are_close_already_are_left_alone():
    model = fitted(reference)
    assert model.route(NEW).mean() > 0.99
    np.testing.assert_array_equal(model.predict_proba(NEW), reference(NEW))


@pytest.mark.parametrize("options", [{}, {"recalibration": "platt", "guard_proba": False}])
def test_the_file_and_the_comparison_use_the_tempering(options, tmp_path):
    model = fitted(half_blind, **options)
    proba = model.predict_proba(NEW)
    assert gw.compare(model, NEW, NEW_Y).effect.log_loss.routed == pytest.approx(
        log_loss(NEW_Y, proba), rel=1e-3
    )
    gw.save(model, tmp_path / "m.gw")
    loaded = gw.load(tmp_path / "m.gw", reference=reference, surrogate=half_blind)
    assert (loaded.policy_.tempering is None, loaded.guard_proba) == (False, model.guard_proba)
    np.testing.assert_array_equal(loaded.predict_proba(NEW), proba)


def test_the_guard_is_not_flattered_by_a_fit_to_its_own_rows():
    """These probabilities are the true ones, so any gain from tempering them is overfitting."""
    gains = []
    for seed in range(20):
        (X, y), classes = draw(3200, seed), np.arange(3)
        true, scores = Probabilities(reference(X), classes, reference(X), classes, y), X[:, 0]
        tempered = true.tempered_by(true.fit_tempering(scores), scores)
        both = tempered, true.tempered_out_of_fold(scores)
        gains.append([np.diff(each.log_losses()).mean() for each in both])
    own_rows, other_rows = np.mean(gains, axis=0)
    assert other_rows < 0 < own_rows


@pytest.mark.parametrize(("y", "weights"), [(["c"], [0, 0, 1]), (None, [0.5, 0.3, 0.2])])
def test_a_class_that_the_surrogate_lacks_counts_against_it(y, weights):
    ours, theirs = np.array([[0.4, 0.6]]), np.array([[0.5, 0.3, 0.2]])
    y = None if y is None else np.array(y)
    both = Probabilities(ours, np.array(["b", "a"]), theirs, np.array(["a", "b", "c"]), y)
    expected = -np.log([[0.6, 0.4, 1e-5], theirs[0]]) @ weights
    np.testing.assert_allclose(both.log_losses()[0], expected)


@pytest.mark.parametrize(
    ("knots", "sharpness"), [([], []), ([0, 1], [1]), ([1, 0], [1, 1]), ([0], [0]), ([0], [np.nan])]
)
def test_a_damaged_tempering_is_refused(knots, sharpness):
    with pytest.raises(ValueError, match="The tempering needs"):
        Tempering(np.array(knots, float), np.array(sharpness, float), 1e-6)
