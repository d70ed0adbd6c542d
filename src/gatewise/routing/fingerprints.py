"""Recognising rows by a hash: those that trained the models, and copies of one another."""

from hashlib import blake2b

import msgspec
import numpy as np
from scipy.special import bdtrc, betaincinv

from gatewise.runtime.schema import Rows
from gatewise.stats.arrays import Floats, Ints

MOST_KEPT = 2**18


def fingerprint(rows: Rows) -> Ints:
    """Hash each row: by its text if it has any, so that copies of a prompt are recognised."""
    if not rows.schema.text_positions:
        return _hash_numbers(rows.matrix)
    digests = [
        blake2b(text.strip().encode("utf-8", "replace"), digest_size=8).digest()
        for start in range(0, len(rows), 10_000)
        for text in rows[start : start + 10_000].texts()
    ]
    hashes = np.frombuffer(b"".join(digests), "<i8").astype(np.int64)
    blank = ~np.nan_to_num(rows.matrix[:, rows.schema.text_positions]).any(axis=1)
    hashes[blank] = _hash_numbers(rows.matrix[blank])
    return hashes


def _hash_numbers(matrix: Floats) -> Ints:
    """Values count in float32, so that a trip through a file changes nothing."""
    hashes = np.zeros(len(matrix), np.uint64)
    for column in matrix.T:
        with np.errstate(over="ignore"):
            values = np.where(np.isnan(column), np.nan, column + 0.0).astype(np.float32)
        hashes = (hashes + values.view(np.uint32) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes.view(np.int64)


def has_copies(matrix: Floats, hashes: Ints) -> bool:
    """Tell whether many rows come more than once, far more than their few values would explain."""
    repeated = _share_repeated(hashes)
    if repeated <= 0.1:
        return False
    shuffled = np.random.default_rng(0).permuted(matrix, axis=0)
    return repeated > 4 * _share_repeated(_hash_numbers(shuffled))


def _share_repeated(hashes: Ints) -> float:
    return float((np.unique(hashes, return_counts=True)[1] > 1).mean())


class SeenRows(msgspec.Struct, frozen=True, eq=False):
    """The lowest hashes of the training rows, and a bound on the chance that a fresh row has one.

    `distinct` says that copies counted as one row in training.
    """

    hashes: Ints
    chance: float
    distinct: bool

    @classmethod
    def of(cls, hashes: Ints, distinct: bool) -> "SeenRows":
        """A fresh row matches about as often as a training row matches one of the others."""
        kept, counts = (part[:MOST_KEPT] for part in np.unique(hashes, return_counts=True))
        share = counts[counts > 1].sum() / counts.sum()
        trials = len(kept) / 2  # matches come in pairs, so there are fewer independent trials
        bound = betaincinv(share * trials + 1, max((1 - share) * trials, 1e-9), 1 - 1e-3)
        return cls(kept, float(bound), distinct)

    def refuse_overlap(self, hashes: Ints, name: str, use: str) -> None:
        """Raise if more of these rows are among ours than chance allows."""
        if len(self.hashes) == MOST_KEPT:
            hashes = hashes[hashes <= self.hashes[-1]]
        n_seen = int(np.isin(hashes, self.hashes).sum())
        if n_seen and bdtrc(n_seen - 1, len(hashes), self.chance) < 1e-3:
            raise ValueError(
                f"{n_seen / len(hashes):.0%} of {name} are rows that the router was {use} on, so "
                "they would make it look safer than it is. Use rows that it has never seen."
            )
