"""Getting a reference and its answers, on real rows and on synthetic ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gatewise.core.errors import InputError
from gatewise.core.labels import respell
from gatewise.core.task import Task, refuse_foreign_labels
from gatewise.runtime.external import External
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.predictors import Compiled, Missing, Predictor, are_graded
from gatewise.stats.arrays import Array
from gatewise.training import surrogates, synthetic
from gatewise.training.importing.estimators import default_forest, import_estimator, train
from gatewise.training.importing.inspection import is_trained
from gatewise.training.samples import Sample

MOST_REAL_ROWS = 200_000
MOST_SOFT_CLASSES = 200


@dataclass(frozen=True)
class LabelledRows:
    """A reference and its answers: on the `real` training rows, and on two separate sets of
    synthetic rows, `for_surrogate` and `for_gate`."""

    reference: Predictor
    task: Task
    real: Sample
    for_surrogate: Sample
    for_gate: Sample

    @property
    def reads_text(self) -> bool:
        return bool(self.real.rows.schema.text_positions) and not self.reference.takes_matrix

    @property
    def most_steps(self) -> int:
        """The most splits that a row may pass in a model which stands in for this reference."""
        if not isinstance(self.reference, Compiled):
            return surrogates.MOST_STEPS
        steps = getattr(self.reference.program, "steps", None) or int(self.reference.cost)
        return min(surrogates.MOST_STEPS, steps // 4)

    @property
    def unseen(self) -> Sample:
        """Some synthetic rows that the surrogate does not learn from, if there are any."""
        return self.for_gate[np.arange(min(len(self.for_gate), 10_000))]

    def examples(self) -> surrogates.Examples:
        """Return all that the surrogate may learn from."""
        parts = [part for part in (self.real, self.for_surrogate) if len(part)]
        rows = Rows(self.real.rows.schema, np.vstack([part.rows.matrix for part in parts]))
        answers, proba = np.concatenate([np.asarray(part.answers) for part in parts]), None
        if all("proba" in part.extras for part in parts):
            proba = np.vstack([part.extras["proba"] for part in parts])
        return surrogates.Examples(rows, answers, proba, self.reference.classes_)

    def with_synthetic(
        self, n_for_surrogate: int, n_for_gate: int, rng: np.random.Generator
    ) -> "LabelledRows":
        """Call the reference on new synthetic rows."""
        count, reference = n_for_surrogate + n_for_gate, self.reference
        with_table = isinstance(reference, External) and not reference.takes_matrix
        made = Sample(synthetic.synthesise(self.real.rows, count, rng, with_table))
        made, positions = with_answers(made, reference, self.task), np.arange(count)
        return replace(
            self, for_surrogate=made[positions[n_for_gate:]], for_gate=made[positions[:n_for_gate]]
        )


def needs_training(reference: Any, sample: Sample) -> bool:
    """Tell whether the user's choice of reference is one that `label_rows` will train."""
    return sample.answers is None and not is_trained(reference)


def label_rows(
    choice: Any, sample: Sample, task: Task, rng: np.random.Generator, report: Callable[[str], None]
) -> LabelledRows:
    """Get the reference, and its answers unless they are logged."""
    reference = get_reference(choice, sample, task, rng, report)
    sample = sample.at_most(MOST_REAL_ROWS, rng)
    if sample.answers is None:
        sample = with_answers(sample, reference, task)
    if reference.classes_ is not None:
        sample, reference.classes_ = _spelled_alike(sample, reference.classes_)
    nothing = sample[np.arange(0)]
    return LabelledRows(reference, task, sample, nothing, nothing)


def get_reference(
    choice: Any, sample: Sample, task: Task, rng: np.random.Generator, report: Callable[[str], None]
) -> Predictor:
    """Train or import the user's choice, or stand in for one that is known by its answers."""
    rows, y = sample.rows, sample.y
    known = y if y is not None else sample.answers
    classes = np.unique([] if known is None else known) if task.classifies else None
    reference: Predictor
    if is_trained(choice):
        reference = import_estimator(choice, "reference", rows, classes, task.n_targets)
    elif sample.answers is not None:
        if not isinstance(choice, str | None):
            raise InputError(
                "answers are given, so the reference must be trained already, or None."
            )
        source = "logged answers" if choice is None else f"column {choice!r}"
        reference = Missing(
            role="reference",
            schema=rows.schema,
            description=source,
            classes_=classes,
            n_targets=task.n_targets,
        )
    elif y is None:
        raise InputError(
            "This reference requires y to be passed, but the target y is None. Without y the "
            "reference must be a trained model or a callable."
        )
    else:
        if choice is None:
            n_classes = None if classes is None else len(classes)
            choice = default_forest(len(rows), rows.matrix.shape[1], n_classes)
        report(f"Training the reference on {len(rows):,} rows")
        seed, weights = int(rng.integers(2**31)), sample.extras.get("weight")
        reference = train(choice, "reference", rows, y, task, seed, weights)
    return reference


def _spelled_alike(sample: Sample, classes: Array) -> tuple[Sample, Array]:
    """Write the labels, and classes that may have come from them, as the reference does."""
    assert sample.answers is not None
    given = np.unique(sample.answers)
    classes = respell(classes, given.tolist()) if len(classes) else given
    if sample.y is None:
        return sample, classes
    y = respell(sample.y, [*classes.tolist(), *given.tolist()])
    refuse_foreign_labels(y, sample.answers)
    return replace(sample, y=y), classes


def with_answers(sample: Sample, reference: Predictor, task: Task) -> Sample:
    """Ask the reference. If it gives probabilities, they become the extra "proba"."""
    rows, extras, classes = sample.rows, sample.extras, reference.classes_
    if classes is None or len(classes) > MOST_SOFT_CLASSES:
        answers = reference.answers(rows)
    else:
        answers, proba = reference.answers_and_probabilities(rows)
        if are_graded(proba) and np.isfinite(proba).all():
            extras = extras | {"proba": proba.astype(np.float32)}
    answers = task.read_answers("The reference's output", task.as_given(answers))
    return replace(sample, answers=answers, extras=extras)
