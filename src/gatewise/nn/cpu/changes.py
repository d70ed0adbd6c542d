"""The input stage of `gatewise.nn.changes` on the CPU."""

import numpy as np
from torch import Tensor

from gatewise.nn.cpu.launch import launch, new_floats, simd_kernel
from gatewise.nn.innovation_rules import LARGEST
from gatewise.stats.arrays import Array

# Brings a median change to about 0.7, the size of a standardised value.
SIZE = 0.6


def with_changes(x: Tensor, last: Tensor, sensitivity: Tensor) -> Tensor:
    both = new_floats(*x.shape[:2], 2 * x.shape[2])
    launch(_with_changes, [x, last, both], sensitivity)
    return both


@simd_kernel
def _with_changes(x: Array, last: Array, both: Array, sensitivity: Array) -> None:
    for b in range(len(x)):
        for t in range(x.shape[1]):
            widen(x[b, t], x[b, t - 1] if t else last[b], sensitivity, both[b, t])


@simd_kernel
def widen(frame: Array, last: Array, sensitivity: Array, both: Array) -> None:
    """Fill `both` with one frame's values and then their changes."""
    zero, largest, changes = np.float32(0), np.float32(LARGEST), both[len(frame) :]
    for c in range(len(frame)):
        value, before = frame[c], last[c]
        seen, change = abs(value) <= largest, (value - before) * sensitivity[c]
        change = change if seen & (abs(before) <= largest) else zero
        root = np.sqrt(np.float32(1) + abs(change))
        both[c] = value if seen else zero
        changes[c] = np.float32(SIZE) * change / (root * np.sqrt(root))
