"""The compiled steps of a stream of intervals: issue a threshold, and later settle its label.

They work on the arrays that `gatewise.sets.stream` describes. A pending row keeps its `inputs`,
which are low, high, scale and group number, and the threshold that it was `issued`. Group −1 stands
for a row with a missing value or an unseen group.
"""

from typing import Any

import numpy as np

from gatewise.runtime.jit import borrowed, from_bytes, kernel, small_kernel
from gatewise.sets.buffer import HEAD, NODE, threshold
from gatewise.sets.intervals.scores import score
from gatewise.sets.stream import NO_ROOM, ROW, SETTLED, STREAM, admit, claim, current_level, learn
from gatewise.stats.arrays import Array, Floats

Arrays = tuple[Array, Floats, Array, Array, Array, Floats, Array]  # as `issue` takes them

LOW, HIGH, SCALE, GROUP = range(4)
LATE_LABEL = np.dtype([("due", "i8"), ("row", "i8"), ("label", "f8"), ("weight", "f8")])

_LEVEL_OF_THE_LARGEST = 1e-12


@small_kernel
def extended_threshold(nodes: Array, head: Any, alpha: float, level: float, weight: float) -> float:
    """Return the buffer's quantile, continued past its largest score where feedback asks for more.

    A few misses in a row take the level to 0, where the quantile is infinite and says nothing. The
    long-run bound only needs infinity at level α − 1, so the threshold grows towards it from there.
    """
    found = threshold(nodes, head, level, weight)
    if found < np.inf or level <= alpha - 1:
        return found
    usual = threshold(nodes, head, alpha, weight)
    if usual == np.inf:  # too few scores, whatever the feedback says
        return usual
    largest = threshold(nodes, head, _LEVEL_OF_THE_LARGEST, 0.0)
    shortfall = max(-level, 0.0)
    return largest + max(largest - usual, 0.0) * shortfall / (level - (alpha - 1))


@small_kernel
def issue(
    streams: Array,
    surplus: Floats,
    nodes: Array,
    heads: Array,
    waiting: Array,
    inputs: Floats,
    issued: Array,
    row: Floats,
    weight: float,
    out: Floats,
) -> int:
    """Write one row's threshold to `out`, let the row wait and return its number, or NO_ROOM."""
    stream, waiting = from_bytes(streams, STREAM)[0], from_bytes(waiting, ROW)
    nodes, heads = from_bytes(nodes, NODE), from_bytes(heads, HEAD)
    issued = from_bytes(issued, np.float64)
    number = admit(stream, waiting, weight)
    if number == NO_ROOM:
        return NO_ROOM
    k, out[0] = int(row[GROUP]), np.inf
    if k >= 0:
        level = current_level(stream, surplus[k])
        out[0] = extended_threshold(nodes[k], heads[k], stream.alpha, level, weight)
    place = number & (len(inputs) - 1)
    for column in range(len(row)):
        inputs[place, column] = row[column]
    issued[place, 0] = out[0]
    return number


@small_kernel
def settle(
    streams: Array,
    surplus: Floats,
    nodes: Array,
    heads: Array,
    waiting: Array,
    inputs: Floats,
    issued: Array,
    number: int,
    y: float,
    label_weight: float,
) -> int:
    """Learn the true value of row `number`, or of the OLDEST row that has not had one."""
    stream, waiting = from_bytes(streams, STREAM)[0], from_bytes(waiting, ROW)
    nodes, heads = from_bytes(nodes, NODE), from_bytes(heads, HEAD)
    issued = from_bytes(issued, np.float64)
    outcome, place = claim(stream, waiting, number)
    k = int(inputs[place, GROUP])
    if outcome == SETTLED and label_weight > 0 and k >= 0:
        found = score(inputs[place, LOW], inputs[place, HIGH], inputs[place, SCALE], y)
        row, covered = waiting[place], found <= issued[place, 0]
        surplus[k] += learn(stream, nodes[k], heads[k], row, found, covered, label_weight)
    return outcome


@kernel
def run(
    arrays: Arrays, block: Floats, weights: Floats, labels: Array, out: Floats
) -> tuple[int, int]:
    """Issue each row, then settle the `labels` that are due. Count both, up to a lack of room."""
    stream, n_settled = from_bytes(arrays[0], STREAM)[0], 0
    block, out = borrowed(block), borrowed(out)
    for row in range(len(block)):
        if issue(*arrays, block[row], weights[row], out[row]) < 0:
            return row, n_settled
        while n_settled < len(labels) and labels[n_settled].due < stream.n_issued:
            late = labels[n_settled]
            settle(*arrays, late.row, late.label, late.weight)
            n_settled += 1
    return len(block), n_settled
