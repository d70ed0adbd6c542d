"""Fitting small ensembles of trees: to a reference's values, its probabilities or its labels."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from scipy import sparse
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats
from gatewise.training.fitting.binning import Binned
from gatewise.training.fitting.linear import fit_quietly
from gatewise.training.importing.programs import import_trees

DEPTH = 8
FEWEST_ROUNDS = 20
MOST_FOREST_ROWS = 100_000
MOST_FOREST_CELLS = 200_000_000  # trees × rows × classes, since each leaf holds every class
# Beyond these log-odds a class is as good as certain, and trees are better spent elsewhere.
MOST_LOG_ODDS = 7.0


def grow(
    matrix: Floats,
    target: Array,
    n_classes: int | None,
    most_steps: int,
    seed: int,
    proba: Floats | None,
    weights: Floats | None,
    noisy: bool,
) -> Iterator[Trees]:
    """Yield an ensemble at several sizes, the last of which costs about `most_steps` a row.

    `target` holds values (rows, or rows by targets), or class numbers. Given the reference's
    `proba` it learns those, since labels alone make it far too sure. `noisy` targets are labels.
    """
    n_outputs = target[0].size if n_classes is None else 1 if n_classes == 2 else n_classes
    n_rounds = most_steps // (DEPTH * n_outputs)
    if n_classes is not None and n_outputs > 1 and n_rounds < FEWEST_ROUNDS:
        # Boosting spends a tree on each class; the trees of a forest serve all classes at once.
        yield from _grow_forest(matrix, target, proba, n_classes, most_steps, seed)
        return
    kind, columns = HistGradientBoostingRegressor, target.reshape(len(target), -1).T
    if proba is not None:
        columns = _log_odds(proba).T
    elif n_classes is not None:
        kind = HistGradientBoostingClassifier
    plenty = len(matrix) >= 20_000
    settings = {
        "learning_rate": 0.1 if noisy else 0.3 if plenty else 0.15,
        "max_depth": DEPTH,
        "max_leaf_nodes": int(np.clip(len(matrix) // 100, 8, 31 if noisy else 256)),
        "min_samples_leaf": 10 if plenty else int(np.clip(len(matrix) // 50, 1, 5)),
        "l2_regularization": 1.0,
        "early_stopping": False,
    }
    binned = Binned(matrix, columns.T if len(columns) > 1 else columns[0], seed)
    boosters = [kind(warm_start=True, random_state=seed, **settings) for _ in columns]
    for count in _sizes(max(n_rounds, FEWEST_ROUNDS))[-1 if noisy else 0 :]:
        for booster, column in zip(boosters, columns, strict=True):
            fit_quietly(
                booster.set_params(max_iter=count), binned.bins, column, sample_weight=weights
            )
        parts = [binned.compile(booster) for booster in boosters]
        trees = parts[0] if len(parts) == 1 else side_by_side(parts)
        if proba is not None:
            trees = msgspec.structs.replace(trees, link="sigmoid" if n_classes == 2 else "softmax")
        yield trees


def side_by_side(parts: list[Trees]) -> Trees:
    """Join boosters of one output each into one ensemble with an output for each."""
    splits = np.cumulative_sum([len(part.feature) for part in parts], include_initial=True)
    leaves = np.cumulative_sum([len(part.leaves) for part in parts], include_initial=True)

    def renumbered(name: str) -> Array:
        nodes = [getattr(part, name) for part in parts]
        moved = [np.where(n < 0, n - leaves[j], n + splits[j]) for j, n in enumerate(nodes)]
        return np.concatenate(moved).astype(np.int32)

    def joined(name: str) -> Array:
        return np.concatenate([getattr(part, name) for part in parts])

    return Trees(
        n_features=parts[0].n_features,
        feature=joined("feature"),
        threshold=joined("threshold"),
        missing_left=joined("missing_left"),
        leaves=joined("leaves"),
        base=joined("base"),
        children=renumbered("children"),
        roots=renumbered("roots"),
        outputs=np.repeat(np.arange(len(parts), dtype=np.int32), [len(p.roots) for p in parts]),
    )


def fill_leaves(model: Any, matrix: Floats, proba: Floats) -> None:
    """Give each leaf of a tree or forest the mean `proba` of the rows that reach it."""
    for tree in getattr(model, "estimators_", [model]):
        leaf, values = tree.apply(matrix.astype(np.float32)), tree.tree_.value[:, 0]
        members = sparse.csr_array(
            (np.ones(len(leaf)), (leaf, np.arange(len(leaf)))), shape=(len(values), len(leaf))
        )
        sums = members @ proba
        reached = sums.any(axis=1)
        values[reached] = sums[reached] / sums[reached].sum(axis=1, keepdims=True)


def with_every_class(matrix: Floats, target: Array, proba: Floats | None) -> tuple[Floats, Array]:
    """Add a row for each class that is never the likeliest, so that a tree has a column for it."""
    if proba is None or not len(absent := np.setdiff1d(np.arange(proba.shape[1]), target)):
        return matrix, target
    return np.vstack([matrix, matrix[proba[:, absent].argmax(axis=0)]]), np.append(target, absent)


def _grow_forest(
    matrix: Floats, target: Array, proba: Floats | None, n_classes: int, most_steps: int, seed: int
) -> Iterator[Trees]:
    """Random cuts give smoother borders between the classes than a plain forest's do."""
    n_features, n_rows = matrix.shape[1], min(len(matrix), MOST_FOREST_ROWS)
    n_trees = max(min(most_steps // 24, MOST_FOREST_CELLS // (n_rows * n_classes)), 4)
    n_rows = min(n_rows, MOST_FOREST_CELLS // (n_trees * n_classes))
    forest = ExtraTreesClassifier(
        criterion="entropy",
        max_depth=20,
        min_samples_leaf=2,
        max_features=min(n_features, round(1.6 * n_features**0.5)),
        bootstrap=len(matrix) > n_rows,
        max_samples=n_rows if len(matrix) > n_rows else None,
        warm_start=True,
        random_state=seed,
    )
    for count in _sizes(n_trees):
        fit_quietly(forest.set_params(n_estimators=count), *with_every_class(matrix, target, proba))
        if proba is not None:
            fill_leaves(forest, matrix, proba)
        yield import_trees(forest)


def _log_odds(proba: Floats) -> Floats:
    """Return those of the second of two classes, or for more classes their logarithms."""
    least = 1 / (1 + np.exp(MOST_LOG_ODDS))
    logs = np.log(proba.astype(np.float64) + least)
    return np.asarray(logs[:, 1:] - logs[:, :1] if logs.shape[1] == 2 else logs)


def _sizes(largest: int) -> list[int]:
    return sorted({max(largest // 6, 4), max(largest * 2 // 5, 4), largest})
