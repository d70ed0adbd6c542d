"""Surrogates that are a tree reference's own first trees, and so need no training of their own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from sklearn.linear_model import LogisticRegression

from gatewise.runtime.early_exit import EarlyExit
from gatewise.runtime.predictors import Compiled, Predictor
from gatewise.runtime.programs.early_exit import ExitRule
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Bools, Floats, Ints
from gatewise.training.fitting.linear import fit_quietly

# The log-odds of agreeing with all trees at which a row may leave, from the strictest.
LEVELS = np.arange(10.5, 0, -0.75)
MOST_CELLS = 2_000_000


def can_stop_early(reference: Predictor) -> bool:
    """Tell whether the reference is a compiled ensemble of several rounds."""
    trees = getattr(reference, "program", None)
    return isinstance(trees, Trees) and len(_stops(trees)) > 0


def exits(reference: Compiled, matrix: Floats) -> Iterator[EarlyExit]:
    """Yield a classifier that lets each row leave on its own, at each of the `LEVELS`."""
    trees, stops, sums = _partial_sums(reference, matrix)
    cut, fits, confidences = reference.cut * trees.divisor, [], []
    for partial in sums[:-1]:
        slope, intercept = _estimate_final(partial, sums[-1])
        answer, lead = _answer_and_lead(slope * partial + intercept, cut)
        sharpness, bias = _fit_confidence(lead, answer == _answer_and_lead(sums[-1], cut)[0])
        fits.append((slope, intercept, sharpness, bias))
        confidences.append(sharpness * lead + bias)
    for level in LEVELS:
        stays = np.array(confidences) < level
        kept = _worthwhile(trees, stops, stays.mean(axis=1))
        passing = np.logical_and.accumulate(stays[kept]).mean(axis=1)
        slopes, intercepts, sharpnesses, biases = (
            np.array(c)[kept] for c in zip(*fits, strict=True)
        )
        rule = ExitRule(stops[kept], slopes, intercepts, sharpnesses, biases, float(level), passing)
        mean = rule.mean_trees(len(trees.roots))
        about = f"early exit, after about {mean:,.0f} of {len(trees.roots):,} trees"
        yield EarlyExit.of(reference, rule, description=about)


def first_trees(reference: Compiled, matrix: Floats) -> Iterator[Compiled]:
    """Yield ever more of a regressor's first trees, rescaled to stand for all.

    Its partial sums do not show which rows are settled, so a gate has to learn that.
    """
    trees, stops, sums = _partial_sums(reference, matrix[:: len(matrix) // 2000 + 1])
    for stop, partial in zip(stops[::2].tolist(), sums[:-1:2], strict=True):
        part, (slope, intercept) = trees.part(0, stop), _estimate_final(partial, sums[-1])
        part = msgspec.structs.replace(
            part, leaves=slope * part.leaves, base=slope * part.base + intercept
        )
        about = f"early exit, after {stop:,} of {len(trees.roots):,} trees"
        yield replace(reference, role="surrogate", description=about, estimator=None, program=part)


def _stops(trees: Trees) -> Ints:
    """Return about a dozen numbers of trees, each after a whole round of them."""
    a_round = trees.n_outputs // trees.leaves.shape[1]
    n_rounds = len(trees.roots) // a_round
    unit = 8 if n_rounds >= 48 else 4 if n_rounds >= 16 else 1  # the kernels add eight at a time
    rounds = np.unique((np.geomspace(0.01, 0.8, 14) * n_rounds / unit).round()).astype(np.int64)
    return np.asarray(a_round * unit * rounds[(rounds > 0) & (rounds * unit < n_rounds)])


def _partial_sums(reference: Compiled, matrix: Floats) -> tuple[Trees, Ints, Floats]:
    """Return the trees, their stops, and the (rows, outputs) sums at each stop and at the end."""
    trees = reference.program
    assert isinstance(trees, Trees)
    matrix, stops = matrix[:: len(matrix) * trees.n_outputs // MOST_CELLS + 1], _stops(trees)
    bare = msgspec.structs.replace(trees, base=0 * trees.base, divisor=1.0)
    parts = [bare.part(*ends).raw(matrix) for ends in pairwise([0, *stops, len(trees.roots)])]
    return trees, stops, trees.base + np.cumsum(parts, axis=0)


def _estimate_final(partial: Floats, final: Floats) -> tuple[float, Floats]:
    """Fit one slope, and an intercept for each output."""
    centred = partial - partial.mean(axis=0)
    slope = max(float((centred * final).sum() / ((centred**2).sum() or np.inf)), 0)
    return slope, final.mean(axis=0) - slope * partial.mean(axis=0)


def _answer_and_lead(sums: Floats, cut: float) -> tuple[Any, Floats]:
    if sums.shape[1] == 1:
        return sums[:, 0] > cut, np.abs(sums[:, 0] - cut)
    return sums.argmax(axis=1), np.diff(np.partition(sums, -2, axis=1)[:, -2:])[:, 0]


def _fit_confidence(lead: Floats, agrees: Bools) -> tuple[float, float]:
    """Fit the log-odds of agreeing as a line in the lead. Without any lead, a row is a toss-up."""
    scale = lead.mean() or 1.0
    features, target = np.r_[lead / scale, 0, 0][:, None], np.r_[agrees, False, True]
    line = fit_quietly(LogisticRegression(C=100), features, target)
    return max(line.coef_.item(), 0) / scale, line.intercept_.item()


def _worthwhile(trees: Trees, stops: Ints, staying: Floats) -> Ints:
    """Choose the stops that give the least cost, if these shares of the rows go on from each."""
    at_stop, a_tree = EarlyExit.unit_costs(trees)
    ends, shares = np.r_[0, stops, len(trees.roots)], np.r_[1, staying]
    cost, route = [0.0], [list[int]()]
    for end in range(1, len(ends)):
        through = cost + shares[:end] * (at_stop + a_tree * (ends[end] - ends[:end]))
        before = int(through.argmin())
        cost.append(through[before])
        route.append([*route[before], end - 1])
    return np.array(route[-1][:-1], np.int64)
