"""Choosing between the walk and the sweep, which give the same sums, by what each would cost.

Costs are rough nanoseconds on one core with AVX2. Only their ratios matter.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gatewise.runtime.programs import sweep
from gatewise.runtime.programs.masks import BLOCK, MaskPlan, plan_masks
from gatewise.runtime.programs.unrolling import MOST_LEAVES, Conditions, unroll
from gatewise.runtime.threads import block_size

if TYPE_CHECKING:
    from gatewise.runtime.programs.trees import Trees

_MOST_OUTPUTS, _MOST_MASKS = 4096, 2**19  # they bound each thread's scratch space
_LOADING_KERNELS = 1e8
_RANKING = 3.0  # of one value
_EAGER = ContextVar("eager", default=False)


@contextmanager
def eagerly() -> Iterator[None]:
    """Within this, a batch that suits the sweep gets it at once, since many more are to follow."""
    token = _EAGER.set(True)
    try:
        yield
    finally:
        _EAGER.reset(token)


class Cost(NamedTuple):
    """The sweep's work for each block of rows, however few it holds, and for each row."""

    block: float
    row: float

    def of(self, n_rows: int) -> float:
        return self.block * -(-n_rows // BLOCK) + self.row * n_rows


class Sweep(NamedTuple):
    """Ensembles laid out for the sweep. They share their masks."""

    plan: MaskPlan
    layouts: tuple[sweep.Layout, ...]
    cost: Cost

    def rows_per_task(self, n_rows: int, most: int = 32_768) -> int:
        """Return how many rows to give a thread at a time: whole blocks, up to about `most`."""
        rows = min(block_size(n_rows, 1, int(self.cost.of(BLOCK)) // BLOCK), most + 1)
        return -(-rows // BLOCK) * BLOCK


class Chooser:
    """Decides for each batch how to run some ensembles that read the same rows.

    Laying out the sweep and loading its `kernel` takes longer than a small job. So that waits until
    the batches so far, with the present one, would have paid for it.
    """

    def __init__(self, ensembles: Sequence["Trees"], kernel: Any) -> None:
        self._ensembles, self._kernel = ensembles, kernel
        self._walk = sum(_walk_cost(trees) for trees in ensembles)
        self._n_leaves = sum(len(trees.leaves) for trees in ensembles)
        self._set_up = 2e6 + sum(_layout_cost(trees) for trees in ensembles)
        self._forgone = 0.0
        self._fewest_rows = _sweep_cost(ensembles, self._n_leaves, 0).block / max(self._walk, 1)

    def choose(self, n_rows: int) -> Sweep | None:
        """Return the sweep, or None if these rows had better walk."""
        if n_rows < self._fewest_rows:
            return None
        walking = self._walk * n_rows
        if "sweep" not in vars(self):
            n_masks = sum(trees.n_thresholds for trees in self._ensembles)
            gain = walking - _sweep_cost(self._ensembles, self._n_leaves, n_masks).of(n_rows)
            self._forgone += max(gain, 0)
            loading = 0 if self._kernel.signatures else _LOADING_KERNELS
            if gain <= 0 or (self._forgone < self._set_up + loading and not _EAGER.get()):
                return None
        return self.sweep if self.sweep and self.sweep.cost.of(n_rows) < walking else None

    @cached_property
    def sweep(self) -> Sweep | None:
        """The layout, or None if it would be out of proportion to the trees."""
        parts = []
        for trees in self._ensembles:
            part = unroll(
                trees.feature, trees.threshold, trees.missing_left, trees.children, trees.roots
            )
            if part is None or trees.n_outputs > _MOST_OUTPUTS:
                return None
            if len(part.leaves) * trees.leaves.shape[1] > 4 * trees.leaves.size + 16 * MOST_LEAVES:
                return None
            parts.append(part)
        plan, masks = plan_masks(Conditions.join([part.conditions for part in parts]))
        if plan.n_masks > _MOST_MASKS:
            return None
        shares = np.split(masks, np.cumsum([len(part.spans) for part in parts]))
        layouts = tuple(
            sweep.lay_out(part, share, trees.outputs, trees.leaves, trees.base, trees.divisor)
            for trees, part, share in zip(self._ensembles, parts, shares, strict=False)
        )
        swept = (layout.trees["n_leaves"][layout.trees["levels"] == 0] for layout in layouts)
        cost = _sweep_cost(self._ensembles, sum(int(each.sum()) for each in swept), plan.n_masks)
        block = cost.block + len(plan.terms)
        return Sweep(plan, layouts, Cost(block, cost.row + _RANKING * len(plan.features)))


def batch_costs(trees: "Trees") -> tuple[float, float]:
    """Return what a row of a large batch costs the better kernel: to read, and in the trees."""
    walk = 1.0 * trees.n_features, _walk_cost(trees) - trees.n_features
    in_trees = _sweep_cost([trees], len(trees.leaves), trees.n_thresholds).of(BLOCK) / BLOCK
    return min(walk, (_RANKING * min(trees.n_features, len(trees.feature)), in_trees), key=sum)


def _walk_cost(trees: "Trees") -> float:
    return float(trees.steps + len(trees.roots) * (trees.leaves.shape[1] + 2) + trees.n_features)


def _layout_cost(trees: "Trees") -> float:
    return 300.0 * len(trees.feature) + 1e5 * min(trees.n_features, len(trees.feature))


def _sweep_cost(ensembles: Sequence["Trees"], n_leaves: int, n_masks: int) -> Cost:
    """Return the cost without ranking the rows. Masks and leaves beyond the cache cost more."""
    n_trees = sum(len(trees.roots) for trees in ensembles)
    a_split, adding = 2.4 * min(1 + n_masks / 30_000, 6), 0.0
    for trees in ensembles:
        a_sum = 0.4 + 4 * min(trees.leaves.nbytes / 50e6, 1)
        adding += a_sum * len(trees.roots) * -(-trees.leaves.shape[1] // sweep.CHUNK)
    return Cost(4000 + a_split * n_leaves + 3.0 * n_masks + 50 * n_trees, adding)
