"""What the gate reads, and the fused kernels that run a surrogate and its gate in one pass."""

from functools import partial

import numpy as np

from gatewise.runtime.jit import inlined, kernel
from gatewise.runtime.programs.choice import Chooser
from gatewise.runtime.programs.descent import Packed, make_keys, set_keys, sum_keyed
from gatewise.runtime.programs.masks import BLOCK, MaskPlan, empty_masks, empty_ranks, fill_masks
from gatewise.runtime.programs.sweep import Layout, sum_block
from gatewise.runtime.programs.trees import Trees
from gatewise.runtime.threads import block_size, in_blocks
from gatewise.stats.arrays import Bools, Floats

N_CUES = 3


class TreePair:
    """A surrogate and a gate, both trees, where the gate also reads the surrogate's cues."""

    def __init__(self, surrogate: Trees, gate: Trees, gaps: Bools) -> None:
        if not surrogate.n_features == len(gaps) == gate.n_features - N_CUES or len(gate.base) > 1:
            raise ValueError("The surrogate, the gate and the schema do not fit together.")
        self._walk = partial(_walk_pair, surrogate.packed, gate.packed, gaps)
        self.chooser, self._gaps = Chooser([surrogate, gate], _sweep_pair), gaps
        self._n_outputs = len(surrogate.base)
        self._cost = (gate.n_features, surrogate.steps + gate.steps)

    def run(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Return the gate's scores, NaN where it cannot score, and the surrogate's raw output."""
        n_rows, n_features = matrix.shape
        if n_features != len(self._gaps):
            raise ValueError(f"The trees take {len(self._gaps)} features; got {n_features}.")
        scores, raw = np.empty(n_rows), np.empty((n_rows, self._n_outputs))
        if chosen := self.chooser.choose(n_rows):
            surrogate, gate = chosen.layouts
            run = partial(_sweep_pair, chosen.plan, surrogate, gate, self._gaps)
            in_blocks(run, chosen.rows_per_task(n_rows), matrix, scores, raw)
        elif n_rows <= 256:
            self._walk(np.ascontiguousarray(matrix, np.float64), scores, raw)
        else:
            in_blocks(self._walk, block_size(n_rows, *self._cost), matrix, scores, raw)
        return scores, raw


@inlined
def _cues(outputs: Floats) -> tuple[float, float, float]:
    """Sum up one row's outputs: the top class, its lead on the next, and its lead on all others
    together if they are logits. A single output gives itself, and twice its size."""
    if len(outputs) == 1:
        return outputs[0], abs(outputs[0]), abs(outputs[0])
    top, runner_up, others = 0, -np.inf, 0.0
    for output in range(1, len(outputs)):
        runner_up = max(runner_up, min(outputs[output], outputs[top]))
        top = output if outputs[output] > outputs[top] else top
    for output in range(len(outputs)):
        others += np.exp(outputs[output] - runner_up) if output != top else 0.0
    return float(top), outputs[top] - runner_up, outputs[top] - runner_up - np.log(others)


@inlined
def _is_scorable(matrix: Floats, row: int, gaps: Bools) -> bool:
    scorable = True
    for feature in range(len(gaps)):
        value = matrix[row, feature]
        scorable &= np.isfinite(value) | (gaps[feature] & np.isnan(value))
    return scorable


@kernel
def scorable(matrix: Floats, gaps: Bools) -> Bools:
    """Tell which rows hold nothing that training never showed: no inf, and NaN only in `gaps`."""
    result = np.empty(len(matrix), np.bool_)
    for row in range(len(matrix)):
        result[row] = _is_scorable(matrix, row, gaps)
    return result


@kernel
def with_cues(matrix: Floats, outputs: Floats) -> Floats:
    """Return the matrix with the cues from the surrogate's `outputs` as further features."""
    n_rows, n_features = matrix.shape
    wider = np.empty((n_rows, n_features + N_CUES))
    for row in range(n_rows):
        for feature in range(n_features):
            wider[row, feature] = matrix[row, feature]
        for index, cue in enumerate(_cues(outputs[row])):
            wider[row, n_features + index] = cue
    return wider


@kernel
def withhold(matrix: Floats, gaps: Bools, scores: Floats) -> None:
    """Make the score of each row that is not `scorable` NaN."""
    flat, all_finite = matrix.ravel(), True
    for index in range(len(flat)):
        all_finite &= abs(flat[index]) < np.inf
    for row in range(0 if all_finite else len(matrix)):
        if not _is_scorable(matrix, row, gaps):
            scores[row] = np.nan


@kernel
def _walk_pair(
    surrogate: Packed, gate: Packed, gaps: Bools, matrix: Floats, scores: Floats, raw: Floats
) -> None:
    n_rows, n_features = matrix.shape
    keys = make_keys(matrix, n_features + N_CUES)
    sum_keyed(surrogate, keys, raw)
    for row in range(n_rows):
        for index, cue in enumerate(_cues(raw[row])):
            set_keys(keys[row], n_features + index, cue)
    sum_keyed(gate, keys, scores.reshape((n_rows, 1)))
    withhold(matrix, gaps, scores)


@kernel
def _sweep_pair(
    plan: MaskPlan,
    surrogate: Layout,
    gate: Layout,
    gaps: Bools,
    matrix: Floats,
    scores: Floats,
    raw: Floats,
) -> None:
    """The features are ranked once for both, and the cues when the surrogate has answered."""
    masks, ranks, cues = empty_masks(plan.n_masks), empty_ranks(1), np.empty((BLOCK, N_CUES))
    for start in range(0, len(matrix), BLOCK):
        block = slice(start, start + BLOCK)
        rows, outputs = matrix[block], raw[block]
        fill_masks(plan, rows, 0, masks, ranks)
        sum_block(surrogate, masks, outputs)
        for row in range(len(rows)):
            cues[row, 0], cues[row, 1], cues[row, 2] = _cues(outputs[row])
        fill_masks(plan, cues[: len(rows)], len(gaps), masks, ranks)
        sum_block(gate, masks, scores[block].reshape((len(rows), 1)))
        withhold(rows, gaps, scores[block])
