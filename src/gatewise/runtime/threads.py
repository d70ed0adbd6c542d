"""Spreading blocks of rows over the cores, and keeping threads safe across a fork."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from gatewise.stats.arrays import Floats

THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def for_blocks(work: Callable[[slice], object], n_rows: int, block: int) -> None:
    """Call `work` on each slice of at most `block` rows, on all cores if there are several.

    `work` gains only while it runs without the GIL, as kernels do. Plain threads that end with the
    call, unlike Numba's own pool, are safe after a fork and under concurrent callers.
    """
    blocks = [slice(start, min(start + block, n_rows)) for start in range(0, n_rows, block)]
    if len(blocks) < 2 or THREADS < 2:
        for rows in blocks:
            work(rows)
        return
    with ThreadPoolExecutor(min(THREADS, len(blocks))) as pool:
        list(pool.map(work, blocks))


def in_blocks(run: Callable[..., None], block: int, matrix: Floats, *results: Floats) -> None:
    """Call a kernel with each block of the matrix and of the results, on all cores.

    Blocks are made contiguous, so that the kernel is compiled for one kind of array.
    """

    def run_block(rows: slice) -> None:
        run(np.ascontiguousarray(matrix[rows], np.float64), *(part[rows] for part in results))

    if len(matrix) <= block:
        run(np.ascontiguousarray(matrix, np.float64), *results)
    else:
        for_blocks(run_block, len(matrix), block)


def block_size(n_rows: int, n_features: int, steps: int) -> int:
    """Return how many rows to give a thread at a time, if each row takes `steps` small steps.

    A block's features stay in the core's cache, and small jobs are split only when a thread's
    share would outlast its start.
    """
    cached = max(32_768 // n_features, 64)
    worth_a_thread = 500_000 // (steps + 1) + 1
    share = max(-(-n_rows // THREADS), worth_a_thread)
    return -(-min(cached, share) // 16) * 16


def _limit_openmp() -> None:
    """A forked child has none of GNU OpenMP's threads, and would wait for them for ever."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if threadpoolctl := sys.modules.get("threadpoolctl"):  # scikit-learn imports it
        threadpoolctl.threadpool_limits(1, "openmp")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit_openmp)
