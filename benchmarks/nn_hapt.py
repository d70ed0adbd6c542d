"""Activity recognition under sensor faults: python -m benchmarks.nn_hapt --data FOLDER"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np

import gatewise as gw
from benchmarks.harness import print_table, resume
from benchmarks.nn_rivals import GRUClassifier
from gatewise.nn import FAULTS, SequenceClassifier, TentClassifier, add_fault
from gatewise.nn.faults import bursts

MIXED = ("clean", "dropout", "stuck", "noise")
# No design choice has seen these two kinds, and no model trains with them.
UNSEEN = ("gain", "drift")
SHOWN = ("clean", "mixed", "missing", "bias", "dead_channel", "jittered_stuck", *UNSEEN)

GRU = partial(GRUClassifier, depth=1)
UNSCALED = partial(SequenceClassifier, temperature_scaling=False)
PAPER = ("feedback-hand", "feedback-learned", "evidence-hand", "evidence-learned")
MODELS = {
    "innovation": SequenceClassifier,
    "ungated": partial(SequenceClassifier, "none"),
    "GRU": GRU,
    "innovation, trained with faults": partial(SequenceClassifier, faults=FAULTS),
    "ungated, trained with faults": partial(SequenceClassifier, "none", faults=FAULTS),
    "GRU, trained with faults": partial(GRU, faults=FAULTS),
    "innovation, no shift": partial(SequenceClassifier, shift=0),
    "ungated, no temperature": partial(UNSCALED, "none"),
    **{f"{trust}, no temperature": partial(UNSCALED, trust) for trust in PAPER},
}


def load(folder):
    """Return the windows, their labels and subjects, and which are in the official test set."""
    data = np.load(folder / "hapt" / "hapt.npz")
    X = data["signal"].astype(np.float32)[data["window_start"][:, None] + np.arange(128)]
    subjects = data["window_subject"]
    return X, data["window_label"], subjects, np.isin(subjects, data["test_subjects"])


def strike(x, kind, sigma, rng):
    if kind == "mixed":
        kind = rng.choice(MIXED)
    if kind == "clean":
        return x
    if kind == "drift":
        return x + np.linspace(0, 1, len(x))[:, None] * 2 * sigma * rng.standard_normal(len(sigma))
    if kind == "gain":
        x = x.copy()
        for steps in bursts(len(x), 0.4, rng):
            x[steps] *= 3
        return x
    return add_fault(x, kind, sigma, random_state=rng)


def sets_by_subject(clean, proba, y, subjects):
    """Give each subject sets that are calibrated on the other subjects' clean windows."""
    plain, with_top, online = np.empty((3, *proba.shape), bool)
    for subject in np.unique(subjects):
        own = subjects == subject
        plain[own] = gw.ConformalSets(0.1).fit(clean[~own], y[~own]).predict(proba[own])
        topped = gw.ConformalSets(0.1, keep_top=True).fit(clean[~own], y[~own])
        with_top[own] = topped.predict(proba[own])
        online[own] = gw.OnlineSets(0.1).fit(clean[~own], y[~own]).replay(proba[own], y[own])
    return {"plain": plain, "with top": with_top, "online": online}


def measure(make, seed, X, y, subjects, test):
    start = time.process_time()
    model = make(random_state=seed).fit(X[~test], y[~test], groups=subjects[~test])
    result = {"seconds": time.process_time() - start, "temperature": model.temperature_}
    sigma, rng = X[~test].std((0, 1), dtype=np.float64), np.random.default_rng(seed)
    rows = rng.permutation(np.flatnonzero(test))
    X, y, subjects = X[rows], y[rows], subjects[rows]
    windows = {kind: [strike(x, kind, sigma, rng) for x in X] for kind in SHOWN}
    proba = {kind: model.predict_proba(struck) for kind, struck in windows.items()}
    if not isinstance(model, GRUClassifier):
        proba["tent"] = TentClassifier(model).predict_proba(windows["mixed"])
    for kind, p in proba.items():
        result[kind] = {
            "accuracy": 100 * float((p.argmax(1) == y).mean()),
            "ece": gw.metrics.ece(p, y),
        }
    for name, sets in sets_by_subject(proba["clean"], proba["mixed"], y, subjects).items():
        result[name] = {"coverage": gw.metrics.coverage(sets, y), "size": gw.metrics.set_size(sets)}
    return result


def cell(runs, kind, figure):
    if kind not in runs[0]:
        return "–"
    values, digits = [run[kind][figure] for run in runs], 1 if figure == "accuracy" else 3
    return f"{np.mean(values):.{digits}f} ± {np.std(values):.{digits}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    data = load(options.data)
    results = {
        name: [
            resume("nn_hapt", f"{name} {seed}", partial(measure, MODELS[name], seed, *data))
            for seed in range(options.seeds)
        ]
        for name in options.models
    }
    tables = [
        {kind: (kind, "accuracy") for kind in (*SHOWN, "tent")},
        {f"ECE, {kind}": (kind, "ece") for kind in ("clean", "mixed", "tent")},
        {
            f"{name}: {figure}": (name, figure)
            for name in ("plain", "with top", "online")
            for figure in ("coverage", "size")
        },
    ]
    for columns in tables:
        rows = [[n, *(cell(runs, *c) for c in columns.values())] for n, runs in results.items()]
        print_table(["model", *columns], rows)
    seconds = [[n, f"{np.mean([r['seconds'] for r in runs]):.0f}"] for n, runs in results.items()]
    print_table(["model", "CPU seconds to fit"], seconds)


if __name__ == "__main__":
    main()
