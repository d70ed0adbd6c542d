"""The vector kernel: it visits every split once for a whole block of rows, a bit for each row.

Number a tree's leaves from left to right, and let past[k] be the mask of the rows that end in leaf
k or a later one. All rows are in past[0], and none is past the last leaf. Then a split with the
span (low, middle, high) gives

    past[middle] = past[high] | (past[low] & the mask of its condition)

Bit j of a row's leaf number is the XOR of past[k] over the multiples k of 2^j. Transposing those
bits gives the numbers, and the leaves' values are added in the order of the trees, as in the walk.

An oblivious tree has one condition for each level, and those are the bits themselves.
"""

from typing import Any, NamedTuple

import numpy as np

from gatewise.runtime.jit import inlined, kernel
from gatewise.runtime.programs.masks import (
    BITS,
    BLOCK,
    WORDS,
    MaskPlan,
    empty_masks,
    empty_ranks,
    fill_masks,
)
from gatewise.runtime.programs.simd import full, load, store
from gatewise.runtime.programs.unrolling import Unrolled
from gatewise.stats.arrays import Array, Floats, Ints, Ints32

GROUP = 8  # trees whose leaves are added in one pass over the sums
CHUNK = 4  # outputs that are added at once, if a leaf holds several

SPLIT = np.dtype([("low", "u4"), ("middle", "u4"), ("high", "u4"), ("condition", "u4")])  # in words
# `levels` is 0 unless the tree is oblivious.
TREE = np.dtype(
    [(name, "i8") for name in ("first_split", "n_leaves", "levels", "first_value", "output")]
)


class Layout(NamedTuple):
    """An ensemble as the sweep reads it. Each leaf has `width` values: one, or whole chunks.

    The values begin with a leaf of −0.0, which changes no sum and fills up the last group.
    """

    trees: Array
    splits: Array
    values: Floats
    width: int
    most_leaves: int
    base: Floats
    divisor: float


def padded_width(width: int) -> int:
    return width if width == 1 else -(-width // CHUNK) * CHUNK


def lay_out(
    unrolled: Unrolled, masks: Ints, outputs: Ints32, leaves: Floats, base: Floats, divisor: float
) -> Layout:
    """`masks` holds the number of each split's mask."""
    n_leaves, width = unrolled.n_leaves, padded_width(leaves.shape[1])
    first_leaf = n_leaves.cumsum() - n_leaves
    trees, splits = np.empty(len(n_leaves), TREE), np.empty(len(masks), SPLIT)
    trees["first_split"], trees["n_leaves"] = first_leaf - np.arange(len(trees)), n_leaves
    trees["first_value"], trees["output"] = (first_leaf + 1) * width, outputs
    splits["low"], splits["middle"], splits["high"] = unrolled.spans.T * WORDS
    splits["condition"] = masks * WORDS
    values = np.full((len(unrolled.leaves) + 1, width), -0.0)
    values[1:, : leaves.shape[1]] = leaves[unrolled.leaves]
    trees["levels"] = _oblivious_levels(trees, splits)
    trees = trees[np.argsort(outputs, kind="stable")]
    most_leaves = int(n_leaves.max(initial=1))
    return Layout(trees, splits, values.ravel(), width, most_leaves, base.copy(), float(divisor))


def _oblivious_levels(trees: Array, splits: Array) -> Ints:
    """Return the depth of each tree that is oblivious and has at most 256 leaves, or else 0."""
    levels = np.zeros(len(trees), np.int64)
    for depth in range(1, 9):
        complete = np.flatnonzero(trees["n_leaves"] == 2**depth)
        level = np.repeat(np.arange(depth), 2 ** np.arange(depth))
        own = splits[trees["first_split"][complete, None] + np.arange(len(level))]
        halved = own["middle"] - own["low"] == own["high"] - own["middle"]
        alike = own["condition"] == own["condition"][:, 2**level - 1]
        levels[complete[(halved & alike).all(axis=1)]] = depth
    return levels


@kernel
def sum_trees(plan: MaskPlan, layout: Layout, matrix: Floats, raw: Floats) -> None:
    """Write each row's raw outputs."""
    masks, ranks = empty_masks(plan.n_masks), empty_ranks(1)
    for start in range(0, len(matrix), BLOCK):
        fill_masks(plan, matrix[start : start + BLOCK], 0, masks, ranks)
        sum_block(layout, masks, raw[start : start + BLOCK])


@kernel
def sum_block(layout: Layout, masks: Array, raw: Floats) -> None:
    """Write the raw outputs of the rows whose masks are filled."""
    n_rows, n_outputs = raw.shape
    sums = np.empty((n_outputs, BLOCK))
    for output in range(n_outputs):
        sums[output, :n_rows] = layout.base[output]
    add_block(layout, layout.trees, masks, sums, 0, n_rows)
    for output in range(n_outputs):
        for row in range(n_rows):
            raw[row, output] = sums[output, row] / layout.divisor


@kernel
def add_block(
    layout: Layout, trees: Array, masks: Array, sums: Floats, start: int, n_rows: int
) -> None:
    """Add some of the layout's trees to the (outputs, rows) `sums`, from the row `start` on."""
    if layout.width == 1:
        _add_trees(layout, trees, masks, n_rows, sums.ravel()[start:], sums.shape[1])
        return
    by_row = np.zeros((n_rows, layout.width))
    for output in range(len(sums)):
        for row in range(n_rows):
            by_row[row, output] = sums[output, np.uint64(start + row)]
    _add_trees(layout, trees, masks, n_rows, by_row.ravel(), 0)
    for output in range(len(sums)):
        for row in range(n_rows):
            sums[output, np.uint64(start + row)] = by_row[row, output]


@kernel
def _add_trees(
    layout: Layout, trees: Array, masks: Array, n_rows: int, sums: Floats, pitch: int
) -> None:
    """The trees are best sorted by output.

    `sums` is flat: (outputs, `pitch`) if a leaf holds one value, and otherwise (rows, width).
    """
    splits, values, width = layout.splits, layout.values, layout.width
    past, numbers = empty_masks(layout.most_leaves + 1), empty_masks(GROUP * BITS)
    first_values = np.empty(GROUP, np.uint64)
    store(past, 0, full(np.uint16(0xFFFF), WORDS))
    zero, done = full(np.uint16(0), WORDS), 0
    nothing = zero, zero, zero, zero, zero, zero, zero, zero
    while done < len(trees):
        output = trees[done]["output"]
        for member in range(GROUP):
            low, high, first_values[member] = nothing, nothing, 0
            if done < len(trees) and trees[done]["output"] == output:
                tree, done = trees[done], done + 1
                first, n_leaves = tree["first_split"], tree["n_leaves"]
                first_values[member] = tree["first_value"]
                if tree["levels"]:
                    low = _read_levels(splits, first, tree["levels"], masks)
                else:
                    _sweep(splits, first, n_leaves, masks, past)
                    ninth = zero
                    if n_leaves > 256:
                        high = _read_byte(past, n_leaves, 256, zero)
                        ninth, high = high[0], _transpose(high)
                    low = _read_byte(past, n_leaves, 1, ninth)
            _write_numbers(_transpose(low), high, numbers, member * BLOCK)
        a, b, c, d, e, f, g, h = first_values  # a tuple stays in registers
        firsts = a, b, c, d, e, f, g, h
        if width == 1:
            _add_values(values, firsts, numbers, n_rows, sums, output * pitch)
        else:
            _add_vectors(values, firsts, numbers, n_rows, sums, width)


@inlined
def _sweep(splits: Array, first: int, n_leaves: int, masks: Array, past: Array) -> None:
    store(past, n_leaves * WORDS, full(np.uint16(0), WORDS))
    for index in range(first, first + n_leaves - 1):
        split = splits[np.uint64(index)]
        right = load(past, split["low"], WORDS) & load(masks, split["condition"], WORDS)
        store(past, split["middle"], right | load(past, split["high"], WORDS))


@inlined
def _write_numbers(low: Any, high: Any, numbers: Array, start: int) -> None:
    """Write each row's leaf number from `start` on, given its two bytes, each transposed."""
    for index in range(8):
        early, late = _exchange(low[index], high[index], 8, 0x00FF)
        store(numbers, start + index * WORDS, early)
        store(numbers, start + (index + 8) * WORDS, late)


@inlined
def _read_levels(splits: Array, first: int, levels: int, masks: Array) -> Any:
    """Return the masks of the eight bits of an oblivious tree's leaf numbers, lowest first."""
    return (
        _level(splits, first, levels - 1, masks),
        _level(splits, first, levels - 2, masks),
        _level(splits, first, levels - 3, masks),
        _level(splits, first, levels - 4, masks),
        _level(splits, first, levels - 5, masks),
        _level(splits, first, levels - 6, masks),
        _level(splits, first, levels - 7, masks),
        _level(splits, first, levels - 8, masks),
    )


@kernel
def _level(splits: Array, first: int, level: int, masks: Array) -> Any:
    """Return the mask of a level of an oblivious tree. Above the root it is empty."""
    if level < 0:
        return full(np.uint16(0), WORDS)
    return load(masks, splits[np.uint64(first + (1 << level) - 1)]["condition"], WORDS)


@inlined
def _read_byte(past: Array, n_leaves: int, unit: int, above: Any) -> Any:
    """Return the masks of eight bits of the leaf numbers, from that worth `unit` up. `above` is
    the mask of the bit after them."""
    h = _bit(past, n_leaves, 128 * unit, above)
    g = _bit(past, n_leaves, 64 * unit, h)
    f = _bit(past, n_leaves, 32 * unit, g)
    e = _bit(past, n_leaves, 16 * unit, f)
    d = _bit(past, n_leaves, 8 * unit, e)
    c = _bit(past, n_leaves, 4 * unit, d)
    b = _bit(past, n_leaves, 2 * unit, c)
    return _bit(past, n_leaves, unit, b), b, c, d, e, f, g, h


@inlined
def _transpose(bits: Any) -> Any:
    """Make bit i of each byte of vector j bit j of that byte of vector i."""
    a, b, c, d, e, f, g, h = bits
    (a, b), (c, d) = _exchange(a, b, 1, 0x5555), _exchange(c, d, 1, 0x5555)
    (e, f), (g, h) = _exchange(e, f, 1, 0x5555), _exchange(g, h, 1, 0x5555)
    (a, c), (b, d) = _exchange(a, c, 2, 0x3333), _exchange(b, d, 2, 0x3333)
    (e, g), (f, h) = _exchange(e, g, 2, 0x3333), _exchange(f, h, 2, 0x3333)
    (a, e), (b, f) = _exchange(a, e, 4, 0x0F0F), _exchange(b, f, 4, 0x0F0F)
    (c, g), (d, h) = _exchange(c, g, 4, 0x0F0F), _exchange(d, h, 4, 0x0F0F)
    return a, b, c, d, e, f, g, h


@kernel
def _bit(past: Array, n_leaves: int, worth: int, above: Any) -> Any:
    """Return the mask of one bit of the leaf numbers, given that of the next higher bit."""
    bit, leaf = above, worth
    while leaf < n_leaves:
        bit = bit ^ load(past, leaf * WORDS, WORDS)
        leaf += 2 * worth
    return bit


@kernel
def _exchange(first: Any, second: Any, shift: int, keep: int) -> tuple[Any, Any]:
    """One step of transposing: swap the `keep` bits of `second` with the others of `first`."""
    by = full(np.uint16(shift), WORDS)
    differing = ((first >> by) ^ second) & full(np.uint16(keep), WORDS)
    return first ^ (differing << by), second ^ differing


@inlined
def _add_values(
    values: Floats, first_values: Any, numbers: Array, n_rows: int, sums: Floats, start: int
) -> None:
    for row in range(n_rows):
        total = sums[np.uint64(start + row)]
        for member in range(GROUP):
            total += values[first_values[member] + numbers[member * BLOCK + row]]
        sums[np.uint64(start + row)] = total


@inlined
def _add_vectors(
    values: Floats, first_values: Any, numbers: Array, n_rows: int, sums: Floats, width: int
) -> None:
    for row in range(n_rows):
        for output in range(0, width, CHUNK):
            total = load(sums, row * width + output, CHUNK)
            for member in range(GROUP):
                leaf = np.int64(first_values[member]) + numbers[member * BLOCK + row] * width
                total = total + load(values, leaf + output, CHUNK)
            store(sums, row * width + output, total)
