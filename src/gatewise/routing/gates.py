"""Gates: what scores a row, and how the built-in ones are trained."""

import warnings
from dataclasses import dataclass

import msgspec
import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

from gatewise.routing.adoption import adopt, is_trained, train
from gatewise.routing.fitting import constant, fit_linear, fit_quietly, observed
from gatewise.routing.models import Compiled, Foreign, Model
from gatewise.runtime.importing import Program, import_numeric
from gatewise.runtime.linear import Linear
from gatewise.runtime.links import apply_link
from gatewise.runtime.pair import N_CUES, scorable, with_cues
from gatewise.runtime.schema import Rows
from gatewise.stats.arrays import Array, Floats, Ints

KINDS = ("auto", "boosted", "linear", "platt")
SAFE_CLASSES = np.array([False, True])


@dataclass(frozen=True)
class Evidence:
    """What a gate learns from. `target` is True/False for safe, or a number that is higher for
    safer rows. `outputs` are the surrogate's, if the gate may read them. `spare_steps` allows a
    larger gate, where the targets are many and free of label noise."""

    rows: Rows
    target: Array
    ranks: Ints
    outputs: Floats | None = None
    spare_steps: int = 0


def reads_surrogate(gate: Model) -> bool:
    """Tell whether the gate needs the surrogate's output."""
    return isinstance(gate, Compiled) and gate.program.n_features > len(gate.schema.columns)


def score(gate: Model, rows: Rows, outputs: Floats | None = None) -> Floats:
    """Return the gate's scores. If a gate of the user's raises, they are NaN, and escalate."""
    if isinstance(gate, Compiled):
        raw = gate.program.raw(rows.matrix if outputs is None else with_cues(rows.matrix, outputs))
        return apply_link(gate.program.link, raw)[:, -1]
    try:
        return gate.probabilities(rows)[:, -1]
    except Exception as error:
        if not isinstance(gate, Foreign):
            raise
        warnings.warn(f"The gate failed, so these rows escalate: {error!r}", stacklevel=2)
        return np.full(len(rows), np.nan)


def score_all(gate: Model, rows: Rows) -> Floats:
    """Score rows from the input alone: NaN for one that holds what training never showed."""
    usable = scorable(rows.matrix, rows.schema.gaps)
    if usable.all():
        return score(gate, rows) if len(rows) else np.empty(0)
    scores = np.full(len(rows), np.nan)
    scores[usable] = score_all(gate, rows[np.flatnonzero(usable)])
    return scores


def make_gate(choice: object, evidence: Evidence, seed: int) -> Model:
    """Train the gate that the user chose, unless it came trained."""
    if isinstance(choice, str):
        return _built_in(choice, evidence, seed)
    rows, safe = evidence.rows, evidence.target
    if is_trained(choice):
        gate = adopt(choice, "gate", rows, SAFE_CLASSES if hasattr(choice, "classes_") else None)
    elif safe.all() or not safe.any():
        return _built_in("linear", evidence, seed)
    else:
        gate = train(choice, "gate", rows, safe.astype(int), is_classifier(choice), seed)
    if gate.classes_ is not None and gate.classes_.tolist() != [0, 1]:
        raise ValueError(f"The gate's classes must be 0 and 1 (safe); got {gate.classes_}.")
    gate.probabilities(rows[:2])  # a gate that cannot work must fail here, not escalate everything
    return gate


def _built_in(kind: str, evidence: Evidence, seed: int) -> Compiled:
    """The kind "auto" takes the better of boosted and linear on held-out rows."""
    schema, target = evidence.rows.schema, evidence.target
    matrix, n_levels = evidence.rows.matrix, schema.n_levels
    if evidence.outputs is not None:
        matrix, n_levels = with_cues(matrix, evidence.outputs), [*n_levels, *[0] * N_CUES]
    matrix = observed(matrix)
    if kind == "auto":
        kind = _better_kind(matrix, n_levels, target, evidence.ranks, seed)
    if kind == "platt":
        program: Program = _fit_platt(matrix, n_levels, target, evidence.ranks)
    else:
        program = _fit(kind, matrix, n_levels, target, seed, evidence.spare_steps)
    if evidence.outputs is not None:  # log-odds rank the same, and let the kernels be fused
        program = msgspec.structs.replace(program, link="identity")
    classes = SAFE_CLASSES if program.link == "sigmoid" else None
    return Compiled(program, "gate", schema, f"{kind}, {program.describe()}", classes)


def _fit(
    kind: str, matrix: Floats, n_levels: list[int], target: Array, seed: int, spare_steps: int = 0
) -> Program:
    binary = target.dtype == bool
    if (target == target[0]).all():
        odds = (target.sum() + 1) / (len(target) - target.sum() + 1) if binary else 1.0
        return constant(np.log(odds), matrix.shape[1], "sigmoid")
    if kind == "linear":
        return fit_linear(matrix, n_levels, target, binary)
    if len(matrix) < 20_000:
        rounds, depth, leaves, rate = 64, 4, int(np.clip(len(matrix) // 200, 4, 16)), 0.07
    elif spare_steps > 300:
        rounds, depth, leaves, rate = spare_steps // 8, 8, 128, 0.2
    else:
        rounds, depth, leaves, rate = 32, 6, 48, 0.25
    booster = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
        max_iter=rounds,
        learning_rate=rate,
        max_depth=depth,
        max_leaf_nodes=leaves,
        min_samples_leaf=int(np.clip(len(matrix) // 25, 2, 40)),
        l2_regularization=5.0,
        early_stopping=False,
        random_state=seed,
    )
    return import_numeric(fit_quietly(booster, observed(matrix), target))


def _better_kind(matrix: Floats, n_levels: list[int], target: Array, ranks: Ints, seed: int) -> str:
    if target.dtype != bool or len(matrix) >= 20_000 or ranks.max() < 30:
        return "boosted"

    def squared_error(kind: str) -> float:
        log_odds = _out_of_fold(kind, matrix, n_levels, target, ranks % 3, seed)
        return float(((apply_link("sigmoid", log_odds)[:, 1] - target) ** 2).mean())

    return min(("boosted", "linear"), key=squared_error)


def _fit_platt(matrix: Floats, n_levels: list[int], safe: Array, ranks: Ints) -> Program:
    """A logistic regression, rescaled by a sigmoid fitted to its cross-validated output."""
    program = _fit("linear", matrix, n_levels, safe, 0)
    if safe.all() or not safe.any() or ranks.max() < 5:
        return program
    assert isinstance(program, Linear)
    log_odds = _out_of_fold("linear", matrix, n_levels, safe, ranks % 5, 0)
    sigmoid = fit_quietly(LogisticRegression(C=1e4), log_odds, safe)
    slope, shift = sigmoid.coef_.item(), sigmoid.intercept_.item()
    return msgspec.structs.replace(
        program, weights=slope * program.weights, base=slope * program.base + shift
    )


def _out_of_fold(
    kind: str, matrix: Floats, n_levels: list[int], target: Array, folds: Ints, seed: int
) -> Floats:
    raw = np.empty((len(matrix), 1))
    for held in (folds == fold for fold in np.unique(folds)):
        raw[held] = _fit(kind, matrix[~held], n_levels, target[~held], seed).raw(matrix[held])
    return raw
