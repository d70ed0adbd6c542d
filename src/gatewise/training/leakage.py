"""Recognising rows by a hash: those that trained the models, and copies of one another."""

import os
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy.special import bdtrc, betaincinv

from gatewise.core.errors import LeakageError
from gatewise.core.labels import spelling
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.features.text import contents
from gatewise.runtime.networks import as_numpy
from gatewise.runtime.policy import Policy
from gatewise.runtime.provenance import RowHashes
from gatewise.stats.arrays import Array, Bools, Floats, Ints

MOST_KEPT = 2**18
SPARE_BITS = 12
_MIX = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(rows: Rows) -> Ints:
    """Hash each row: by its text if it has any, so that copies of a prompt are recognised."""
    if rows.schema.is_opaque:
        return _hash_items(rows.as_given(), len(rows))
    if not rows.schema.text_positions:
        return _hash_numbers(rows.matrix)
    blocks = (rows[start : start + 10_000] for start in range(0, len(rows), 10_000))
    hashes = _hash_texts(text.strip() for block in blocks for text in contents(block))
    blank = ~np.nan_to_num(rows.matrix[:, rows.schema.text_positions]).any(axis=1)
    hashes[blank] = _hash_numbers(rows.matrix[blank])
    return hashes


def hash_labels(values: Array) -> Ints:
    """Hash labels or group names by their spelling, so that 7 and "7" are the same."""
    comparable = values.astype(str) if values.dtype.kind == "O" else values
    distinct, position = np.unique(comparable, return_inverse=True)
    return _hash_texts(map(spelling, distinct.tolist()))[position]


def hash_table(hashes: Ints, y: Array | None) -> int:
    """Hash a whole table of rows and their labels, whatever their order."""
    if y is not None and y.ndim == 1:
        labels = _hash_numbers(y[:, None]) if y.dtype.kind == "f" else hash_labels(y)
        hashes = (hashes | 1) * labels
    return int(hashes.sum())


def has_copies(matrix: Floats, hashes: Ints) -> bool:
    """Tell whether many rows come more than once, far more than their few values would explain."""
    repeated = _share_repeated(hashes)
    if repeated <= 0.1 or not matrix.size:
        return repeated > 0.1
    shuffled = np.random.default_rng(0).permuted(matrix, axis=0)
    return repeated > 4 * _share_repeated(_hash_numbers(shuffled))


def remember(hashes: Ints, **more: Any) -> RowHashes:
    """Keep enough of some rows' hashes to recognise them. `more` are other fields of the result."""
    shift = 64 - len(hashes).bit_length() - SPARE_BITS
    kept, counts = (part[:MOST_KEPT] for part in np.unique(hashes >> shift, return_counts=True))
    # A fresh row matches about as often as one of these rows matches one of the others.
    share = counts[counts > 1].sum() / counts.sum()
    trials = len(kept) / 2  # matches come in pairs, so there are fewer independent trials
    bound = betaincinv(share * trials + 1, max((1 - share) * trials, 1e-9), 1 - 1e-3)
    return RowHashes(kept, float(bound), shift=shift, **more)


def matches(known: RowHashes, hashes: Ints) -> Bools:
    """Tell which rows look like `known` ones."""
    return np.isin(hashes >> known.shift, known.hashes)


def overlap(known: RowHashes, hashes: Ints) -> float:
    """Return the share of these rows that are `known`, or 0 if chance explains it."""
    if len(known.hashes) == MOST_KEPT:
        hashes = hashes[hashes >> known.shift <= known.hashes[-1]]
    n_seen = int(matches(known, hashes).sum())
    beyond_chance = n_seen and bdtrc(n_seen - 1, len(hashes), known.chance) < 1e-3
    return n_seen / len(hashes) if beyond_chance else 0.0


def refuse_overlap(known: RowHashes, hashes: Ints, name: str, use: str) -> None:
    """Raise if more of these rows are `known` than chance allows."""
    if share := overlap(known, hashes):
        raise LeakageError(
            f"{share:.0%} of {name} are rows that the router was {use} on, so they would make it "
            "look safer than it is. Use rows that it has never seen."
        )


def check_unseen(policy: Policy, X: Any) -> None:
    """Raise if X holds more of the training or calibration rows than fresh rows would."""
    hashes = np.concatenate([fingerprint(rows) for rows in policy.chunks(X)])
    refuse_overlap(policy.provenance.trained, hashes, "these rows", "trained")
    for calibrated in policy.provenance.calibrated:
        refuse_overlap(calibrated, hashes, "these rows", "calibrated")


def refuse_unlike(training: Rows, held_out: Rows) -> None:
    """Raise if most numeric columns are distributed quite differently in the two tables."""
    from scipy.stats import ks_2samp  # it is slow to import, and the server needs this module

    distances = []
    for position, column in enumerate(training.schema.columns):
        first, second = (
            rows.matrix[:: len(rows) // 20_000 + 1, position] for rows in (training, held_out)
        )
        first, second = first[np.isfinite(first)], second[np.isfinite(second)]
        if column.kind == "number" and min(len(first), len(second)) >= 30 and np.ptp(first) > 0:
            distances.append(ks_2samp(first, second, method="asymp"))
    n_unlike = sum(test.statistic > 0.35 and test.pvalue < 1e-6 for test in distances)
    if 2 * n_unlike > len(distances):
        raise LeakageError(
            f"X_cal is plainly not like X: {n_unlike} of {len(distances)} numeric columns are "
            "distributed quite differently, so a certificate would not be about rows like X. In a "
            "pipeline, X_cal does not pass through the earlier steps: put those inside the "
            "reference. To certify on other rows on purpose, call calibrate after fit."
        )


def _hash_texts(texts: Iterable[str]) -> Ints:
    return _hash_bytes(text.encode("utf-8", "replace") for text in texts)


def _hash_bytes(contents: Iterable[bytes]) -> Ints:
    digests = (blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(b"".join(digests), "<i8").astype(np.int64)


def _hash_items(items: Any, n_rows: int) -> Ints:
    """Arrays, tensors, bytes and paths count by their content. Other objects are never matched."""

    def content(item: Any) -> bytes:
        if hasattr(item, "shape") and hasattr(item, "dtype"):
            return as_numpy(item).tobytes()
        return os.fsencode(item) if isinstance(item, bytes | os.PathLike) else os.urandom(8)

    items = getattr(items, "iloc", items)
    return _hash_bytes(content(items[row]) for row in range(n_rows))


def _hash_numbers(matrix: Floats) -> Ints:
    """Values count in float32, so that a trip through a file changes nothing."""
    hashes = np.zeros(len(matrix), np.uint64)
    for column in matrix.T:
        with np.errstate(over="ignore"):
            values = np.where(np.isnan(column), np.nan, column + 0.0).astype(np.float32)
        hashes = (hashes + values.view(np.uint32) + np.uint64(1)) * _MIX
        hashes ^= hashes >> np.uint64(29)
    return (hashes * _MIX).view(np.int64)


def _share_repeated(hashes: Ints) -> float:
    return float((np.unique(hashes, return_counts=True)[1] > 1).mean())
