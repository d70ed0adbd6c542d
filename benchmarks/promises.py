"""What each promise routes, and what that costs in accuracy, recall or mean error."""

from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

import gatewise as gw
from benchmarks.datasets import banking77, read
from benchmarks.harness import print_table, resume
from gatewise.runtime.threads import THREADS

app = cyclopts.App()
SEEDS = (0, 1, 2, 3, 4)
DIRECT = "small model trained directly"
CLASSES = {"adult": "income", "bank_marketing": "y", "letter": "letter", "elec2": "class"}
NUMBERS = {
    "california_housing": "median_house_value",
    "diamonds": "price",
    "wine_quality": "quality",
}


def mean_over(seeds: tuple[int, ...], name: str, measure) -> np.ndarray:
    return np.mean([resume("promises", f"{name}-{s}", partial(measure, s)) for s in seeds], axis=0)


def on_a_table(data: Path, name: str, surrogate: str, seed: int) -> list[float]:
    """85% of the rows go to `fit`, which holds some out, and the others test."""
    table = read(data, name).sample(fraction=1, shuffle=True, seed=seed)
    fit, test = table[: int(0.85 * len(table))], table[int(0.85 * len(table)) :]
    if name in CLASSES:
        model = gw.RoutedClassifier(
            RandomForestClassifier(n_jobs=THREADS), max_drop=0.005, surrogate=surrogate
        )
    else:
        model = gw.RoutedRegressor(
            RandomForestRegressor(n_jobs=THREADS), max_error_growth=0.02, surrogate=surrogate
        )
    target = (CLASSES | NUMBERS)[name]
    result = gw.compare(model.fit(fit.drop(target), fit[target]), test, test[target])
    figures = [result[m].quality for m in ("certified", "always reference", DIRECT)]
    if name in CLASSES:
        figures += [
            log_loss(test[target], m.predict_proba(test)) for m in (model, model.reference_)
        ]
    return [result["certified"].routed_share, *figures]


@app.command
def tables(data: Path, seeds: tuple[int, ...] = SEEDS, surrogate: str = "boosted") -> None:
    """`max_drop=0.005` and `max_error_growth=0.02`, with a forest of 100 trees."""
    for names, form, more in ((CLASSES, ".4f", ["log loss", "the forest's"]), (NUMBERS, ".5g", [])):
        means = {
            name: mean_over(
                seeds, f"{name}-{surrogate}", partial(on_a_table, data, name, surrogate)
            )
            for name in names
        }
        print_table(
            ["table", "routed", "with routing", "the forest", DIRECT, *more],
            [[n, f"{m[0]:.3f}", *(f"{x:{form}}" for x in m[1:])] for n, m in means.items()],
        )


def rare_class(promise: dict, seed: int) -> list[float]:
    """A network learns from 25,000 rows, `fit` gets the next 15,000, and the last 20,000 test.

    For `keep_recall`, further rows calibrate, until the network has caught 150 positives.
    """
    n_rows = 100_000 if "keep_recall" in promise else 60_000
    X, y = make_classification(
        n_rows,
        n_informative=10,
        n_clusters_per_class=4,
        weights=[0.99],
        flip_y=0,
        class_sep=1.3,
        random_state=seed,
    )
    network = MLPClassifier((128, 64), max_iter=25, random_state=0).fit(X[:25_000], y[:25_000])
    held_out = {}
    if "keep_recall" in promise:
        caught = np.flatnonzero(y[40_000:-20_000] & network.predict(X[40_000:-20_000]))
        rows = slice(40_000, 40_001 + caught[149])
        held_out = {"X_cal": X[rows], "y_cal": y[rows]}
    model = gw.RoutedClassifier(network, **promise)
    model.fit(X[25_000:40_000], y[25_000:40_000], **held_out)
    positives = X[-20_000:][y[-20_000:] == 1]
    ours, theirs, alone = (m.predict(positives).mean() for m in (model, network, model.surrogate_))
    return [model.route(X[-20_000:]).mean(), ours, theirs, ours / theirs, alone]


@app.command
def rare(seeds: tuple[int, ...] = SEEDS) -> None:
    """Recall on made-up rows of which 1% are positive."""
    promises = {"default": {}, "alpha": {"alpha": 0.1}, "keep_recall": {"keep_recall": {1: 0.95}}}
    print_table(
        ["promise", "routed", "recall", "the network's", "kept", "the surrogate's alone"],
        [
            [name, *(f"{x:.3f}" for x in mean_over(seeds, name, partial(rare_class, promise)))]
            for name, promise in promises.items()
        ],
    )


def with_and_without_guard(X: np.ndarray, labels: np.ndarray, promise: dict, seed: int) -> list:
    """`certify` knows no classes unless it is given them, so it has nothing to guard."""
    fit, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [10_003])
    model = gw.RoutedClassifier(**promise).fit(X[fit], answers=labels[fit])
    held = fit[model.calibration_rows_]
    safe = model.is_safe(X[held], answers=labels[held])
    bare = gw.certify(model.score_samples(X[held]), safe, **promise)
    scores, routed = model.assess(X[test])
    changed = routed & ~model.is_safe(X[test], answers=labels[test])
    return [routed.mean(), bare.route(scores).mean(), changed.mean()]


@app.command
def guard(data: Path, seeds: tuple[int, ...] = SEEDS) -> None:
    """What guarding 77 classes costs on `banking77`, from MiniLM's vectors."""
    (_, X, labels), rows = banking77(data), []
    for name, level in (("max_drop", 0.01), ("alpha", 0.02), ("alpha", 0.05), ("alpha", 0.1)):
        measure = partial(with_and_without_guard, X, labels, {name: level})
        means = mean_over(seeds, f"guard-{name}-{level}", measure)
        rows.append([f"{name}={level}", *(f"{mean:.3f}" for mean in means)])
    print_table(["promise", "routed", "without the guard", "labels changed"], rows)


if __name__ == "__main__":
    app()
