"""Spoken digits, each speaker held out in turn: python -m benchmarks.nn_fsdd --data FOLDER"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import gatewise as gw
from benchmarks.harness import print_table, resume
from benchmarks.nn_hapt import MODELS, cell, strike

KINDS = ("clean", "mixed", "bias", "dead_channel")


def measure(make, speaker, data):
    frames, y = data["frames"].astype(np.float32), data["label"]
    X, test = np.split(frames, data["offset"][1:-1]), data["speaker"] == speaker
    seen, unseen = ([X[row] for row in np.flatnonzero(rows)] for rows in (~test, test))
    model = make(random_state=speaker).fit(seen, y[~test])
    sigma, rng, result = np.concatenate(seen).std(0), np.random.default_rng(speaker), {}
    for kind in KINDS:
        proba = model.predict_proba([strike(x, kind, sigma, rng) for x in unseen])
        accuracy = 100 * float((proba.argmax(1) == y[test]).mean())
        result[kind] = {"accuracy": accuracy, "ece": gw.metrics.ece(proba, y[test])}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = dict(np.load(parser.parse_args().data / "fsdd" / "fsdd_logmel.npz"))
    rows = []
    for name in ("innovation", "ungated", "GRU"):
        runs = [
            resume("nn_fsdd", f"{name} {speaker}", partial(measure, MODELS[name], speaker, data))
            for speaker in range(len(data["speaker_names"]))
        ]
        each = ", ".join(f"{run['clean']['accuracy']:.0f}" for run in runs)
        accuracies = [cell(runs, kind, "accuracy") for kind in KINDS]
        rows.append([name, each, *accuracies, cell(runs, "clean", "ece")])
    print_table(["model", "clean, by speaker", *KINDS, "clean ECE"], rows)


if __name__ == "__main__":
    main()
