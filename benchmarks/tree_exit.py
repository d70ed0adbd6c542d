"""Early exit, certified without labels at max_drop=0.001, beside the same model compiled.

Set the number of threads for all with NUMBA_NUM_THREADS.
"""

import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cyclopts
import lightgbm
import numpy as np

import gatewise as gw
from benchmarks.harness import print_table
from benchmarks.tree_models import LEARNING_RATE, N_ROWS, lleaves_timer, load, trained
from benchmarks.tree_speed import take_turns, timer
from gatewise.runtime.threads import THREADS

TABLES = ("adult", "bank_marketing", "elec2", "letter")
MAX_DROP = 0.001


def labels(predict):
    """Turn a booster's probabilities into classes."""

    def run(rows):
        proba = predict(rows)
        return proba.argmax(axis=1) if proba.ndim == 2 else proba > 0.5

    return run


def rivals(booster, rows: np.ndarray, disagreement: float) -> dict:
    """Return the cheapest truncation and margin that disagree no more than this on the rows.

    They are chosen in hindsight, on the very rows that they are judged on.
    """
    native = partial(booster.predict, num_threads=THREADS)
    final = labels(native)(rows)

    def least(settings, make):
        return next(s for s in settings if np.mean(make(s)(rows) != final) <= disagreement)

    def stopping(margin):
        options = {"pred_early_stop_freq": 8, "pred_early_stop_margin": margin}
        return labels(partial(native, pred_early_stop=True, **options))

    rounds = np.unique(np.linspace(1, booster.current_iteration(), 40).astype(int)).tolist()
    kept = least(rounds, lambda count: labels(partial(native, num_iteration=count)))
    truncated = lightgbm.Booster(model_str=booster.model_to_string(num_iteration=kept))
    return {
        "truncated and compiled": as_classifier(truncated, rows),
        "`pred_early_stop`": stopping(least(np.geomspace(0.5, 60, 24), stopping)),
    }


def as_classifier(model, rows: np.ndarray):
    """Return the compiled model's quickest way to classes, which skips the probabilities."""
    routed = gw.RoutedClassifier(model, alpha=0.1, surrogate="cart", synthetic_budget=0)
    return routed.fit(rows[:2000]).reference_.predict


def main(
    data: Path,
    *,
    lleaves: Path | None = None,
    tables: tuple[str, ...] = TABLES,
    models: tuple[str, ...] = ("LightGBM", "XGBoost", "forest"),
    learning_rate: float = LEARNING_RATE,
    rounds: int = 3,
) -> None:
    """Print each rival's time on 100,000 rows as a multiple of the routed model's."""
    for library in models:
        cases, ratios = [], {}
        for name in tables:
            table = load(data, name)
            model, rows = trained(name, library, table, learning_rate), table.batch()
            routed = gw.RoutedClassifier(model, max_drop=MAX_DROP, repeats="traffic")
            routed.fit(table.part("train")[0], X_cal=table.part("calibrate")[0])
            test, unseen = table.part("test")[0], np.unique(rows, axis=0)
            differs = [
                np.mean(routed.predict(X) != routed.reference_.predict(X)) for X in (test, unseen)
            ]
            runs = {"routed": routed.predict, "`gw.compile`": as_classifier(model, rows)}
            if library == "LightGBM":
                runs |= rivals(model, unseen, differs[1])
            timers = {rival: timer(run, rows) for rival, run in runs.items()}
            with ExitStack() as stack:
                if lleaves and library == "LightGBM":
                    timers["lleaves"] = stack.enter_context(
                        lleaves_timer(lleaves, name, model, rows)
                    )
                take_turns(timers, N_ROWS, 1)
                seconds = take_turns(timers, N_ROWS, rounds)
            own = seconds.pop("routed")
            for rival, theirs in seconds.items():
                ratios.setdefault(rival, []).append(theirs / own)
            share = routed.certificate_.routed_share
            chosen = routed.surrogate_.description if share else "the compiled model alone"
            facts = [name, chosen, f"{share:.3f}", f"{differs[0]:.2%}", f"{1e3 * own:.1f} ms"]
            cases.append(facts + [f"{found[-1]:.1f}×" for found in ratios.values()])
        means = [f"{statistics.geometric_mean(found):.1f}×" for found in ratios.values()]
        header = [
            f"{library}, {THREADS} thread(s)",
            "chosen",
            "routed",
            "test rows changed",
            "time",
        ]
        print_table([*header, *ratios], [*cases, ["geometric mean", *[""] * 4, *means]])


if __name__ == "__main__":
    cyclopts.run(main)
