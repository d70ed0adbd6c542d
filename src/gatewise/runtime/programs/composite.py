"""Every kind of model that the runtime executes, and those that are made of others."""

import msgspec
import numpy as np
from scipy.special import expit

from gatewise.runtime.jit import kernel
from gatewise.runtime.programs.kernel import Kernel
from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.links import Link
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Floats, Ints


class _Composite(msgspec.Struct, frozen=True, eq=False, tag=True):
    """Two programs with as many outputs, on the same features."""

    def __post_init__(self) -> None:
        first, second = self.parts
        if (first.n_features, first.n_outputs) != (second.n_features, second.n_outputs):
            raise ValueError("The parts of the gate do not fit together.")

    @property
    def parts(self) -> tuple["Program", "Program"]:
        first, second = msgspec.structs.astuple(self)[:2]
        return first, second

    @property
    def n_features(self) -> int:
        return self.parts[0].n_features

    @property
    def n_outputs(self) -> int:
        return self.parts[0].n_outputs

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)


class Blend(_Composite, frozen=True, eq=False):
    """The mean of the raw outputs of trees, and of a linear model on warped features.

    Number j is warped by interpolating `heights[j]` over the rising `knots[j]`.
    """

    trees: Trees
    linear: Linear
    knots: Floats
    heights: Floats
    link: Link = "sigmoid"

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = self.knots.shape
        if shape != self.heights.shape or shape[:-1] != (self.n_features,) or shape[-1] < 2:
            raise ValueError("The knots do not fit the gate.")

    def describe(self) -> str:
        return f"{self.trees.describe()} and {self.linear.describe()}"

    def raw(self, matrix: Floats) -> Floats:
        from_trees = self.trees.raw(matrix)
        warped = warp(matrix, self.linear.n_levels, self.knots, self.heights)
        return (from_trees + self.linear.raw(warped)) / 2


class Priced(_Composite, frozen=True, eq=False):
    """Ranks rows by risk for the money saved.

    `safety` gives the log-odds that a row is safe, and `saving` the logarithm of what routing it
    saves. A row riskier than `level` uses up slack that safer rows earn, so those that save most
    for the slack they use come first.
    """

    safety: Trees | Linear | Blend
    saving: Linear
    level: float
    link: Link = "identity"

    def describe(self) -> str:
        return f"{self.safety.describe()}, weighed by the money saved"

    def raw(self, matrix: Floats) -> Floats:
        slack = self.level - expit(-self.safety.raw(matrix))
        return np.asarray(slack * np.exp(np.sign(slack) * self.saving.raw(matrix).clip(-5, 5)))


class Stacked(msgspec.Struct, frozen=True, eq=False, tag=True):
    """The outputs of several programs on the same features, side by side."""

    parts: tuple[Trees | Linear | Blend, ...]
    link: Link = "identity"

    def __post_init__(self) -> None:
        if len({part.n_features for part in self.parts}) != 1:
            raise ValueError("The parts of the gate do not fit together.")

    @property
    def n_features(self) -> int:
        return self.parts[0].n_features

    @property
    def n_outputs(self) -> int:
        return sum(part.n_outputs for part in self.parts)

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

    def describe(self) -> str:
        return "; ".join(part.describe() for part in self.parts)

    def raw(self, matrix: Floats) -> Floats:
        return np.concatenate([part.raw(matrix) for part in self.parts], axis=1)


Program = Trees | Linear | Kernel | Blend | Priced | Stacked


@kernel
def warp(matrix: Floats, n_levels: Ints, knots: Floats, heights: Floats) -> Floats:
    """Interpolate each number, holding the end values beyond the knots. NaN stays NaN."""
    warped = matrix.copy()
    for row in range(len(matrix)):
        for feature in range(matrix.shape[1]):
            value, xs, ys = matrix[row, feature], knots[feature], heights[feature]
            if n_levels[feature] or np.isnan(value):
                continue
            upper = 1
            while upper < len(xs) - 1 and xs[upper] < value:
                upper += 1
            width = xs[upper] - xs[upper - 1]
            part = (value - xs[upper - 1]) / width if width > 0 else 1.0 * (value > xs[upper])
            warped[row, feature] = ys[upper - 1] + min(max(part, 0), 1) * (
                ys[upper] - ys[upper - 1]
            )
    return warped
