"""From a model's raw outputs to its values or class probabilities."""

from typing import Literal

import numpy as np

from gatewise.runtime.jit import kernel
from gatewise.runtime.threads import block_size, in_blocks
from gatewise.stats.arrays import Floats

Link = Literal["identity", "exp", "sigmoid", "softmax"]


def apply_link(link: Link, raw: Floats) -> Floats:
    """Map (rows, outputs). The sigmoid turns its one output into two class probabilities."""
    if link in ("identity", "exp"):
        return np.exp(raw) if link == "exp" else raw
    n_rows, n_outputs = raw.shape
    run, width = (_softmax, n_outputs) if link == "softmax" else (_sigmoid, 2)
    proba = np.empty((n_rows, width))
    in_blocks(run, n_rows if n_rows < 256 else block_size(n_rows, 1, 8 * n_outputs), raw, proba)
    return proba


@kernel
def _sigmoid(raw: Floats, proba: Floats) -> None:
    for row in range(len(raw)):
        odds = np.exp(-abs(raw[row, 0]))
        likelier = int(raw[row, 0] > 0)
        proba[row, likelier], proba[row, 1 - likelier] = 1 / (1 + odds), odds / (1 + odds)


@kernel
def _softmax(raw: Floats, proba: Floats) -> None:
    for row in range(len(raw)):
        top, total = -np.inf, 0.0
        for output in range(raw.shape[1]):
            top = max(top, raw[row, output])
        for output in range(raw.shape[1]):
            proba[row, output] = np.exp(raw[row, output] - top)
            total += proba[row, output]
        for output in range(raw.shape[1]):
            proba[row, output] /= total
