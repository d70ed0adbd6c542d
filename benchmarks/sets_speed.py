"""Speed and memory of prediction sets against MAPIE, crepes and a plain loop, side by side.

Each figure includes gatewise's input checks. The first table also compares LAC sets with MAPIE's.
"""

import math
import subprocess
import sys
import tracemalloc
from bisect import bisect_left, insort
from collections import deque
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

import gatewise as gw
from benchmarks.harness import print_table, race, resume
from benchmarks.sets_data import data_folder, output_names, outputs
from gatewise.io.tables import write_table

ALPHA, WINDOW, CALIBRATION_ROWS = 0.1, 4096, 10_000


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its probabilities, so that MAPIE pays for no model."""

    def fit(self, proba, y=None):
        self.classes_, self.n_features_in_ = np.arange(proba.shape[1]), proba.shape[1]
        return self

    def predict_proba(self, proba):
        return proba

    def predict(self, proba):
        return proba.argmax(axis=1)


def simulate(n_rows, n_classes):
    """Return the outputs of a calibrated classifier that is right about three times in four."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    signal = 0.8 + math.sqrt(1.4 * math.log(n_classes))
    logits = rng.normal(size=(n_rows, n_classes))
    logits[np.arange(n_rows), y] += signal
    return softmax(signal * logits, axis=1), y


def mapie_sets(method, held, proba):
    model = SplitConformalClassifier(Given().fit(proba), 1 - ALPHA, conformity_score=method)
    return model.conformalize(*held).predict_set(proba)[1][:, :, 0]


def our_sets(method, held, proba):
    return gw.ConformalSets(ALPHA, method).fit(*held).predict(proba)


def differences(data, name):
    proba, y = outputs(data, name, seed=0)
    proba /= proba.sum(axis=1, keepdims=True)  # MAPIE refuses IMDB's sums of 1.00002
    half = len(y) // 2
    task = "lac", (proba[:half], y[:half]), proba[half:]
    return [name, len(y) - half, int((mapie_sets(*task) != our_sets(*task)).any(axis=1).sum())]


def extra_megabytes(run):
    """Return the peak memory of `run` beyond the sets that it returns."""
    tracemalloc.start()
    output = run().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - output) / 1e6


def batch(method, n_rows, n_classes, rounds):
    held = min(n_rows, CALIBRATION_ROWS)
    proba, y = simulate(held + n_rows, n_classes)
    task = method, (proba[:held], y[:held]), proba[held:]
    rivals = {"MAPIE": partial(mapie_sets, *task), "gatewise": partial(our_sets, *task)}
    our_sets(*task)
    memory = {name: extra_megabytes(run) for name, run in rivals.items()}
    seconds = race(rivals, rounds)
    return [
        f"{method.upper()}, {n_rows:,} × {n_classes:,}",
        *(f"{1000 * seconds[name]:,.2f} ms" for name in rivals),
        f"{seconds['MAPIE'] / seconds['gatewise']:.0f}×",
        *(f"{memory[name]:,.1f} MB" for name in rivals),
    ]


def crepes_loop(held, proba, y):
    recent = 1 - held[0][np.arange(WINDOW), held[1]]
    for step, (p, label) in enumerate(zip(proba, y, strict=True)):
        model = ConformalClassifier().fit(recent)
        model.predict_set(1 - p[None], confidence=1 - ALPHA, smoothing=False)
        recent[step % WINDOW] = 1 - p[label]


def bisect_loop(held, proba, y):
    recent = deque((1 - held[0][np.arange(WINDOW), held[1]]).tolist())
    ordered = sorted(recent)
    rank = math.ceil((WINDOW + 1) * (1 - ALPHA)) - 1
    sets = np.empty(proba.shape, bool)
    for step, (scores, label) in enumerate(zip(1 - proba, y.tolist(), strict=True)):
        sets[step] = scores <= ordered[rank]
        del ordered[bisect_left(ordered, recent.popleft())]
        recent.append(float(scores[label]))
        insort(ordered, recent[-1])


def our_loop(held, proba, y):
    stream = gw.OnlineSets(ALPHA, WINDOW).fit(*held)
    for p, label in zip(proba, y.tolist(), strict=True):
        stream.predict(p)
        stream.update(label)


def our_loop_with_ids(held, proba, y):
    stream = gw.OnlineSets(ALPHA, WINDOW).fit(*held)
    for row_id, (p, label) in enumerate(zip(proba, y.tolist(), strict=True)):
        stream.predict(p, id=row_id)
        stream.update(label, id=row_id)


def review_loop(held, proba, y):
    budget = gw.ReviewBudget(window=WINDOW)
    for p in proba:
        budget.decide(p)


def our_replay(held, proba, y):
    gw.OnlineSets(ALPHA, WINDOW).fit(*held).replay(proba, y)


def online():
    proba, y = simulate(WINDOW + 2_000_000, 10)
    held = proba[:WINDOW], y[:WINDOW]
    loops = {
        "crepes, refitted at each step": (crepes_loop, 1_000),
        "plain `bisect` loop": (bisect_loop, 100_000),
        "`predict` and `update`": (our_loop, 40_000),
        "`predict` and `update` with ids": (our_loop_with_ids, 40_000),
        "`ReviewBudget.decide`": (review_loop, 40_000),
        "`replay`, 100,000 rows": (our_replay, 100_000),
        "`replay`, 2,000,000 rows": (our_replay, 2_000_000),
    }
    for loop, _ in loops.values():
        loop(held, proba[:20], y[:20])
    seconds = race(
        {name: partial(loop, held, proba[-n:], y[-n:]) for name, (loop, n) in loops.items()}
    )
    rates = {name: n / seconds[name] for name, (_, n) in loops.items()}
    crepes, plain, *_ = rates.values()
    return [
        [name, f"{rate:,.0f}", f"{rate / crepes:.1f}×", f"{rate / plain:.2f}×"]
        for name, rate in rates.items()
    ]


def command():
    """Time whole runs of `gatewise sets`, from the start of Python to the written table."""
    proba, y = simulate(CALIBRATION_ROWS + 10**6, 10)
    table = pl.DataFrame(proba.round(6), [f"p{k}" for k in range(10)]).with_columns(label=y)
    launch = [sys.executable, "-c", "import sys, gatewise.cli; sys.exit(gatewise.cli.main())"]
    runs = {}
    with TemporaryDirectory() as folder:
        write_table(table[:CALIBRATION_ROWS], f"{folder}/held.parquet")
        for name, n_rows in ("small.csv", 100), ("large.csv", 10**6), ("large.parquet", 10**6):
            write_table(table[-n_rows:], f"{folder}/{name}")
            for flags in ("--budget 0.05", "--budget 0.05 --online"):
                arguments = f"sets held.parquet {name} -o out-{name} {flags}".split()
                runs[f"{n_rows:,} rows of {name.split('.')[1]}, `{flags}`"] = partial(
                    subprocess.run, launch + arguments, cwd=folder, check=True, capture_output=True
                )
        return [[name, f"{seconds:.2f} s"] for name, seconds in race(runs, rounds=3).items()]


if __name__ == "__main__":
    data = data_folder(__doc__)
    print_table(
        ["File", "Test rows", "Sets that differ from MAPIE's"],
        (
            resume("sets_speed", name, partial(differences, data, name))
            for name in output_names(data)
        ),
    )
    cases = [("lac", 100, 10, 25), ("lac", 10**6, 10, 5), ("aps", 100, 10, 25)]
    cases += [("aps", 50_000, 1000, 1)]
    print_table(
        ["Calibrate and predict", "MAPIE", "gatewise", "Ratio", "MAPIE extra", "gatewise extra"],
        (resume("sets_speed", f"{case[0]}-{case[1]}", partial(batch, *case)) for case in cases),
    )
    print_table(
        ["Window of 4,096", "Events a second", "Against crepes", "Against `bisect`"],
        resume("sets_speed", "online", online),
    )
    print_table(["`gatewise sets`, 10 classes", "Time"], resume("sets_speed", "command", command))
