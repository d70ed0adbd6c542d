"""The public data behind the benchmarks of prediction sets."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SEEDS = range(5)
SEED_ROWS = 500

# Each stream's target, and the columns that are not features.
STREAMS = {"elec2": ("class", ["date"]), "gas_drift": ("gas", ["batch", "concentration"])}


def data_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    return parser.parse_args().data


def output_names(data):
    return sorted(path.stem for path in (data / "classifier_outputs").glob("*.npz"))


def outputs(data, name, seed=None):
    """Return a published classifier's probabilities and labels, shuffled if there is a seed."""
    with np.load(data / "classifier_outputs" / f"{name}.npz") as file:
        y = file["label"].astype(np.int64)
        if "probs" in file:
            proba = file["probs"].astype(np.float64)
        else:
            proba = softmax(file["logits"].astype(np.float64), axis=1)
    order = slice(None) if seed is None else np.random.default_rng(seed).permutation(len(y))
    return proba[order], y[order]


def drifting(data, name, seed):
    """Train on a stream's first quarter, less 500 random rows. Return those, then the rest."""
    target, unused = STREAMS[name]
    table = pl.read_parquet(data / name / f"{name}.parquet")
    X = table.drop(target, *unused).to_numpy().astype(np.float64)
    y = np.unique(table[target].to_numpy(), return_inverse=True)[1]
    quarter = len(y) // 4
    held, train = np.split(np.random.default_rng(seed).permutation(quarter), [SEED_ROWS])
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    proba = model.fit(X[train], y[train]).predict_proba(X)
    return (proba[held], y[held]), (proba[quarter:], y[quarter:])


def stationary(data, name, seed):
    """Return 500 random rows of a classifier's outputs, then the rest in random order."""
    proba, y = outputs(data, name, seed)
    return (proba[:SEED_ROWS], y[:SEED_ROWS]), (proba[SEED_ROWS:], y[SEED_ROWS:])
