"""Synthetic rows that resemble the training rows, for the reference to label."""

import numpy as np
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from gatewise.stats.arrays import Floats

N_NEIGHBOURS = 10
MOST_DONORS = 12_000


def default_count(n_rows: int, n_features: int) -> int:
    """Return how many rows to make when the reference's calls cost only time."""
    return min(120_000, 120 * n_rows, max(20_000, 8_000_000 // n_features))


def synthesise(matrix: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` rows, each of whose values comes from some row of `matrix`.

    Where features depend on one another, a new row takes its values from one row's nearest
    neighbours, which keeps it among the real ones. Otherwise any rows will do, and fill the space
    better.
    """
    donors = matrix[rng.permutation(len(matrix))[:MOST_DONORS]]
    if len(donors) <= 2 * N_NEIGHBOURS or not count:
        return mix(donors, count, rng)
    ranks = rankdata(np.nan_to_num(donors, nan=-np.inf), axis=0)
    ranks = (ranks / np.maximum(ranks.std(axis=0), 1e-9)).astype(np.float32)
    search = NearestNeighbors(n_neighbors=N_NEIGHBOURS, algorithm="brute").fit(ranks)
    distances, neighbours = search.kneighbors(ranks)

    # A real row is its own nearest neighbour; a mixed row's second nearest matches its third.
    mixed_distances, _ = search.kneighbors(mix(ranks, 1000, rng))
    if mixed_distances[:, 1:4].mean() < 1.05 * distances[:, 2:5].mean():
        return mix(donors, count, rng)
    anchors = rng.integers(len(donors), size=(count, 1))
    choices = rng.integers(N_NEIGHBOURS, size=(count, matrix.shape[1]))
    return np.take_along_axis(donors, neighbours[anchors, choices], axis=0)


def mix(matrix: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return rows that take each value from another random row."""
    return np.take_along_axis(matrix, rng.integers(len(matrix), size=(count, matrix.shape[1])), 0)
