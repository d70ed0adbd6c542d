"""An ensemble of decision trees, in one form for every library that can train one."""

import weakref
from functools import cached_property, partial

import msgspec
import numpy as np

from gatewise.runtime.programs import descent, sweep
from gatewise.runtime.programs.choice import Chooser, batch_costs
from gatewise.runtime.programs.links import Link
from gatewise.runtime.threads import block_size, in_blocks
from gatewise.stats.arrays import Bools, Floats, Ints32

MOST_STEPS = 20_000_000


class Trees(msgspec.Struct, frozen=True, eq=False, dict=True, weakref=True, tag=True):
    """The output is `link((base + the leaf that each tree reaches) / divisor)`.

    A row takes `children[i, 0]` at split i if its feature is at most the threshold, compared in
    float64, or if it is NaN and `missing_left[i]`. A child or root is a later split's number, or
    `~leaf`. Leaves hold a value for every output, or one value for the tree's entry in `outputs`.
    """

    n_features: int
    feature: Ints32
    threshold: Floats
    missing_left: Bools
    children: Ints32
    roots: Ints32
    outputs: Ints32
    leaves: Floats
    base: Floats
    divisor: float = 1.0
    link: Link = "identity"

    def __post_init__(self) -> None:
        n_splits = self.feature.size
        shaped = (
            self.feature.shape == self.threshold.shape == self.missing_left.shape == (n_splits,)
            and self.children.shape == (n_splits, 2)
            and self.roots.shape == self.outputs.shape == (self.roots.size,)
            and self.leaves.ndim == 2
            and self.base.ndim == 1
            and self.leaves.shape[1] in (1, self.base.size)
            and min(self.n_features, self.base.size, self.divisor) > 0
        )
        if not shaped:
            raise ValueError("The arrays of the trees do not fit together.")
        in_range = (
            _within(self.feature, 0, self.n_features)
            and _within(self.children, -len(self.leaves), n_splits)
            and _within(self.roots, -len(self.leaves), n_splits)
            and _within(self.outputs, 0, self.base.size - self.leaves.shape[1] + 1)
            and ((self.children < 0) | (self.children > np.arange(n_splits)[:, None])).all()
        )
        if not in_range:
            raise ValueError("An index in the trees is out of range or forms a loop.")

    @cached_property
    def packed(self) -> descent.Packed:
        """The layout that the walk reads."""
        targets = np.concatenate([self.children.ravel(), self.roots])
        nodes, depths = descent.link_nodes(
            targets, self.feature.copy(), descent.capped(self.threshold), self.missing_left.copy()
        )
        trees = np.empty(len(self.roots), descent.TREE)
        trees["root"] = np.arange(self.children.size, len(targets))
        trees["depth"], trees["output"] = depths[trees["root"]], self.outputs
        if (trees["depth"].astype(np.int64) + self.leaves.shape[1]).sum() > MOST_STEPS:
            raise ValueError(f"The trees would take a row over {MOST_STEPS:,} steps.")
        leaves, base = np.require(self.leaves, requirements=["C", "W"]), self.base.copy()
        leaf_of = np.maximum(~targets, 0).astype(np.uint32)
        return nodes, trees, leaf_of, leaves, base, float(self.divisor)

    @cached_property
    def chooser(self) -> Chooser:
        """Picks the kernel for each batch. Reading its `sweep` lays that out ahead of need."""
        return Chooser([weakref.proxy(self)], sweep.sum_trees)  # a cycle would never be freed

    @cached_property
    def steps(self) -> int:
        """The most splits that a row can pass, summed over the trees."""
        return int(self.packed[1]["depth"].sum())

    @cached_property
    def n_thresholds(self) -> int:
        return len(np.unique(self.threshold))

    @property
    def cost(self) -> float:
        """Rough nanoseconds for a row of a large batch. It does not depend on the machine."""
        return sum(batch_costs(self))

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    def describe(self) -> str:
        n_trees = len(self.roots)
        return f"{n_trees:,} tree{'s' * (n_trees != 1)} with {len(self.leaves):,} leaves"

    def rows_per_walk(self, n_rows: int) -> int:
        """Trees beyond the cache are loaded anew for each block of rows, so theirs are large."""
        width = self.n_features if len(self.feature) < 50_000 else self.n_features // 16 + 1
        return block_size(n_rows, width, self.steps)

    def part(self, start: int, end: int) -> "Trees":
        """Return some of the trees, without the others' splits and leaves."""
        n_splits, roots = len(self.feature), self.roots[start:end]
        reached, nodes = np.zeros(n_splits + len(self.leaves), bool), roots
        while len(nodes):  # a leaf, being ~number, counts from the end
            reached[nodes] = True
            nodes = np.unique(self.children[nodes[nodes >= 0]])
        splits, leaves = reached[:n_splits], reached[n_splits:][::-1]
        numbers = np.r_[splits.cumsum() - 1, -leaves.cumsum()[::-1]].astype(np.int32)
        return msgspec.structs.replace(
            self,
            feature=self.feature[splits],
            threshold=self.threshold[splits],
            missing_left=self.missing_left[splits],
            children=numbers[self.children[splits]],
            roots=numbers[roots],
            outputs=self.outputs[start:end],
            leaves=self.leaves[leaves],
        )

    def raw(self, matrix: Floats) -> Floats:
        """Return the outputs before the link, shaped (rows, outputs)."""
        n_rows, n_features = matrix.shape
        if n_features != self.n_features:
            raise ValueError(f"The trees take {self.n_features} features; got {n_features}.")
        raw = np.empty((n_rows, len(self.base)))
        if chosen := self.chooser.choose(n_rows):
            run = partial(sweep.sum_trees, chosen.plan, chosen.layouts[0])
            in_blocks(run, chosen.rows_per_task(n_rows), matrix, raw)
        elif n_rows <= descent.LANES:
            descent.sum_trees(self.packed, np.ascontiguousarray(matrix, np.float64), raw)
        else:
            run = partial(descent.sum_trees, self.packed)
            in_blocks(run, self.rows_per_walk(n_rows), matrix, raw)
        return raw


def _within(indices: Ints32, low: int, end: int) -> bool:
    return not indices.size or bool(low <= indices.min() and indices.max() < end)
