"""Intervals in batch: their guarantees, their ends and their refusals."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr
from sklearn.datasets import make_friedman1
from sklearn.neighbors import KNeighborsRegressor

import gatewise as gw
from gatewise.core.errors import InputError

GOLDEN = Path(__file__).parents[1] / "golden" / "v2"
ZEROS, ERRORS = np.zeros(19), np.arange(1.0, 20.0)
WHOLE_LINE = [-np.inf, np.inf]


def true_coverage(intervals, mean, spread):
    """Return each interval's chance to hold a normal value."""
    return ndtr((intervals[:, 1] - mean) / spread) - ndtr((intervals[:, 0] - mean) / spread)


@pytest.mark.parametrize(
    "inputs",
    [
        lambda x: {"prediction": x + 0.3},
        lambda x: {"prediction": x + 0.3, "scale": x**2},
        lambda x: {"prediction": np.c_[x - 3, 4 * x]},
        lambda x: {"prediction": np.c_[x, 1.5 * x], "scale": x},
    ],
    ids=["absolute", "normalised", "quantile", "normalised quantile"],
)
def test_coverage_is_exact_with_few_rows_and_a_wrong_model(inputs):
    """Of 14 scores the 12th is taken, which covers 12/15. One rank less would give 0.733."""
    rng, found = np.random.default_rng(0), []
    for _ in range(1000):
        x, new = rng.uniform(0.5, 2, 14), rng.uniform(0.5, 2, 50)
        intervals = gw.ConformalIntervals(0.2).fit(y=rng.normal(x, x), **inputs(x))
        found.append(true_coverage(intervals.predict(**inputs(new)), new, new).mean())
    assert np.mean(found) == pytest.approx(0.8, abs=0.01)


def test_each_group_is_covered_only_with_by(reloaded):
    spread = np.repeat([1, 10], [18_000, 4000])
    y, zeros = np.random.default_rng(0).normal(0, spread), np.zeros(len(spread))
    grouped = reloaded(gw.ConformalIntervals().fit(zeros, y, by=spread))
    found = grouped.predict([0, 0, 0], by=[1, 10, 5])
    assert true_coverage(found[:2], 0, np.array([1, 10])) == pytest.approx(0.9, abs=0.012)
    assert found[2].tolist() == WHOLE_LINE
    assert true_coverage(gw.ConformalIntervals().fit(zeros, y).predict([0]), 0, 10) < 0.6


def test_true_weights_restore_coverage_under_a_shift():
    """Inputs move from N(0, 1) to N(1, 1), so the density ratio is proportional to exp(x)."""
    rng, plain, weighted = np.random.default_rng(0), [], []
    for _ in range(200):
        x, new = rng.normal(size=1000), rng.normal(1, size=200)
        held_out, zeros = (np.zeros(1000), rng.normal(0, np.exp(x))), np.zeros(200)
        found = gw.ConformalIntervals().fit(*held_out).predict(zeros)
        plain.append(true_coverage(found, 0, np.exp(new)).mean())
        intervals = gw.ConformalIntervals().fit(*held_out, weights=np.exp(x))
        found = intervals.predict(zeros, weights=np.exp(new))
        weighted.append(true_coverage(found, 0, np.exp(new)).mean())
    assert np.mean(plain) < 0.75
    assert 0.895 < np.mean(weighted) < 0.92


def test_intervals_after_a_routed_regressor_cover_each_route():
    X, y = make_friedman1(13_000, 5, noise=1, random_state=0)
    train, held, test = np.split(np.arange(len(y)), [3000, 8000])
    model = gw.RoutedRegressor(KNeighborsRegressor(), max_error_growth=0.05, surrogate="linear")
    model.fit(X[train], y[train])
    intervals = gw.ConformalIntervals().fit(
        model.predict(X[held]), y[held], by=model.route(X[held])
    )
    routed = model.route(X[test])
    found = intervals.predict(model.predict(X[test]), by=routed)
    assert 0.1 < routed.mean() < 0.9
    for rows in (routed, ~routed):
        assert gw.metrics.interval_coverage(found[rows], y[test][rows]) == pytest.approx(
            0.9, abs=0.03
        )


def test_the_ends_match_the_formula_across_blocks():
    rng = np.random.default_rng(0)
    bands, scale = np.sort(rng.normal(size=(70_001, 2))), rng.uniform(1, 2, 70_001)
    y = rng.normal(size=99)
    scores = np.maximum(bands[:99, 0] - y, y - bands[:99, 1]) / scale[:99]
    intervals = gw.ConformalIntervals().fit(bands[:99], y, scale=scale[:99])
    assert intervals.threshold_ == np.sort(scores)[89]
    expected = bands + np.outer(scale, [-1, 1]) * intervals.threshold_
    np.testing.assert_allclose(intervals.predict(bands, scale=scale), expected, atol=1e-13)


def test_a_tied_value_is_never_lost_to_rounding():
    for prediction, y, scale in np.random.default_rng(0).lognormal(0, 3, (500, 3)):
        intervals = gw.ConformalIntervals(0.5).fit([prediction], [y], scale=[scale])
        ((lower, upper),) = intervals.predict([prediction], scale=[scale])
        assert lower <= y <= upper


def test_a_band_that_shrinks_to_nothing_becomes_its_middle():
    intervals = gw.ConformalIntervals().fit([[-5, 5]] * 19, ZEROS)
    np.testing.assert_allclose(intervals.predict([[0, 20], [0, 2]]), [[5, 15], [1, 1]])


def test_a_row_with_a_missing_value_gets_the_whole_line():
    intervals = gw.ConformalIntervals().fit(pl.DataFrame({"p": ZEROS}), ERRORS, scale=ZEROS + 1)
    found = intervals.predict([None, np.inf, 1, 1], scale=[1, 1, np.nan, 2])
    np.testing.assert_allclose(found, [WHOLE_LINE] * 3 + [[-35, 37]])
    assert intervals.predict([], scale=[]).shape == (0, 2)


def test_too_few_rows_warn_and_give_the_whole_line():
    with pytest.warns(UserWarning, match="needs 9 calibration rows in group 'b', and there are 8"):
        intervals = gw.ConformalIntervals().fit(ZEROS, ERRORS, by=["a"] * 11 + ["b"] * 8)
    np.testing.assert_allclose(intervals.predict([0, 0], by=["a", "b"]), [[-11, 11], WHOLE_LINE])


@pytest.mark.parametrize("kind", [gw.ConformalIntervals, gw.OnlineIntervals])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prediction": np.zeros((19, 3))}, r"lower and an upper quantile; got shape \(19, 3\)"),
        ({"prediction": np.r_[ZEROS[1:], np.nan]}, "prediction must be a finite .* at row 18"),
        ({"prediction": ["a"] * 19}, "prediction must hold numbers"),
        ({"y": ERRORS[1:]}, "y must have one value a row, 19"),
        ({"y": ERRORS * 1e200}, "y must be a finite number"),
        ({"y": [None] * 19}, "y must be a finite number"),
        ({"scale": ZEROS}, "scale must be positive"),
        ({"scale": ZEROS + np.inf}, "scale must be a finite number"),
        ({"weights": -ERRORS}, "weights must be from 0"),
    ],
)
def test_bad_calibration_rows_are_refused(kind, change, message):
    with pytest.raises(InputError, match=message):
        kind().fit(**{"prediction": ZEROS, "y": ERRORS} | change)


@pytest.mark.parametrize("name", ["scale", "by", "weights"])
def test_predict_takes_what_fit_took(name):
    given = {name: ZEROS + 1}
    for at_fit, at_predict in [(given, {}), ({}, given)]:
        with pytest.raises(InputError, match=f"{name} must be given to both"):
            gw.ConformalIntervals().fit(ZEROS, ERRORS, **at_fit).predict(ZEROS, **at_predict)
    with pytest.raises(InputError, match="one number a row, as in fit"):
        gw.ConformalIntervals().fit(ZEROS, ERRORS).predict([[0, 1]])


def test_the_metrics_refuse_what_are_not_intervals():
    assert gw.metrics.interval_width([[0, 1], [2, 5]]) == 2
    for bad in ([1, 2], [[2, 1]], [[np.nan, 1]]):
        with pytest.raises(InputError, match="intervals must"):
            gw.metrics.interval_width(bad)


def test_the_golden_file_gives_its_intervals():
    """Group "a" had the normalised errors 1 to 19, and group "b" 11 to 29, all of weight 1."""
    intervals = gw.load(GOLDEN / "conformal_intervals.gw")
    found = intervals.predict([100] * 3, scale=[1, 2, 1], by=["a", "b", "a"], weights=[1, 1, 50])
    np.testing.assert_allclose(found, [[82, 118], [44, 156], WHOLE_LINE])
    assert "normalised errors, calibrated on 38 rows" in intervals.describe()
