"""Routed share on the 35 LCBench sets: 1,100 rows train, 600 calibrate and 300 test."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product, tee
from pathlib import Path
from unittest.mock import patch

import cyclopts
import joblib
import numpy as np
from sklearn.ensemble import RandomForestRegressor

import gatewise as gw
from benchmarks.datasets import lcbench
from benchmarks.harness import print_table, resume
from gatewise.runtime.threads import THREADS
from gatewise.training import gates, surrogates

TOLERANCES = (0.5, 1.0, 2.0)
ALPHAS = (0.2, 0.1, 0.05)
SETTINGS = {
    "default": {},
    'surrogate="tree"': {"surrogate": "tree"},
    "the paper's models": {"surrogate": "cart", "gate": "platt"},
}


@contextmanager
def remembering(reference) -> Iterator[None]:
    """The fits on one split repeat much of each other's work. Do each piece only once."""

    def once(function, key):
        known = {}

        def remembered(*arguments):
            if (name := joblib.hash(key(*arguments))) not in known:
                known[name] = function(*arguments)
            if isinstance(known[name], Iterator):
                known[name], fresh = tee(known[name])
                return fresh
            return known[name]

        return remembered

    def of_surrogate(kind, examples, task, seed, most_steps, _):
        return kind, examples.answers, seed, most_steps, kind == "tree" and task.tolerance

    def of_gate(kind, data):
        return kind, data.target, data.outputs, data.seed, data.spare_steps

    with (
        patch.object(reference, "answers", once(reference.answers, lambda rows: rows.matrix)),
        patch.object(surrogates, "distil", once(surrogates.distil, of_surrogate)),
        patch.object(gates, "make_gate", once(gates.make_gate, of_gate)),
    ):
        yield


def measure(X: np.ndarray, y: np.ndarray, seed: int, settings: tuple[str, ...]) -> list[dict]:
    train, cal, test = np.split(np.random.default_rng(seed).permutation(len(y)), [1100, 1700])
    held_out = {"X_cal": X[cal], "y_cal": y[cal]}
    forest = RandomForestRegressor(1500, random_state=seed, n_jobs=THREADS)
    first = gw.RoutedRegressor(forest, tolerance=1, surrogate="cart", gate="platt")
    reference, results = first.fit(X[train], y[train], **held_out).reference_, []
    with remembering(reference):
        for setting, alpha, tolerance in product(settings, ALPHAS, TOLERANCES):
            options = {"tolerance": tolerance, "alpha": alpha, **SETTINGS[setting]}
            model = gw.RoutedRegressor(reference, **options).fit(X[train], y[train], **held_out)
            routed, unsafe = model.route(X[test]), ~model.is_safe(X[test], y[test])
            counts = {"routed": int(routed.sum()), "violations": int(unsafe[routed].sum())}
            results.append({"case": [setting, alpha, tolerance], "rows": len(test), **counts})
    return results


def main(
    data: Path, seeds: tuple[int, ...] = (0, 1), settings: tuple[str, ...] = tuple(SETTINGS)
) -> None:
    """Print the mean routed share, and in brackets the violation rate of all routed test rows."""
    chosen = "".join(str(list(SETTINGS).index(setting)) for setting in settings)
    results = [
        result
        for seed in seeds
        for name, X, y in lcbench(data)
        for result in resume(
            "routing_lcbench", f"{name}-{seed}-{chosen}", partial(measure, X, y, seed, settings)
        )
    ]

    def cell(*case) -> str:
        rows, routed, violations = (
            sum(result[key] for result in results if tuple(result["case"]) == case)
            for key in ("rows", "routed", "violations")
        )
        return f"{routed / rows:.3f} ({violations / max(routed, 1):.3f})"

    print_table(
        ["settings", "α", *(f"τ = {tolerance:g}" for tolerance in TOLERANCES)],
        [
            [setting, alpha, *(cell(setting, alpha, tolerance) for tolerance in TOLERANCES)]
            for setting, alpha in product(settings, ALPHAS)
        ],
    )


if __name__ == "__main__":
    cyclopts.run(main)
