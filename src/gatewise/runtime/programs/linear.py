"""A linear model on numbers and categories."""

from functools import partial

import msgspec
import numpy as np

from gatewise.runtime.jit import kernel
from gatewise.runtime.programs.links import Link
from gatewise.runtime.threads import block_size, in_blocks
from gatewise.stats.arrays import Floats, Ints


class Linear(msgspec.Struct, frozen=True, eq=False, tag=True):
    """The output is `link(base + a term for each feature)`.

    A number has one row of `weights`, which it multiplies; `fill` stands in for NaN. A category has
    `n_levels` rows, of which it adds its own, or none if it is NaN. The rows follow feature order.
    """

    n_levels: Ints
    fill: Floats
    weights: Floats
    base: Floats
    link: Link = "identity"

    def __post_init__(self) -> None:
        shaped = (
            self.n_levels.shape == self.fill.shape == (self.fill.size,)
            and ((self.n_levels >= 0) & (self.n_levels <= self.weights.size)).all()
            and self.base.ndim == 1
            and self.weights.shape == (np.maximum(self.n_levels, 1).sum(), self.base.size)
            and self.weights.size > 0
        )
        if not shaped:
            raise ValueError("The arrays of the linear model do not fit together.")

    @property
    def n_features(self) -> int:
        return len(self.fill)

    @property
    def cost(self) -> int:
        """The cost of a row, in the units of `Trees.cost`."""
        return self.n_features * (1 + len(self.base) // 8)

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    def describe(self) -> str:
        return f"{self.weights.size:,} weights"

    def raw(self, matrix: Floats) -> Floats:
        """Return the outputs before the link, shaped (rows, outputs)."""
        if matrix.shape[1] != self.n_features:
            raise ValueError(f"The model takes {self.n_features} features; got {matrix.shape[1]}.")
        sums = np.empty((len(matrix), len(self.base)))
        sums[:] = self.base
        block = 16 if len(matrix) <= 16 else block_size(len(matrix), self.n_features, self.cost)
        in_blocks(partial(_add_terms, self.n_levels, self.fill, self.weights), block, matrix, sums)
        return sums


@kernel
def _add_terms(n_levels: Ints, fill: Floats, weights: Floats, matrix: Floats, sums: Floats) -> None:
    """Unlike a BLAS product, this gives a row the same bits whatever batch it comes in."""
    for row in range(len(matrix)):
        first = 0
        for feature, levels in enumerate(n_levels):
            value, term = matrix[row, feature], first
            first += max(levels, 1)
            if levels == 0:
                value = fill[feature] if np.isnan(value) else value
            elif 0 <= value < levels:
                value, term = 1.0, term + int(value)
            else:
                continue
            for output in range(sums.shape[1]):
                sums[row, output] += value * weights[term, output]
