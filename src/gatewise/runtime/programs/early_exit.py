"""Running an ensemble's trees only until a row's class is settled.

The trees run in their order, with a few stops. At each, the rows whose partial sums are clear
enough leave, and the others are packed together and go on from those sums.
"""

from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np

from gatewise.runtime.jit import inlined, kernel
from gatewise.runtime.programs.descent import Packed, add_keyed, make_keys, start_sums
from gatewise.runtime.programs.masks import BLOCK, MaskPlan, empty_masks, fill_masks, refill_masks
from gatewise.runtime.programs.pair import withhold
from gatewise.runtime.programs.sweep import Layout, add_block
from gatewise.runtime.programs.trees import Trees
from gatewise.runtime.threads import in_blocks
from gatewise.stats.arrays import Array, Bools, Floats, Ints

CERTAIN = 40.0  # the confidence of a row that has passed every tree
_TILE = 128  # rows whose sums are read together, which suits either order in memory

# A stop's row in the table that the kernels read. The outputs' intercepts follow.
_END, _LEVEL, _CUT, _SHARPNESS, _BIAS, _SLOPE, _INTERCEPTS = range(7)


class ExitRule(msgspec.Struct, frozen=True, eq=False):
    """At stop k, `stops[k]` trees have run, and the final sums are estimated from the present ones
    as `slope[k] × sums + intercept[k]`. The estimate's lead is that of its top class on the next.

    A row leaves once its confidence, `sharpness[k] × lead + bias[k]`, reaches `level`. That is the
    log-odds that all trees would give the same class. `passing[k]` of the training rows went on.
    """

    stops: Ints
    slope: Floats
    intercept: Floats
    sharpness: Floats
    bias: Floats
    level: float
    passing: Floats

    def mean_trees(self, n_trees: int) -> float:
        """Return how many of the trees a training row came to."""
        return float(np.diff(self.stops, prepend=0, append=n_trees) @ np.append(1, self.passing))


class ExitProgram:
    """An ensemble under an exit rule. `cut` is the raw output that parts two classes."""

    def __init__(self, trees: Trees, rule: ExitRule, cut: float) -> None:
        ends = np.append(rule.stops, len(trees.roots))
        columns = rule.slope, rule.sharpness, rule.bias, rule.passing
        shaped = {column.shape for column in columns} == {rule.stops.shape} == {(len(ends) - 1,)}
        fits = shaped and rule.intercept.shape == (len(rule.stops), trees.n_outputs)
        if not fits or (np.diff(ends, prepend=0) <= 0).any():
            raise ValueError("The exit rule does not fit the trees.")
        self._table = np.zeros((len(ends), _INTERCEPTS + trees.n_outputs))
        self._table[:, _END], self._table[:, _CUT] = ends, cut * trees.divisor
        self._table[:, _LEVEL] = np.append(np.full(len(rule.stops), rule.level), -np.inf)
        self._table[:, _SHARPNESS] = np.append(rule.sharpness, 0)
        self._table[:, _BIAS] = np.append(rule.bias, CERTAIN)
        self._table[:, _SLOPE] = np.append(rule.slope, 1)
        self._table[:-1, _INTERCEPTS:] = rule.intercept
        self._trees, self._ends = trees, ends

    def run(self, matrix: Floats, gaps: Bools) -> tuple[Floats, Floats]:
        """Return each row's confidence, NaN where it is not `scorable`, and its raw outputs."""
        trees, (n_rows, n_features) = self._trees, matrix.shape
        if not n_features == trees.n_features == len(gaps):
            raise ValueError(f"The trees take {trees.n_features} features; got {n_features}.")
        scores, raw = np.zeros(n_rows), np.empty((n_rows, trees.n_outputs))
        if chosen := trees.chooser.choose(n_rows):
            run = partial(_sweep, chosen.plan, self._layout, self._table, gaps)
            block = chosen.rows_per_task(n_rows, most=4096 + int(chosen.cost.block) // 16)
        else:
            run = partial(_walk, trees.packed, self._table, gaps)
            block = 256 if n_rows <= 256 else trees.rows_per_walk(n_rows)
        in_blocks(run, block, matrix, scores, raw)
        return scores, raw

    @cached_property
    def _layout(self) -> Layout:
        """The sweep's layout, with the trees of each stop together."""
        assert self._trees.chooser.sweep is not None
        (layout,) = self._trees.chooser.sweep.layouts
        stop = np.searchsorted(self._ends, np.argsort(self._trees.outputs, kind="stable"), "right")
        return layout._replace(trees=layout.trees[np.argsort(stop, kind="stable")])


@kernel
def _walk(
    packed: Packed, table: Floats, gaps: Bools, matrix: Floats, scores: Floats, raw: Floats
) -> None:
    keys, sums = make_keys(matrix, matrix.shape[1]), np.empty(raw.shape)
    places, first = np.arange(len(matrix)), 0
    start_sums(packed[4], sums)
    withhold(matrix, gaps, scores)
    for stop in table:
        trees, first, count = packed[1][first : int(stop[_END])], int(stop[_END]), len(places)
        add_keyed(packed, trees, keys[:count], sums[:count])
        staying = _leave(stop, packed[5], sums.T, places, scores, raw)
        if not len(staying):
            break
        _pack_rows(keys, staying)
        _pack_rows(sums, staying)
        places = places[staying]


@kernel
def _sweep(
    plan: MaskPlan,
    layout: Layout,
    table: Floats,
    gaps: Bools,
    matrix: Floats,
    scores: Floats,
    raw: Floats,
) -> None:
    """Rows are ranked once. When they fit in one block, its masks stay and nothing is packed."""
    n_blocks, masks = -(-len(matrix) // BLOCK), empty_masks(plan.n_masks)
    ranks = np.empty((n_blocks, max(len(plan.features), 1), BLOCK), np.uint32)
    sums = np.empty((len(layout.base), len(matrix) | 8))  # rows of 2^k bytes would share cache sets
    for output in range(len(sums)):
        sums[output] = layout.base[output]
    places, first, filled = np.arange(len(matrix)), 0, False
    for index, stop in enumerate(table):
        for start in range(0, len(places), BLOCK):
            rows, kept = matrix[start : min(start + BLOCK, len(places))], ranks[start // BLOCK]
            if index == 0:
                fill_masks(plan, rows, 0, masks, kept)
                withhold(rows, gaps, scores[start : start + len(rows)])
            elif not filled:
                refill_masks(plan, kept, len(rows), masks)
            add_block(layout, layout.trees[first : int(stop[_END])], masks, sums, start, len(rows))
        staying = _leave(stop, layout.divisor, sums, places, scores, raw)
        if not len(staying):
            break
        first, filled = int(stop[_END]), len(places) <= BLOCK
        if not filled:
            _pack_ranks(ranks, staying)
            for output in range(len(sums)):
                for row in range(len(staying)):
                    sums[output, row] = sums[output, staying[row]]
            places = places[staying]


@kernel
def _leave(
    stop: Floats, divisor: float, sums: Floats, places: Array, scores: Floats, raw: Floats
) -> Array:
    """Write the results of the rows that leave at their `places`, and make those −1. Return the
    positions of the rows that stay. `sums` is (outputs, rows). Scores start at 0, or at NaN."""
    n_rows, slope, intercepts = len(places), stop[_SLOPE], stop[_INTERCEPTS:]
    top = np.full(n_rows, stop[_CUT] if len(sums) == 1 else -np.inf)
    second = np.full(n_rows, -np.inf)
    for start in range(0, n_rows, _TILE):
        for output in range(len(sums)):
            intercept = intercepts[output]
            for offset in range(min(_TILE, n_rows - start)):
                row: Any = np.uint64(start + offset)
                estimate = slope * sums[output, row] + intercept
                lower = estimate if estimate < top[row] else top[row]
                second[row] = lower if lower > second[row] else second[row]
                top[row] = estimate if estimate > top[row] else top[row]

    level, sharpness, bias = stop[_LEVEL], stop[_SHARPNESS], stop[_BIAS]
    staying, leaving = np.empty(n_rows, np.uint64), np.empty(n_rows, np.uint64)
    n_staying = n_leaving = np.uint64(0)
    for row in range(n_rows):
        top[row] = min(sharpness * (top[row] - second[row]) + bias, CERTAIN)
        stays, is_here = top[row] < level, places[row] >= 0
        staying[n_staying] = leaving[n_leaving] = row
        n_staying += np.uint64(stays & is_here)
        n_leaving += np.uint64(~stays & is_here)
    for row in leaving[:n_leaving]:
        place, places[row] = np.uint64(places[row]), -1
        scores[place] += top[row]
        for output in range(len(sums)):
            raw[place, output] = (slope * sums[output, row] + intercepts[output]) / divisor
    return staying[:n_staying]


@inlined
def _pack_rows(array: Floats, staying: Array) -> None:
    for row, source in enumerate(staying):
        for column in range(array.shape[1]):
            array[row, column] = array[source, column]


@inlined
def _pack_ranks(ranks: Array, staying: Array) -> None:
    flat, pitch, block = ranks.ravel(), np.uint64(ranks[0].size), np.uint64(BLOCK)
    for row in range(len(staying)):
        source = staying[row] // block * pitch + staying[row] % block
        target = np.uint64(row) // block * pitch + np.uint64(row) % block
        for _ in range(ranks.shape[1]):
            flat[target] = flat[source]
            source, target = source + block, target + block
