"""Comparing a compiled model with its library, to within rounding on every value."""

from typing import Any

import numpy as np

from gatewise.runtime.predictors import agree
from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.links import apply_link
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats
from gatewise.training.importing import from_xgboost
from gatewise.training.importing.programs import library_of, split_pipeline


def gives_same_output(model: Any, program: Trees | Linear, matrix: Floats, expected: Array) -> bool:
    """`expected` is from the model's `predict_proba`, or else its `predict`."""
    found, expected = (
        apply_link(program.link, program.raw(matrix)),
        expected.reshape(len(matrix), -1),
    )
    if program.link == "softmax" and expected.shape[1] == 1:  # it gives the number of the class
        return bool((found.argmax(axis=1) == expected[:, 0]).all())
    if found.shape != expected.shape:  # one of them gives only the second of two classes
        found, expected = found[:, -1:], expected[:, -1:]
    if not isinstance(program, Trees):
        return agree(found, expected.astype(np.float64))
    error = rounding_error(model, program) + 16 * np.finfo(np.result_type(expected, 1.0)).eps
    scale = np.abs(expected) if program.link == "exp" else 1.0
    return bool((np.abs(found - expected) <= 2 * error * scale).all())


def rounding_error(model: Any, program: Trees) -> float:
    """Return how far the model's raw outputs may be from those of its trees, through rounding.

    The trees reach the same leaves and add them in float64. XGBoost adds them in float32, so its
    error grows with the base score.
    """
    if library_of(split_pipeline(model)[1]) is from_xgboost:
        precision, largest = float(np.finfo(np.float32).eps), _largest_leaves(program)
    else:  # a rough bound is still tiny, and spares many passes over a deep forest
        precision = float(np.finfo(np.float64).eps)
        largest = np.full(len(program.roots), np.abs(program.leaves).max(initial=0))
    totals = np.bincount(program.outputs, largest, len(program.base))
    n_roundings = np.bincount(program.outputs).max(initial=0) + 2
    return float(n_roundings * precision * (totals + np.abs(program.base)).max() / program.divisor)


def _largest_leaves(program: Trees) -> Floats:
    """Return the largest absolute value in each tree."""
    largest = np.r_[np.zeros(len(program.feature)), np.abs(program.leaves[::-1]).max(axis=1)]
    while not np.array_equal(below := largest[program.children].max(axis=1), largest[: len(below)]):
        largest[: len(below)] = below
    return np.asarray(largest[program.roots])
