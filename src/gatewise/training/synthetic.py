"""Synthetic rows that resemble the training rows, for the reference to label."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from gatewise.core.labels import rows_by_label
from gatewise.runtime.external import External
from gatewise.runtime.features import frames
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.predictors import Predictor
from gatewise.stats.arrays import Array, Bools, Floats, Ints
from gatewise.training.importing.inspection import is_local
from gatewise.training.samples import Sample

N_NEIGHBOURS = 10
MOST_DONORS = 12_000
N_PROBES = 48
N_HALVINGS = 10


def default_count(n_rows: int, n_features: int) -> int:
    """Return how many rows to make when the reference's calls cost only time."""
    return min(120_000, 120 * n_rows, max(20_000, 8_000_000 // n_features))


def synthesise(rows: Rows, count: int, rng: np.random.Generator, with_table: bool) -> Rows:
    """Return `count` rows, each of whose cells comes from some real row.

    `with_table` also builds them in the user's own types, for a model that reads those.
    """
    pool = rng.permutation(len(rows))[:MOST_DONORS]
    donors = pool[_choose_donors(rows.matrix[pool], count, rng)]
    table = frames.take_cells(rows.table, donors) if with_table else None
    return Rows(rows.schema, np.take_along_axis(rows.matrix, donors, axis=0), table)


def probes(sample: Sample, models: Iterable[Predictor], rng: np.random.Generator) -> Floats:
    """Return rows to be stored, by which a model that is handed back can be recognised.

    They include rows on both sides of a classifier's boundary, where another threshold shows.
    Finding those takes calls, so a model that may be paid for goes without.
    """
    rows = sample.rows
    found = [_anonymous(rows.matrix, _personal(rows.matrix), N_PROBES, rng)]
    for model in models:
        if not isinstance(model, External) or model.classes_ is None or not rows.matrix.size:
            continue
        if is_local(model):
            with suppress(Exception):  # saving will warn if it cannot take such rows
                labels = model.answers(rows[:5000]) if sample.y is None else sample.y
                found.append(_at_the_boundary(model, rows, labels, rng))
    return np.vstack(found)


def _at_the_boundary(
    model: Predictor, rows: Rows, labels: Array, rng: np.random.Generator
) -> Floats:
    """Take pairs of rows that get different answers, and close in on where the answer changes."""
    largest, personal = sorted(rows_by_label(labels).values(), key=len)[-2:], _personal(rows.matrix)
    pool = np.vstack([_anonymous(rows.matrix[each], personal, 24, rng) for each in largest])
    answers = model.answers(Rows(rows.schema, pool))
    alike = answers == answers[0]
    n_pairs = min(4, alike.sum(), (~alike).sum())
    near, far = pool[alike][:n_pairs], pool[~alike][:n_pairs]
    for _ in range(N_HALVINGS if n_pairs else 0):
        either = np.where(rng.random(near.shape) < 0.5, near, far)
        middle = np.where(personal & ~np.isnan(near + far), (near + far) / 2, either)
        is_near = (model.answers(Rows(rows.schema, middle)) == answers[0])[:, None]
        near, far = np.where(is_near, middle, near), np.where(is_near, far, middle)
    return np.vstack([near, far])


def _anonymous(matrix: Floats, personal: Bools, count: int, rng: np.random.Generator) -> Floats:
    """Mix rows, and in the `personal` columns take the mean of two."""
    first, second = _mix(matrix, count, rng), _mix(matrix, count, rng)
    return np.where(personal & ~np.isnan(second), (first + second) / 2, first)


def _personal(matrix: Floats) -> Bools:
    """Tell in which columns most values are one row's own."""
    sample = matrix[:2000]
    return np.array([len(np.unique(column)) > len(sample) / 2 for column in sample.T], bool)


def _choose_donors(matrix: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Where features depend on one another, a new row takes its cells from one row's nearest
    neighbours, which keeps it among the real ones. Otherwise any rows will do, and fill the space
    better."""
    shape = count, matrix.shape[1]
    if len(matrix) <= 2 * N_NEIGHBOURS:
        return rng.integers(len(matrix), size=shape)
    ranks = rankdata(np.nan_to_num(matrix, nan=-np.inf), axis=0)
    ranks = (ranks / np.maximum(ranks.std(axis=0), 1e-9)).astype(np.float32)
    search = NearestNeighbors(n_neighbors=N_NEIGHBOURS, algorithm="brute").fit(ranks)
    distances, neighbours = search.kneighbors(ranks)

    # A real row is its own nearest neighbour; a mixed row's second nearest matches its third.
    mixed_distances, _ = search.kneighbors(_mix(ranks, 1000, rng))
    if mixed_distances[:, 1:4].mean() < 1.05 * distances[:, 2:5].mean():
        return rng.integers(len(matrix), size=shape)
    anchors = rng.integers(len(matrix), size=(count, 1))
    return np.asarray(neighbours[anchors, rng.integers(N_NEIGHBOURS, size=shape)])


def _mix(matrix: Floats, count: int, rng: np.random.Generator) -> Floats:
    return np.take_along_axis(matrix, rng.integers(len(matrix), size=(count, matrix.shape[1])), 0)
