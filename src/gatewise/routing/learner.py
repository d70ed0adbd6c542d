"""Training a reference, its surrogate and their gate. No calibration row comes in here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gatewise.routing import gates, surrogates, synthetic
from gatewise.routing.adoption import adopt, default_forest, is_local, is_trained, train
from gatewise.routing.gates import Evidence
from gatewise.routing.holdout import Sample
from gatewise.routing.models import Absent, Compiled, Model
from gatewise.routing.task import Task, read_answers
from gatewise.runtime.schema import Rows
from gatewise.stats.arrays import Array, Floats

MOST_REAL_ROWS = 200_000


@dataclass(frozen=True)
class Teacher:
    """A reference, and its answers on synthetic rows: some for the surrogate, some for the gate."""

    reference: Model
    lessons: Sample
    exam: Sample

    @property
    def most_steps(self) -> int:
        """The most that a model which stands in for this reference may cost a row."""
        if isinstance(self.reference, Compiled):
            return min(surrogates.MOST_STEPS, self.reference.program.steps // 4)
        return surrogates.MOST_STEPS


@dataclass
class Learner:
    """Holds the user's choices of `reference`, `surrogate` and `gate` while they are trained."""

    reference: Any
    surrogate: Any
    gate: Any
    gate_reads_surrogate: bool
    synthetic_budget: int | None
    task: Task
    alpha: float
    rng: np.random.Generator
    report: Callable[[str], None]
    seed: int = field(init=False)

    def __post_init__(self) -> None:
        self.seed = int(self.rng.integers(2**31))

    def learn(self, sample: Sample) -> tuple[Model, Model, Model]:
        """Return the reference, the surrogate and the gate."""
        reference, sample = self._reference(sample)
        self.task.check_answers(sample.y, sample.answers)
        teacher = self._teacher(reference, sample)
        self.report("Training the surrogate")
        surrogate = self._surrogate(teacher, sample)
        self.report("Training the gate")
        return reference, surrogate, self._gate(teacher, surrogate, sample)

    @property
    def _trains_reference(self) -> bool:
        return not isinstance(self.reference, str) and not is_trained(self.reference)

    @property
    def _distils(self) -> bool:
        return isinstance(self.surrogate, str) and self.surrogate != "cart"

    @property
    def _gate_needs_no_labels(self) -> bool:
        own = isinstance(self.gate, str) and self.gate != "platt"
        return own and self.task.follows_disagreement

    def _reference(self, sample: Sample) -> tuple[Model, Sample]:
        """Return the reference, and the sample with its answers."""
        rows, y, classify = sample.rows, sample.y, self.task.classify
        classes = np.unique(y if y is not None else []) if classify else None
        if isinstance(self.reference, str):
            logged = Absent("reference", rows.schema, f"column {self.reference!r}", classes)
            return logged, _at_most(sample, MOST_REAL_ROWS, self.rng)
        if not self._trains_reference:
            reference = adopt(self.reference, "reference", rows, classes)
        elif y is None:
            raise ValueError(
                "This reference requires y to be passed, but the target y is None. Without y the "
                "reference must be a trained model or a callable."
            )
        else:
            template = self.reference
            if template is None:
                n_classes = None if classes is None else len(classes)
                template = default_forest(len(rows), rows.matrix.shape[1], n_classes)
            self.report(f"Training the reference on {len(rows):,} rows")
            reference = train(template, "reference", rows, y, classify, self.seed)
        sample = _at_most(sample, MOST_REAL_ROWS, self.rng)
        answers = self._ask(reference, sample.rows)
        if reference.classes_ is not None and not len(reference.classes_):
            reference.classes_ = np.unique(answers)
        return reference, replace(sample, answers=answers)

    def _ask(self, reference: Model, rows: Rows) -> Array:
        return read_answers("The reference's output", reference.answers(rows), self.task.classify)

    def _teacher(self, reference: Model, sample: Sample) -> Teacher:
        matrix, count = sample.rows.matrix, self.synthetic_budget
        if count is None:
            free = self._trains_reference or is_local(self.reference)
            count = synthetic.default_count(*matrix.shape) if free else 0
        n_exam = count // 3 if self._gate_needs_no_labels else 0
        n_exam = n_exam if n_exam >= min(len(matrix), 5000) else 0
        count = count if self._distils or not n_exam else n_exam
        if not (count and (self._distils or n_exam)):
            return Teacher(reference, sample[np.arange(0)], sample[np.arange(0)])
        self.report(f"Labelling {count:,} synthetic rows with the reference")
        rows = Rows(sample.rows.schema, synthetic.synthesise(matrix, count, self.rng))
        labelled = Sample(rows, answers=self._ask(reference, rows))
        return Teacher(reference, labelled[np.arange(n_exam, count)], labelled[np.arange(n_exam)])

    def _surrogate(self, teacher: Teacher, sample: Sample) -> Model:
        rows, classify = sample.rows, self.task.classify
        assert sample.answers is not None
        truth = sample.answers if sample.y is None else sample.y
        if is_trained(self.surrogate):
            return adopt(self.surrogate, "surrogate", rows, np.unique(truth) if classify else None)
        if not isinstance(self.surrogate, str):
            return train(self.surrogate, "surrogate", rows, truth, classify, self.seed)
        if not self._distils:
            return surrogates.fit_cart(sample, truth, self.task, self.rng)

        assert teacher.lessons.answers is not None
        rows = Rows(rows.schema, np.vstack([rows.matrix, teacher.lessons.rows.matrix]))
        answers = np.concatenate([sample.answers, teacher.lessons.answers])
        exam = teacher.exam[np.arange(min(len(teacher.exam), 10_000))]

        def is_enough(surrogate: Model) -> bool:
            """More trees would only cost time if nearly every row is safe already."""
            if exam.answers is None or not len(exam):
                return False
            safe = self.task.safe(None, exam.answers, surrogate.answers(exam.rows))
            return bool(1 - safe.mean() < min(0.01, self.alpha / 5))

        return surrogates.distil(
            self.surrogate, rows, answers, self.task, self.seed, teacher.most_steps, is_enough
        )

    def _gate(self, teacher: Teacher, surrogate: Model, sample: Sample) -> Model:
        if is_trained(self.gate):
            unused = np.zeros(len(sample), np.int64)
            return gates.make_gate(self.gate, Evidence(sample.rows, unused, unused), self.seed)
        if len(teacher.exam):
            sample = teacher.exam
        ranks = sample.ranks(self.rng)
        if len(teacher.exam) or self.gate == "platt" or ranks.max() < 10:
            assert sample.answers is not None
            reference, (answers, outputs) = sample.answers, surrogate.run(sample.rows)
        else:
            reference, answers, outputs = self._out_of_fold(teacher, surrogate, sample, ranks)

        if not self._gate_needs_no_labels:
            target: Array = self.task.safe(sample.y, reference, answers)
        elif self.task.classify:
            target = reference == answers
        else:
            target = -np.log(np.abs(reference - answers) + self.task.tolerance / 10)
        reads = self.gate_reads_surrogate and isinstance(self.gate, str) and self.gate != "platt"
        # A boosted surrogate takes most of the time that routing may cost; else the gate can.
        spare = 0 if self.surrogate == "boosted" or not len(teacher.exam) else teacher.most_steps
        evidence = Evidence(sample.rows, target, ranks, outputs if reads else None, spare)
        return gates.make_gate(self.gate, evidence, self.seed)

    def _out_of_fold(
        self, teacher: Teacher, final: Model, sample: Sample, ranks: Array
    ) -> tuple[Array, Array, Floats]:
        """Return both models' answers and the surrogate's outputs, each row's from models that
        were trained without it. A reference that came trained is not asked again."""
        n_folds = 3 if self._trains_reference or len(sample) > 20_000 else 5
        parts = []
        for fold in range(n_folds):
            rest = sample[np.flatnonzero(ranks % n_folds != fold)]
            held = sample[np.flatnonzero(ranks % n_folds == fold)]
            reference = held.answers
            if self._trains_reference:
                model, rest = self._reference(rest)
                teacher, reference = self._teacher(model, rest), model.answers(held.rows)
            surrogate = final if is_trained(self.surrogate) else self._surrogate(teacher, rest)
            parts.append((reference, *_run_like(surrogate, final, held.rows)))
        order = np.argsort(np.argsort(ranks % n_folds, kind="stable"))
        references, answers, outputs = (
            np.concatenate(part)[order] for part in zip(*parts, strict=True)
        )
        return references, answers, outputs


def _run_like(surrogate: Model, final: Model, rows: Rows) -> tuple[Array, Floats]:
    """Run a fold's surrogate. If it missed a rare class, its outputs are not comparable."""
    answers, outputs = surrogate.run(rows)
    known, wanted = surrogate.classes_, final.classes_
    if known is None or wanted is None or np.array_equal(known, wanted):
        return answers, outputs
    if outputs.shape[1] == 1:
        return answers, final.run(rows)[1]
    aligned = np.full((len(rows), len(wanted)), outputs.min())
    aligned[:, np.isin(wanted, known)] = outputs
    return answers, aligned


def _at_most(sample: Sample, most: int, rng: np.random.Generator) -> Sample:
    return sample if len(sample) <= most else sample[np.sort(rng.permutation(len(sample))[:most])]
