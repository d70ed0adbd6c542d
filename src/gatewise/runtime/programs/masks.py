"""Evaluating all of a model's conditions on a block of rows, with one bit for each row.

A value's rank is the number of its feature's edges that it is above. Each row sets its bit in the
mask of its rank, and an OR from the top rank down turns those into the masks of "above this edge".
A condition with several edges is the XOR of theirs. So the work for a row does not grow with the
number of conditions, and a set of categories costs the trees no more than a threshold.
"""

from typing import Any, NamedTuple

import numpy as np

from gatewise.runtime.jit import inlined, kernel
from gatewise.runtime.programs.simd import full, load, store
from gatewise.runtime.programs.unrolling import Conditions
from gatewise.stats.arrays import Array, Floats, Ints

# A mask is WORDS words of BITS bits, a cache line. Row r is bit r // WORDS of word r % WORDS.
WORDS, BITS = 32, 16
BLOCK = WORDS * BITS

_BUCKETS_PER_EDGE, _MOST_BUCKETS = 16, 4096

# A feature's masks are one for each rank, from `first_mask`, and then that of its missing values.
# To find a rank, equally wide buckets tell where to start a binary search of `reach` edges.
FEATURE = np.dtype(
    [
        ("column", "i8"),
        ("low", "f8"),
        ("scale", "f8"),
        ("first_bucket", "i8"),
        ("n_buckets", "i8"),
        ("reach", "i8"),
        ("first_edge", "i8"),
        ("n_edges", "i8"),
        ("first_mask", "i8"),
        ("first_compound", "i8"),
        ("end_compound", "i8"),
    ]
)


class MaskPlan(NamedTuple):
    """How to fill the masks. The first are compounds: mask i is the XOR of the masks that begin at
    the words `terms[starts[i]:starts[i + 1]]`."""

    features: Array
    buckets: Array
    edges: Floats
    starts: Array
    terms: Array
    n_masks: int


def plan_masks(conditions: Conditions) -> tuple[MaskPlan, Ints]:
    """Return the plan, and the number of each condition's mask. Equal conditions share one."""
    lengths = np.diff(conditions.starts)
    columns, feature = np.unique(conditions.feature, return_inverse=True)
    owner = np.repeat(feature, lengths)
    by_feature = np.split(
        np.argsort(owner, kind="stable"), np.bincount(owner, minlength=len(columns)).cumsum()
    )
    features, term_masks = np.zeros(len(columns), FEATURE), np.empty(len(owner), np.int64)
    features["column"] = columns
    buckets, edges, n_simple = [np.empty(0, np.uint32)], [np.empty(0)], 0
    for record, positions in zip(features, by_feature, strict=False):
        distinct, ranks = np.unique(np.r_[conditions.edges[positions], np.nan], return_inverse=True)
        buckets.append(_plan_search(record, distinct[:-1]))
        edges.append(np.r_[distinct[:-1], np.full(record["reach"] + 1, np.inf)])
        record["first_mask"], term_masks[positions] = n_simple, n_simple + ranks[:-1] + 1
        n_simple += len(distinct) + 1
    features["first_bucket"] = np.cumsum([len(part) for part in buckets])[:-1]
    features["first_edge"] = np.cumsum([len(part) for part in edges])[:-1]

    compound, owners, starts, terms = _list_compounds(feature, conditions.starts, term_masks)
    bounds = np.searchsorted(owners, np.arange(len(columns) + 1))
    features["first_compound"], features["end_compound"] = bounds[:-1], bounds[1:]
    features["first_mask"] += len(owners)
    compound[lengths == 1] = len(owners) + term_masks[conditions.starts[:-1][lengths == 1]]
    plan = MaskPlan(
        features,
        np.concatenate(buckets),
        np.concatenate(edges),
        starts.astype(np.uint32),
        ((terms + len(owners)) * WORDS).astype(np.uint32),
        len(owners) + n_simple,
    )
    return plan, compound


def _plan_search(feature: Any, edges: Floats) -> Array:
    """Fill in a feature's search, and return the lowest rank in each bucket, then that of NaN."""
    n_buckets = min(_BUCKETS_PER_EDGE * len(edges) + 1, _MOST_BUCKETS)
    usual = edges[np.abs(edges) < 1e30]
    low, high = (usual[0], usual[-1]) if len(usual) else (0.0, 0.0)
    scale = (n_buckets - 1) / (high - low) if high - low > 1e-30 else 1.0
    with np.errstate(over="ignore"):
        homes = np.clip((edges - low) * scale, 0, n_buckets - 1).astype(np.int64)
    counts = np.bincount(homes, minlength=n_buckets)
    feature["low"], feature["scale"], feature["n_buckets"] = low, scale, n_buckets
    feature["reach"], feature["n_edges"] = 2 ** int(counts.max()).bit_length(), len(edges)
    return np.append(counts.cumsum() - counts, len(edges) + 1).astype(np.uint32)


def _list_compounds(feature: Ints, starts: Ints, terms: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Number the distinct conditions that are not a single term: by feature, and then by length,
    which makes the loop over their terms predictable.

    Return each condition's number, and the compounds' features, starts and terms.
    """
    lengths, numbers = np.diff(starts), np.zeros(len(feature), np.int64)
    examples = np.empty(0, np.int64)
    for length in np.setdiff1d(lengths, [1]):
        alike = np.flatnonzero(lengths == length)
        keys = np.c_[feature[alike], terms[starts[alike, None] + np.arange(length)]]
        as_bytes = keys.view(f"V{keys[0].nbytes}").ravel()
        _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        numbers[alike], examples = len(examples) + inverse, np.r_[examples, alike[first]]
    order = np.argsort(feature[examples], kind="stable")
    numbers[lengths != 1] = np.argsort(order)[numbers[lengths != 1]]
    examples = examples[order]
    new_starts = np.r_[0, lengths[examples].cumsum()]
    shifts = np.repeat(starts[examples] - new_starts[:-1], lengths[examples])
    return numbers, feature[examples], new_starts, terms[shifts + np.arange(len(shifts))]


@inlined
def empty_masks(n_masks: int) -> Array:
    """Return room for masks, each on a cache line of its own."""
    words = np.empty((n_masks + 1) * WORDS, np.uint16)
    return words[(WORDS - np.int64(words.ctypes.data) // 2 % WORDS) :]


@inlined
def empty_ranks(n_features: int) -> Array:
    return np.empty((max(n_features, 1), BLOCK), np.uint32)


@kernel
def fill_masks(plan: MaskPlan, rows: Floats, first_column: int, masks: Array, kept: Array) -> None:
    """Write the masks of at most a block of rows, which hold the columns from `first_column` on.

    The ranks go to `kept`, which is (1, BLOCK), or has a row for each of the plan's features.
    """
    values = np.empty(len(rows))
    for index, feature in enumerate(plan.features):
        column, ranks = feature["column"] - first_column, kept[index % len(kept)][: len(rows)]
        if not 0 <= column < rows.shape[1]:
            continue
        for row in range(len(rows)):
            values[row] = rows[row, column]
        _rank(feature, plan.buckets, plan.edges, values, ranks)
        _mark(feature, ranks, masks)
        _combine(feature, plan.starts, plan.terms, masks)


@kernel
def refill_masks(plan: MaskPlan, kept: Array, n_rows: int, masks: Array) -> None:
    """Write the masks from ranks that `fill_masks` has found."""
    for index, feature in enumerate(plan.features):
        _mark(feature, kept[index][:n_rows], masks)
        _combine(feature, plan.starts, plan.terms, masks)


@inlined
def _rank(feature: Array, buckets: Array, edges: Floats, values: Floats, ranks: Array) -> None:
    """Rounding cannot put a value in an earlier bucket than a smaller edge, so this is exact."""
    low, scale, n_buckets = feature["low"], feature["scale"], float(feature["n_buckets"])
    for row in range(len(values)):
        bucket = (values[row] - low) * scale
        bucket = 0.0 if bucket < 0.0 else bucket
        bucket = n_buckets - 1 if bucket > n_buckets - 1 else bucket
        ranks[row] = np.int32(bucket if bucket == bucket else n_buckets)
    first_bucket = np.uint64(feature["first_bucket"])
    for row in range(len(values)):
        ranks[row] = buckets[first_bucket + ranks[row]]
    step = feature["reach"] // 2
    while step:
        ahead = np.uint64(feature["first_edge"] + step - 1)
        for row in range(len(values)):
            ranks[row] += step * (values[row] > edges[ahead + ranks[row]])
        step //= 2


@inlined
def _mark(feature: Array, ranks: Array, masks: Array) -> None:
    first, above = feature["first_mask"], full(np.uint16(0), WORDS)
    for mask in range(first, first + feature["n_edges"] + 2):
        store(masks, mask * WORDS, above)
    for start in range(0, len(ranks), WORDS):
        bit = np.uint16(1 << start // WORDS)
        for word in range(min(WORDS, len(ranks) - start)):
            masks[np.uint64((first + ranks[np.uint64(start + word)]) * WORDS + word)] |= bit
    for mask in range(first + feature["n_edges"], first, -1):
        above = above | load(masks, mask * WORDS, WORDS)
        store(masks, mask * WORDS, above)


@inlined
def _combine(feature: Array, starts: Array, terms: Array, masks: Array) -> None:
    for mask in range(feature["first_compound"], feature["end_compound"]):
        holds = full(np.uint16(0), WORDS)
        for term in range(starts[mask], starts[mask + 1]):
            holds = holds ^ load(masks, terms[np.uint64(term)], WORDS)
        store(masks, mask * WORDS, holds)
