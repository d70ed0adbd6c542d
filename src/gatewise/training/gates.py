"""Making a gate from the user's choice."""

from dataclasses import dataclass

import msgspec
import numpy as np
from sklearn.base import is_classifier

from gatewise.core.errors import InputError
from gatewise.core.task import Task
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.features.text import TextFeatures
from gatewise.runtime.predictors import Compiled, Predictor
from gatewise.runtime.programs.composite import Program
from gatewise.runtime.programs.pair import N_CUES, with_cues
from gatewise.stats.arrays import Array, Floats, Ints
from gatewise.training.fitting.gates import GateTable, fit_gate
from gatewise.training.fitting.linear import constant
from gatewise.training.fitting.text import Corpus, fit_cues
from gatewise.training.importing.estimators import import_estimator, train
from gatewise.training.importing.inspection import is_trained

KINDS = ("auto", "boosted", "linear", "platt")
SAFE_CLASSES = np.array([False, True])


@dataclass(frozen=True)
class GateData:
    """What a gate learns from; see `GateTable`.

    Given a `corpus` it reads the rows' text, and learns what that says about the `hints` (rows, k)
    too. Given `outputs` it reads the surrogate's.
    """

    rows: Rows
    target: Array
    ranks: Ints
    seed: int
    corpus: Corpus | None = None
    hints: Floats | None = None
    outputs: Floats | None = None
    saving: Floats | None = None
    alpha: float = 0.1
    spare_steps: int = 0

    def table(self) -> tuple[GateTable, TextFeatures | None]:
        """Return the features that the gate will see, and how it draws some from text."""
        matrix, text = self.rows.matrix, None
        if self.corpus is not None:
            known = [self.target, self.hints]
            if self.saving is not None:
                known.append(np.arcsinh(10 * self.saving / (np.abs(self.saving).mean() or 1)))
            targets = np.column_stack([part for part in known if part is not None]).astype(float)
            text, added = fit_cues(self.corpus, targets, self.ranks)
            matrix = np.hstack([matrix, added])
        if self.outputs is not None:
            matrix = with_cues(matrix, self.outputs)
        n_levels = self.rows.schema.n_levels
        n_levels += [0] * (matrix.shape[1] - len(n_levels))
        settings = self.seed, self.saving, self.alpha, self.spare_steps
        return GateTable(matrix, n_levels, self.target, self.ranks, *settings), text


def make_gate(choice: object, data: GateData) -> Predictor:
    """Train the gate that the user chose, unless it came trained."""
    rows, safe = data.rows, data.target
    if isinstance(choice, str):
        table, text = data.table()
        program = fit_gate(choice, table)
        if data.outputs is not None:  # log-odds rank the same, and let the kernels be fused
            program = msgspec.structs.replace(program, link="identity")
        return as_gate(program, rows.schema, program.describe(), text)
    if is_trained(choice):
        return import_gate(choice, rows)
    if safe.all() or not safe.any():
        return make_gate("linear", data)
    outcomes, task = (
        safe.astype(int),
        Task("classification" if is_classifier(choice) else "regression"),
    )
    return _checked(train(choice, "gate", rows, outcomes, task, data.seed), rows)


def import_gate(gate: object, rows: Rows) -> Predictor:
    """Wrap a trained classifier of safe rows, or anything that returns scores."""
    return _checked(
        import_estimator(gate, "gate", rows, SAFE_CLASSES if hasattr(gate, "classes_") else None),
        rows,
    )


def _checked(gate: Predictor, rows: Rows) -> Predictor:
    if gate.classes_ is not None and gate.classes_.tolist() != [0, 1]:
        raise InputError(f"The gate's classes must be 0 and 1 (safe); got {gate.classes_}.")
    gate.probabilities(rows[:2])  # a gate that cannot work must fail here, not escalate everything
    return gate


def confidence_gate(schema: Schema) -> Compiled:
    """Return the gate whose score is the log-odds of the surrogate's top class."""
    program = constant(0.0, len(schema.columns) + N_CUES)
    program.weights[-1] = 1.0
    return as_gate(program, schema, "the surrogate's confidence")


def as_gate(
    program: Program, schema: Schema, description: str, text: TextFeatures | None = None
) -> Compiled:
    classes = SAFE_CLASSES if program.link == "sigmoid" else None
    return Compiled(
        role="gate",
        schema=schema,
        description=description,
        classes_=classes,
        n_targets=program.n_outputs,
        program=program,
        text=text,
    )
