"""The compiled steps of a stream of prediction sets: issue a set, and later settle its label.

Rows are numbered as they are issued. Row i waits for its label at place i mod capacity of three
ring arrays: `waiting` (a `ROW`), `scores` and `issued` (each class's score, and the set as given).
Arrays of records come in the form that `as_bytes` gives them. A stream of intervals shares `admit`,
`claim` and `learn`.

Feedback keeps a `surplus` for each buffer: the sum of α − miss over its labels. The level is
α + step × surplus. At a constant step that is the usual update of the level, and unlike the usual
update it still counts every label alike when the step follows the delay.
"""

from typing import Any

import numpy as np

from gatewise.runtime.jit import borrowed, from_bytes, kernel, small_kernel
from gatewise.sets.buffer import HEAD, NODE, add, threshold
from gatewise.sets.probabilities import INVALID, MISSING, condition
from gatewise.stats.arrays import Array, Bools, Floats

# What `issue` returns in place of a row's number, and what `settle` takes in place of one.
REFUSED, NO_ROOM, OLDEST = -1, -2, -3
SETTLED, NOT_PENDING, SKIPPED = 0, 1, 2

# A late label reports on a level that has moved since, and the move after a rare one stands for
# many rows. Either would make the level swing, so both damp the step.
DELAY_THAT_HALVES_THE_STEP = 10.0
GAP_THAT_HALVES_THE_STEP = 100.0
_LONGEST_GAP = 1000
_DAMPING_MEMORY = 200.0

STREAM = np.dtype(
    [
        ("alpha", "f8"),
        ("step", "f8"),
        ("growth", "f8"),
        ("tolerance", "f8"),
        ("max_pending", "i8"),
        ("n_issued", "i8"),
        ("oldest", "i8"),  # the first row that still waits, or n_issued
        ("n_expired", "i8"),
        ("n_skipped", "i8"),  # labels without an id that came for expired rows
        ("labelled", "f8"),  # the total weight of the labels so far
        ("last_label", "i8"),  # n_issued when the latest label came
        ("damping", "f8"),
    ]
)
ROW = np.dtype([("pending", "?"), ("weight", "f8"), ("labelled_before", "f8")], align=True)
LATE_LABEL = np.dtype([("due", "i8"), ("row", "i8"), ("label", "i8"), ("weight", "f8")])


@small_kernel
def current_level(stream: Any, surplus: float) -> float:
    """Return the miss rate that a buffer's threshold aims at now."""
    return float(stream.alpha + stream.step / (1 + stream.damping) * surplus)


@small_kernel
def issue(
    streams: Array,
    surplus: Floats,
    nodes: Array,
    heads: Array,
    waiting: Array,
    scores: Floats,
    issued: Array,
    p: Floats,
    row_scores: Floats,
    weight: float,
    out: Bools,
) -> int:
    """Write one row's set to `out`, let the row wait and return its number, or change nothing.

    Empty `row_scores` stand for 1 − p.
    """
    stream, issued = from_bytes(streams, STREAM)[0], from_bytes(issued, np.bool_)
    nodes, heads = from_bytes(nodes, NODE), from_bytes(heads, HEAD)
    waiting = from_bytes(waiting, ROW)
    found = condition(p, stream.tolerance)
    if found == INVALID:
        return REFUSED
    number = admit(stream, waiting, weight)
    if number == NO_ROOM:
        return NO_ROOM
    place = number & (len(waiting) - 1)
    limit = np.inf
    for k in range(len(out)):
        if k < len(heads):
            limit = threshold(nodes[k], heads[k], current_level(stream, surplus[k]), weight)
        score = row_scores[k] if len(row_scores) else 1 - p[k]
        scores[place, k] = np.nan if found == MISSING else score
        out[k] = issued[place, k] = (found == MISSING) | (score <= limit)
    return number


@small_kernel
def settle(
    streams: Array,
    surplus: Floats,
    nodes: Array,
    heads: Array,
    waiting: Array,
    scores: Floats,
    issued: Array,
    number: int,
    label: int,
    label_weight: float,
) -> int:
    """Learn the label of row `number`, or of the OLDEST row that has not had one."""
    stream, issued = from_bytes(streams, STREAM)[0], from_bytes(issued, np.bool_)
    nodes, heads = from_bytes(nodes, NODE), from_bytes(heads, HEAD)
    waiting = from_bytes(waiting, ROW)
    outcome, place = claim(stream, waiting, number)
    if outcome != SETTLED:
        return outcome
    # A row without probabilities got the full set whatever the level, so it teaches nothing.
    if label_weight == 0 or np.isnan(scores[place, label]):
        return SETTLED
    k = label if len(heads) > 1 else 0
    score, covered = scores[place, label], issued[place, label]
    surplus[k] += learn(stream, nodes[k], heads[k], waiting[place], score, covered, label_weight)
    return SETTLED


@kernel
def run(
    arrays: tuple[Array, ...],
    block: Floats,
    block_scores: Floats,
    weights: Floats,
    labels: Array,
    out: Bools,
) -> tuple[int, int]:
    """Issue each row, then settle the `labels` that are due. Count both, up to a lack of room."""
    streams, surplus, nodes, heads, waiting, scores, issued = arrays
    learned = borrowed(streams), borrowed(surplus), borrowed(nodes), borrowed(heads)
    state = (*learned, borrowed(waiting), borrowed(scores), borrowed(issued))
    stream, n_settled = from_bytes(streams, STREAM)[0], 0
    block, block_scores, out = borrowed(block), borrowed(block_scores), borrowed(out)
    for row in range(len(block)):
        if issue(*state, block[row], block_scores[row], weights[row], out[row]) < 0:
            return row, n_settled
        while n_settled < len(labels) and labels[n_settled].due < stream.n_issued:
            late = labels[n_settled]
            settle(*state, late.row, late.label, late.weight)
            n_settled += 1
    return len(block), n_settled


@small_kernel
def admit(stream: Any, waiting: Array, weight: float) -> int:
    """Let one more row wait and return its number, or return NO_ROOM and change nothing."""
    if stream.n_issued - stream.oldest >= stream.max_pending:
        stream.n_expired += 1
        _release(stream, waiting, stream.oldest)
    elif stream.n_issued - stream.oldest >= len(waiting):
        return NO_ROOM
    row = waiting[stream.n_issued & (len(waiting) - 1)]
    row.pending, row.weight, row.labelled_before = True, weight, stream.labelled
    stream.n_issued += 1
    return int(stream.n_issued - 1)


@small_kernel
def claim(stream: Any, waiting: Array, number: int) -> tuple[int, int]:
    """End the wait of row `number`, or of the OLDEST. Return the outcome and the row's place."""
    if number == OLDEST:
        # Giving an expired row's label to a younger row would pair every later label wrongly.
        if stream.n_skipped < stream.n_expired:
            stream.n_skipped += 1
            return SKIPPED, 0
        number = stream.oldest
    place = number & (len(waiting) - 1)
    if not (stream.oldest <= number < stream.n_issued and waiting[place].pending):
        return NOT_PENDING, 0
    _release(stream, waiting, number)
    return SETTLED, place


@small_kernel
def learn(
    stream: Any, nodes: Array, head: Any, row: Any, score: float, covered: bool, label_weight: float
) -> float:
    """Add a labelled row's score to a buffer, and return what that buffer's surplus gains."""
    growth = stream.growth**label_weight if stream.growth > 1 else 1.0
    add(nodes, head, score, row.weight * label_weight, growth)
    _follow_timing(stream, stream.labelled - row.labelled_before, label_weight)
    return float(label_weight * (stream.alpha - (0.0 if covered else 1.0)))


@small_kernel
def _follow_timing(stream: Any, delay: float, label_weight: float) -> None:
    """Average in one label, which `delay` others overtook."""
    gap = min(max(stream.n_issued - stream.last_label - 1, 0), _LONGEST_GAP)
    damping = label_weight * delay / DELAY_THAT_HALVES_THE_STEP + gap / GAP_THAT_HALVES_THE_STEP
    stream.last_label = stream.n_issued
    stream.labelled += label_weight
    memory = min(stream.labelled, _DAMPING_MEMORY)
    stream.damping += (damping - label_weight * stream.damping) / max(memory, 1.0)


@small_kernel
def _release(stream: Any, waiting: Array, number: int) -> None:
    last = len(waiting) - 1
    waiting[number & last].pending = False
    while stream.oldest < stream.n_issued and not waiting[stream.oldest & last].pending:
        stream.oldest += 1
