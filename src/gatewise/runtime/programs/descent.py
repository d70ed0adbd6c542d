"""The walk: the kernel for deep trees and for few rows.

One row's walk down one tree is a chain of dependent loads, so the processor mostly waits. The
kernel advances sixteen walks in turn, without branches: sixteen rows through one tree in a batch,
or one row through sixteen trees. Both add the trees up in the same order, so a row gets the same
result to the last bit alone and in any batch.
"""

import numpy as np

from gatewise.runtime.jit import inlined, kernel
from gatewise.stats.arrays import Array, Floats

LANES = 16
_ROWS_A_PASS = 8192  # through all trees: enough to pay for loading each into the cache
LARGEST = np.finfo(np.float64).max

# A split's children are the nodes `left` and `left + 1`. A leaf's threshold is infinite and its
# `left` is itself, so a walk that has arrived stays put.
NODE = np.dtype([("threshold", "f8"), ("key", "u4"), ("left", "u4")], align=True)
TREE = np.dtype([("root", "u4"), ("depth", "u4"), ("output", "u4")], align=True)

# Nodes, trees, each node's row in the leaf values, the leaf values, the outputs' starting values,
# and the divisor.
Packed = tuple[Array, Array, Array, Floats, Floats, float]


def capped(threshold: Floats) -> Floats:
    """Both kernels take infinity for the largest number, and send no number right of NaN."""
    return np.asarray(np.fmin(threshold, LARGEST))


@inlined
def set_keys(keys: Floats, feature: int, value: float) -> None:
    """Store a value twice: with NaN as lowest, and as highest. A split reads the one it needs."""
    missing = np.isnan(value)
    keys[2 * feature] = -np.inf if missing else min(value, LARGEST)
    keys[2 * feature + 1] = np.inf if missing else min(value, LARGEST)


@inlined
def _descend(nodes: Array, keys: Floats, start: int, stride: int, at: Array, depth: int) -> None:
    """Move each lane from node `at` to its leaf. Its keys begin at `start + lane × stride`."""
    for level in range(depth):
        for lane in range(LANES):
            node = nodes[at[lane]]
            right = keys[np.uint64(start + lane * stride) + node["key"]] > node["threshold"]
            at[lane] = node["left"] + np.uint32(right)
        if level >= 9 and level & 1:  # shallow trees are not worth the check
            walking = False
            for lane in range(LANES):
                walking |= nodes[at[lane]]["left"] != at[lane]
            if not walking:
                break


@kernel
def sum_trees(packed: Packed, matrix: Floats, raw: Floats) -> None:
    """Write each row's raw outputs."""
    sum_keyed(packed, make_keys(matrix, matrix.shape[1]), raw)


@kernel
def sum_keyed(packed: Packed, keys: Floats, sums: Floats) -> None:
    """Write each row's raw outputs into `sums`. `keys` is (rows, 2 × features)."""
    start_sums(packed[4], sums)
    add_keyed(packed, packed[1], keys, sums)
    flat = sums.ravel()
    for index in range(len(flat)):
        flat[index] /= packed[5]


@inlined
def start_sums(base: Floats, sums: Floats) -> None:
    for row in range(len(sums)):
        for output in range(len(base)):
            sums[row, output] = base[output]


@kernel
def add_keyed(packed: Packed, trees: Array, keys: Floats, sums: Floats) -> None:
    """Add the leaves of some of the packed trees to the (rows, outputs) `sums`."""
    nodes, _, leaf_of, leaves = packed[:4]
    n_rows, n_keys = keys.shape
    width = leaves.shape[1]
    flat = keys.ravel()
    at = np.empty(LANES, np.uint64)  # unsigned indices spare Numba's check for negative ones
    n_grouped = n_rows - n_rows % LANES
    for index in range(-(-n_grouped // _ROWS_A_PASS) * len(trees)):
        tree, start = trees[index % len(trees)], index // len(trees) * _ROWS_A_PASS
        for first in range(start, min(start + _ROWS_A_PASS, n_grouped), LANES):
            for lane in range(LANES):
                at[lane] = tree["root"]
            _descend(nodes, flat, first * n_keys, n_keys, at, tree["depth"])
            if width == 1:
                for lane in range(LANES):
                    sums[np.uint64(first + lane), tree["output"]] += leaves[leaf_of[at[lane]], 0]
            else:
                for lane in range(LANES):
                    leaf = leaf_of[at[lane]]
                    for output in range(width):
                        sums[first + lane, output] += leaves[leaf, output]

    for row in range(n_grouped, n_rows):
        for first in range(0, len(trees), LANES):
            depth = 0
            for lane in range(LANES):
                tree = trees[min(first + lane, len(trees) - 1)]
                at[lane] = tree["root"]
                depth = max(depth, int(tree["depth"]))
            _descend(nodes, flat, row * n_keys, 0, at, depth)
            for lane in range(min(LANES, len(trees) - first)):
                offset, leaf = trees[first + lane]["output"], leaf_of[at[lane]]
                for output in range(width):
                    sums[row, offset + output] += leaves[leaf, output]


@kernel
def make_keys(matrix: Floats, n_features: int) -> Floats:
    """Return the keys of each row, with room for features beyond the matrix's own."""
    keys = np.empty((len(matrix), 2 * n_features))
    for row in range(len(matrix)):
        for feature in range(matrix.shape[1]):
            set_keys(keys[row], feature, matrix[row, feature])
    return keys


@kernel
def link_nodes(
    targets: Array, feature: Array, threshold: Floats, missing_left: Array
) -> tuple[Array, Array]:
    """Lay out one node for each target, and give the depth below each.

    `targets` is every split's two children and then the roots: a split's number, or ~leaf.
    """
    nodes = np.empty(len(targets), NODE)
    depths = np.zeros(len(targets), np.int64)
    split_depths = np.zeros(len(feature), np.int64)
    for split in range(len(feature) - 1, -1, -1):
        for child in targets[2 * split : 2 * split + 2]:
            below = split_depths[child] if child >= 0 else 0
            split_depths[split] = max(split_depths[split], below + 1)
    for index, split in enumerate(targets):
        node = nodes[index]
        if split < 0:
            node["threshold"], node["key"], node["left"] = np.inf, 0, index
        else:
            node["threshold"] = threshold[split]
            node["key"] = 2 * feature[split] + (not missing_left[split])
            node["left"], depths[index] = 2 * split, split_depths[split]
    return nodes, depths
