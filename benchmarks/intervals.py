"""Prediction intervals beside MAPIE: the same ends, speed, and a drifting series.

Both libraries get finished predictions, so that neither pays for a model.
"""

import argparse
import logging
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.regression import (
    ConformalizedQuantileRegressor,
    SplitConformalRegressor,
    TimeSeriesRegressor,
)
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

import gatewise as gw
from benchmarks.harness import print_table, race, resume

ALPHA, WINDOW = 0.1, 2048
SCORES = ("absolute", "normalised", "quantile")
POINT, SCALE, LOW, HIGH = range(4)

# The series' rows, in time order. Choices are made on the validation rows alone.
TRAIN, HELD_OUT = slice(5000), slice(5000, 5000 + WINDOW)
PARTS = {"validation": slice(HELD_OUT.stop, 17_000), "test": slice(17_000, None)}
LAGS = (1, 2, 3, 48, 336)  # in half hours
MAPIE_STEPS = (0.005, 0.02)


class Given(RegressorMixin, BaseEstimator):
    """A regressor whose prediction is one column of its input."""

    def __init__(self, column=POINT):
        self.column = column

    def fit(self, X=None, y=None):
        self.fitted_ = self.n_features_in_ = 4
        return self

    def predict(self, X):
        return X[:, self.column]


def mapie_intervals(score, held, y, new):
    if score == "quantile":
        models = [Given(column).fit() for column in (LOW, HIGH, POINT)]
        model = ConformalizedQuantileRegressor(models, 1 - ALPHA, prefit=True).conformalize(held, y)
        return model.predict_interval(new, symmetric_correction=True)[1][:, :, 0]
    if score == "normalised":
        score = ResidualNormalisedScore(Given(SCALE).fit(), prefit=True)
    model = SplitConformalRegressor(Given().fit(), 1 - ALPHA, score).conformalize(held, y)
    return model.predict_interval(new)[1][:, :, 0]


def our_inputs(score, table):
    prediction = table[:, LOW:] if score == "quantile" else table[:, POINT]
    scale = table[:, SCALE].copy() if score == "normalised" else None
    return {"prediction": prediction.copy(), "scale": scale}


def our_intervals(held, y, new):
    return gw.ConformalIntervals(ALPHA).fit(y=y, **held).predict(**new)


def housing(data):
    """Return four boosters' predictions of house values, and the values, on rows new to them."""
    frame = pl.read_parquet(data / "california_housing" / "california_housing.parquet")
    table = np.random.default_rng(0).permutation(frame.select(pl.selectors.numeric()).to_numpy())
    (X, new), (y, values) = np.split(table[:, :-1], 2), np.split(table[:, -1].astype(float), 2)
    booster = partial(HistGradientBoostingRegressor, max_iter=50, random_state=0)
    point = booster().fit(X, y)
    models = [point, booster(loss="poisson").fit(X, np.abs(y - point.predict(X)))]
    models += [booster(loss="quantile", quantile=q).fit(X, y) for q in (ALPHA / 2, 1 - ALPHA / 2)]
    return np.column_stack([model.predict(new) for model in models]), values


def agreement(data):
    table, y = housing(data)
    (held, new), (y, truth), rows = np.split(table, 2), np.split(y, 2), []
    for score in SCORES:
        ours = our_intervals(our_inputs(score, held), y, our_inputs(score, new))
        gap = np.abs(ours - mapie_intervals(score, held, y, new)).max() / np.abs(ours).max()
        coverage, width = gw.metrics.interval_coverage(ours, truth), gw.metrics.interval_width(ours)
        rows.append([score, len(new), f"{gap:.0e}", f"{coverage:.3f}", f"{width:.4g}"])
    print_table(["Score", "Rows", "Largest relative gap to MAPIE", "Coverage", "Width"], rows)


def simulate(n_rows):
    rng = np.random.default_rng(n_rows)
    point, scale = rng.normal(size=n_rows), rng.uniform(0.5, 2, n_rows)
    return np.c_[point, scale, point - scale, point + scale], rng.normal(point, scale)


def speed():
    (held, y), rows = simulate(10_000), []
    for score in SCORES:
        for n_rows in (1, 10_000, 1_000_000):
            new, _ = simulate(n_rows)
            rivals = {
                "ours": partial(our_intervals, our_inputs(score, held), y, our_inputs(score, new)),
                "mapie": partial(mapie_intervals, score, held, y, new),
            }
            rows.append(timed(f"{score}: calibrate, then {n_rows:,} rows", rivals))
    log = *(column[:WINDOW] for column in (held, y)), *simulate(200)
    for name, ours in (("predict and update", our_loop), ("replay", our_replay)):
        rivals = {"ours": partial(ours, *log), "mapie": partial(mapie_adaptive, 0.02, *log)}
        rows.append(timed(f"stream: calibrate, then {name} 200 rows", rivals))
    print_table(["Task", "gatewise, ms", "MAPIE, ms", "Ratio"], rows)


def timed(task, rivals):
    race(rivals, rounds=1)
    ours, theirs = race(rivals, rounds=9).values()
    return [task, f"{1e3 * ours:.3g}", f"{1e3 * theirs:.3g}", f"{theirs / ours:.1f}×"]


def mapie_adaptive(step, held, y, new, truth):
    """Run MAPIE's adaptive conformal inference, with its default score: the signed error.

    With the absolute error it raises an error once its level is too low for the window.
    """
    model = TimeSeriesRegressor(Given().fit(), method="aci", cv="prefit").fit(held, y)
    found = np.empty((len(new), 2))
    for t in range(len(new)):
        row, value = new[t : t + 1], truth[t : t + 1]
        ends = model.predict(row, confidence_level=1 - ALPHA, allow_infinite_bounds=True)[1]
        found[t] = ends.ravel()
        model.adapt_conformal_inference(row, value, gamma=step)
        model.update(row, value)
    return found


def our_loop(held, y, new, truth):
    stream = gw.OnlineIntervals(ALPHA).fit(held[:, POINT], y)
    for prediction, value in zip(new[:, POINT], truth, strict=True):
        stream.predict(prediction)
        stream.update(value)


def our_replay(held, y, new, truth, **settings):
    return gw.OnlineIntervals(ALPHA, **settings).fit(held[:, POINT], y).replay(new[:, POINT], truth)


def forecasts(data, column, part):
    """Return held-out and later forecasts of a series, from a ridge model fitted once."""
    series = pl.read_parquet(data / "elec2" / "elec2.parquet")[column].to_numpy().astype(float)
    X, y = np.column_stack([np.roll(series, lag) for lag in LAGS])[max(LAGS) :], series[max(LAGS) :]
    table = np.tile(Ridge(1e-3).fit(X[TRAIN], y[TRAIN]).predict(X)[:, None], 4)
    return table[HELD_OUT], y[HELD_OUT], table[PARTS[part]], y[PARTS[part]]


def quality(method, log):
    found, truth = method(*log), log[-1]
    (lower, upper), widths = found.T, np.ptp(found, axis=1)
    outside = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    worst = 1 - np.convolve(outside > 0, np.ones(500), "valid").max() / 500
    finite = np.isfinite(widths)
    shares = f"{(outside == 0).mean():.4f}", f"{worst:.3f}", f"{1 - finite.mean():.2%}"
    return [*shares, f"{widths[finite].mean():.5f}", f"{np.median(widths):.5f}"]


def drift(data, part):
    methods = {
        "split, never updated": lambda held, y, new, _: our_intervals(
            our_inputs("absolute", held), y, our_inputs("absolute", new)
        ),
        "OnlineIntervals": our_replay,
        "OnlineIntervals, step 0.005": partial(our_replay, step=0.005),
    }
    methods |= {f"MAPIE ACI, step {step}": partial(mapie_adaptive, step) for step in MAPIE_STEPS}
    rows = []
    for column in ("nswdemand", "nswprice"):
        log = forecasts(data, column, part)
        for name, method in methods.items():
            found = resume("intervals", f"{part} {column} {name}", partial(quality, method, log))
            rows.append([column, name, *found])
    print(f"{len(log[-1]):,} {part} rows")
    header = ["Coverage", "Worst 500", "Infinite", "Mean finite width", "Median width"]
    print_table(["Series", "Method", *header], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["agreement", "speed", *PARTS])
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="FOLDER")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="mapie")
    logging.disable(logging.INFO)  # MAPIE logs each call that has crossed quantiles
    if arguments.table == "speed":
        speed()
    elif arguments.table == "agreement":
        agreement(arguments.data)
    else:
        drift(arguments.data, arguments.table)


if __name__ == "__main__":
    main()
