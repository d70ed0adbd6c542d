"""A Gaussian-kernel model, for dense vectors such as embeddings."""

import msgspec
import numpy as np

from gatewise.runtime.programs.links import Link
from gatewise.stats.arrays import Floats

BLOCK = 1024


class Kernel(msgspec.Struct, frozen=True, eq=False, tag=True):
    """The output is `link(base + similarity(z, landmarks) @ weights)`, where z is
    `(x − centre) × scale` with 0 for NaN."""

    centre: Floats
    scale: Floats
    landmarks: Floats
    weights: Floats
    base: Floats
    link: Link = "identity"

    def __post_init__(self) -> None:
        shaped = (
            self.centre.shape == self.scale.shape == self.landmarks.shape[1:] == (self.centre.size,)
            and self.weights.shape == (len(self.landmarks), *self.base.shape)
            and self.base.ndim == 1
            and self.weights.size > 0
        )
        if not shaped:
            raise ValueError("The arrays of the kernel model do not fit together.")

    @property
    def n_features(self) -> int:
        return len(self.centre)

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def cost(self) -> int:
        """The cost of a row, in the units of `Trees.cost`."""
        return (self.landmarks.size + self.weights.size) // 16

    def describe(self) -> str:
        return f"{len(self.landmarks):,} landmarks"

    def raw(self, matrix: Floats) -> Floats:
        """Return the outputs before the link, shaped (rows, outputs).

        They are rounded to float32, since the last bits of a BLAS product depend on the batch.
        """
        sums = np.empty((len(matrix), self.n_outputs), np.float32)
        for start in range(0, len(matrix), BLOCK):
            block = (matrix[start : start + BLOCK] - self.centre) * self.scale
            near = similarity(np.nan_to_num(block, posinf=1e9, neginf=-1e9), self.landmarks)
            sums[start : start + BLOCK] = self.base + near @ self.weights
        return sums.astype(np.float64)


def similarity(rows: Floats, landmarks: Floats) -> Floats:
    """Return exp(−distance²) for each row and landmark."""
    exponent = (2 * rows) @ landmarks.T
    exponent -= np.einsum("ij,ij->i", rows, rows)[:, None]
    exponent -= np.einsum("ij,ij->i", landmarks, landmarks)
    return np.asarray(np.exp(exponent, out=exponent))
