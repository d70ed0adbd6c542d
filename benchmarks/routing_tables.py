"""Routed share on larger tables: default settings, α = 0.1 and a forest of 100 trees."""

from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import gatewise as gw
from benchmarks.datasets import read
from benchmarks.harness import print_table, resume

# Each table's target and tolerance; a classifier needs none.
TABLES = {
    "california_housing": ("median_house_value", 20_000),
    "diamonds": ("price", 200),
    "adult": ("income", None),
    "letter": ("letter", None),
}


def measure(data: Path, name: str, seed: int) -> list[float]:
    """85% of the rows go to `fit`, which holds some out, and the others test."""
    target, tolerance = TABLES[name]
    table = read(data, name).sample(fraction=1, shuffle=True, seed=seed)
    fit, test = table[: int(0.85 * len(table))], table[int(0.85 * len(table)) :]
    if tolerance is None:
        model = gw.RoutedClassifier(RandomForestClassifier(n_jobs=-1))
    else:
        model = gw.RoutedRegressor(RandomForestRegressor(n_jobs=-1), tolerance=tolerance)
    prediction, routed, _ = model.fit(fit.drop(target), fit[target]).decide(test)
    truth = test[target].to_numpy()
    errors = [
        np.mean(answers != truth if tolerance is None else np.abs(answers - truth))
        for answers in (prediction, model.reference_.predict(test))
    ]
    return [routed.mean(), 1 - model.is_safe(test, truth)[routed].mean(), *errors]


def main(data: Path, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Print means over the seeds. The error is the mean absolute error, or the share wrong."""
    rows = []
    for name, (_, tolerance) in TABLES.items():
        runs = [
            resume("routing_tables", f"{name}-{s}", partial(measure, data, name, s)) for s in seeds
        ]
        cells = [f"{mean:,.0f}" if mean > 1 else f"{mean:.3f}" for mean in np.mean(runs, axis=0)]
        rows.append([name, tolerance or 0, *cells])
    print_table(["table", "τ", "routed", "violations", "error, routed", "error, forest"], rows)


if __name__ == "__main__":
    cyclopts.run(main)
