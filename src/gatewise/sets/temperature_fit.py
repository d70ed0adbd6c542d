"""Fitting a temperature from running log losses, which are kept for a fixed grid of temperatures.

A label adds its loss at every temperature, so a refit needs no past rows and no iteration.
"""

import math

import numpy as np

from gatewise.runtime.jit import kernel
from gatewise.sets.probabilities import USABLE, condition
from gatewise.stats.arrays import Floats, Ints

_PER_OCTAVE = 4
# From 64 down to 1/16. Stored losses refer to this grid.
TEMPERATURES = 2.0 ** (6 - np.arange(10 * _PER_OCTAVE + 1) / _PER_OCTAVE)
_LOG_TEMPERATURES = np.log(TEMPERATURES)

# Smaller probabilities count as this one, so that a temperature can soften a tree's 0 and 1.
SMALLEST = 1e-12
# Added to the label's probability, so that one label which was ruled out cannot decide the fit.
SURPRISE = 1e-5
# The penalty on the squared log ratio to the anchor. It keeps a few lucky rows from deciding.
PULL = 1.0


@kernel
def learn(losses: Floats, p: Floats, label: int, weight: float, decay: float) -> None:
    """Fade `losses` and add one row's. Halving a temperature squares each class's term."""
    top, size = p.max(), len(losses)
    totals, own = np.zeros(size), np.empty(size)
    for k in range(len(p)):
        logit = math.log(max(p[k], SMALLEST) / top)
        for first in range(_PER_OCTAVE):
            term = math.exp(logit / TEMPERATURES[first])
            for at in range(first, size, _PER_OCTAVE):
                totals[at] += term
                if k == label:
                    own[at] = term
                term *= term
    for at in range(size):
        loss = -math.log(own[at] / totals[at] + SURPRISE)
        losses[at] += weight * (loss - decay * losses[at])


@kernel
def start(proba: Floats, labels: Ints, decay: float) -> tuple[float, Floats]:
    """Return the best temperature for held-out rows, and losses that have their least there."""
    losses = np.zeros(len(TEMPERATURES))
    for row in range(len(proba)):
        learn(losses, proba[row], labels[row], 1.0, 0.0)
    # However many the rows are, they then weigh no more than the stream's memory.
    return best(losses, 1.0), (losses + PULL * _LOG_TEMPERATURES**2) / max(1, decay * len(proba))


@kernel
def best(losses: Floats, anchor: float) -> float:
    """Return the temperature of least penalised loss, by a parabola through the nearest three."""
    penalised = losses + PULL * (_LOG_TEMPERATURES - math.log(anchor)) ** 2
    at = penalised.argmin()
    if at == 0 or at == len(losses) - 1:
        return float(TEMPERATURES[at])
    before, after = penalised[at - 1] - penalised[at], penalised[at + 1] - penalised[at]
    return float(TEMPERATURES[at] * 2 ** ((after - before) / (after + before) / (2 * _PER_OCTAVE)))


@kernel
def rescale(p: Floats, temperature: float, out: Floats) -> None:
    """Write p^(1/temperature), normalised, to `out`; or NaN, if the row has a missing value."""
    if condition(p, np.inf) != USABLE:
        out[:] = np.nan
        return
    total = 0.0
    for k in range(len(p)):
        out[k] = math.exp(math.log(max(p[k], SMALLEST)) / temperature)
        total += out[k]
    for k in range(len(p)):
        out[k] /= total


@kernel
def rescale_all(proba: Floats, temperature: float, out: Floats) -> None:
    for row in range(len(proba)):
        rescale(proba[row], temperature, out[row])


@kernel
def run_log(
    losses: Floats,
    anchor: float,
    decay: float,
    proba: Floats,
    late: tuple[Floats, Ints, Floats, Ints],
    out: Floats,
) -> int:
    """Rescale each row, then learn the labels that are due; return how many were.

    `late` has the labels' rows, columns, weights and the row after which each comes, in that order.
    """
    rows, labels, weights, due = late
    temperature, done = best(losses, anchor), 0
    for row in range(len(proba)):
        rescale(proba[row], temperature, out[row])
        while done < len(due) and due[done] <= row:
            learn(losses, rows[done], labels[done], weights[done], decay)
            temperature = best(losses, anchor)
            done += 1
    return done
