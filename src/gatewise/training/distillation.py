"""Training a reference, its surrogate and their gate. No calibration row comes in here."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.core.labels import rows_by_label
from gatewise.core.logged import PAIR
from gatewise.core.task import Task
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.predictors import Compiled, Predictor, are_graded
from gatewise.runtime.programs.trees import Trees
from gatewise.runtime.stages import Model, Stage
from gatewise.stats.arrays import Array, Floats, Ints
from gatewise.training import early_exit, gates, surrogates, synthetic
from gatewise.training.calibration import Request
from gatewise.training.error_scale import ErrorScale, measure_errors
from gatewise.training.fitting.text import Corpus, EmbeddingSource
from gatewise.training.gates import GateData
from gatewise.training.importing.estimators import import_estimator, train
from gatewise.training.importing.inspection import is_local, is_trained
from gatewise.training.probabilities import match_reference
from gatewise.training.reference import LabelledRows, label_rows, needs_training
from gatewise.training.samples import Sample
from gatewise.training.selection import Selection

WIDE = 128
RETRAINED_FOLDS = 3
ERROR_FRACTION = 0.3


class Distilled(NamedTuple):
    """The trained models, and the task as training has found it. `direct` is to compare with."""

    reference: Predictor
    stage: Stage
    task: Task
    direct: Compiled | None


@dataclass
class Distillation:
    """Holds the user's choices of `reference`, `surrogate` and `gate` while they are trained.

    `request` is what will be certified, on `n_calibration` rows. `allowance` is the smallest share
    that one of its promises allows to be lost.
    """

    reference: Any
    surrogate: Any
    gate: Any
    gate_reads_surrogate: bool
    synthetic_budget: int | None
    embedding: EmbeddingSource
    text_is_wanted: bool
    task: Task
    request: Request
    n_calibration: int
    allowance: float
    rng: np.random.Generator
    report: Callable[[str], None]
    seed: int = field(init=False)
    trains_reference: bool = field(init=False)
    errors: ErrorScale | None = field(init=False, default=None)

    def run(self, sample: Sample) -> Distilled:
        self.seed = int(self.rng.integers(2**31))
        self.trains_reference = needs_training(self.reference, sample)
        if sample.rows.schema.is_opaque and isinstance(self.surrogate, str):
            raise InputError(
                "X is not a table, so gatewise cannot train a surrogate on it. Pass a small model "
                "of your own as surrogate."
            )
        if (
            sample.rows.schema.is_opaque
            and isinstance(self.gate, str)
            and not self._gate_reads_output
        ):
            raise InputError(
                "X is not a table, so a built-in gate has to read the surrogate's output."
            )
        labelled = label_rows(self.reference, sample, self.task, self.rng, self.report)
        task = self._with_error_scale(labelled)
        self._check_text(labelled)
        selects = self.surrogate == "auto" and isinstance(labelled.reference, Compiled)
        self.surrogate = self._surrogate_for(labelled)
        labelled = self._with_synthetic(labelled)
        corpus = None
        if labelled.reads_text and (isinstance(self.surrogate, str) or isinstance(self.gate, str)):
            self.report(f"Reading {len(labelled.real):,} texts")
            corpus = Corpus.read(labelled.real.rows, self.embedding)
        self.report("Training the surrogate")
        if self.surrogate == "early_exit" or (selects and isinstance(self.gate, str)):
            stage = self._selected(labelled, task)
        else:
            stage = self._stage(labelled, self._surrogate(labelled, corpus), corpus)
        return Distilled(labelled.reference, stage, task, self._direct(labelled, corpus))

    def _selected(self, labelled: LabelledRows, task: Task) -> Stage:
        def sizes() -> Iterable[Any]:
            if not len(labelled.for_gate):  # each size would need its own folds for the gate
                return [self._surrogate(labelled, None)]
            return self._distilled(labelled, None, surrogates.MOST_STEPS)

        selection = Selection(
            labelled, task, self.request, self.n_calibration, self.errors, self.rng
        )
        return selection.cheapest(
            stops_early=self._why_no_early_exit(labelled) is None,
            distilled=None if self.surrogate == "early_exit" else sizes,
            with_gate=lambda surrogate, learnt: self._stage(labelled, surrogate, None, learnt),
        )

    def _why_no_early_exit(self, labelled: LabelledRows) -> str | None:
        if not early_exit.can_stop_early(labelled.reference):
            got, obstacle = (
                labelled.reference.description,
                getattr(labelled.reference, "obstacle", ""),
            )
            return f"a reference of many compiled trees; got {got}" + (
                obstacle and f", with {obstacle}"
            )
        if self.task.classifies and not (self.gate == "auto" and self.gate_reads_surrogate):
            return "no gate of another kind, since its own confidence is its gate"
        return None if isinstance(self.gate, str) else "a built-in gate"

    def _stage(
        self,
        labelled: LabelledRows,
        surrogate: Predictor,
        corpus: Corpus | None,
        learnt_rows: bool = True,
    ) -> Stage:
        """Give a surrogate its gate. If it has `learnt_rows`, the gate learns out of fold."""
        self.report(f"Training a gate for the surrogate ({surrogate.description})")
        stage = Stage(
            Model(PAIR[0], surrogate), self._gate(labelled, surrogate, corpus, learnt_rows)
        )
        if self.task.classifies or getattr(surrogate, "bounds", None) is not None:
            return stage
        return replace(stage, answer_range=surrogates.answer_range(labelled.examples().answers))

    def _with_error_scale(self, labelled: LabelledRows) -> Task:
        """Return the task with its cap on errors. Without a tolerance, training aims at a
        fraction of the reference's error."""
        task = self.task
        if task.classifies or "max_error_growth" not in self.request.levels:
            return task
        self.errors = measure_errors(self.reference, labelled, self.trains_reference, self.seed)
        if not task.tolerance:
            self.task = msgspec.structs.replace(task, tolerance=ERROR_FRACTION * self.errors.mean)
        return msgspec.structs.replace(task, quality_range=(-self.errors.cap, 0.0))

    def _direct(self, labelled: LabelledRows, corpus: Corpus | None) -> Compiled | None:
        """Train a model of the surrogate's kind and cost on the labels, as one would without us."""
        real = labelled.real
        if real.y is None or not self._distils:
            return None
        examples = surrogates.Examples(real.rows, real.y, noisy=True)
        kind = "boosted" if self.surrogate == "early_exit" else self.surrogate
        *_, largest = surrogates.distil(
            kind, examples, self.task, self.seed, labelled.most_steps, corpus
        )
        return largest

    @property
    def _distils(self) -> bool:
        return isinstance(self.surrogate, str) and self.surrogate != "cart"

    @property
    def _gate_is_ours(self) -> bool:
        """Whether the gate is built in, and free to depart from the paper's."""
        return isinstance(self.gate, str) and self.gate != "platt"

    @property
    def _gate_reads_output(self) -> bool:
        return self._gate_is_ours and self.gate_reads_surrogate

    @property
    def _gate_needs_no_labels(self) -> bool:
        return self._gate_is_ours and self.task.follows_disagreement

    def _check_text(self, labelled: LabelledRows) -> None:
        schema = labelled.real.rows.schema
        if schema.text_positions and not labelled.reads_text:
            problem = (
                "The reference cannot read text, and sees only the length of column "
                f"{schema.names[schema.text_positions[0]]!r}. To use the text, it must be a "
                "callable or a pipeline with a vectoriser, or be known by its logged answers."
            )
            if self.text_is_wanted:
                raise InputError(problem)
            warnings.warn(problem, stacklevel=2)

    def _surrogate_for(self, labelled: LabelledRows) -> Any:
        """Settle "auto", and refuse a built-in surrogate that cannot read what matters."""
        schema, reference = labelled.real.rows.schema, labelled.reference
        if not isinstance(self.surrogate, str):
            return self.surrogate
        if self.surrogate == "early_exit" and (needed := self._why_no_early_exit(labelled)):
            raise InputError(f"`surrogate='early_exit'` takes {needed}.")
        if labelled.reads_text:
            readers = ["linear"] if self.embedding is None else ["kernel", "linear"]
            if self.surrogate == "auto":
                return readers[0]
            if self.surrogate not in readers and (schema.only_text or self.surrogate == "kernel"):
                raise InputError(
                    f"On this text, surrogate must be {readers}; got {self.surrogate!r}."
                )
        if self.surrogate != "auto":
            return self.surrogate
        of_trees = isinstance(reference, Compiled) and isinstance(reference.program, Trees)
        vectors = len(schema.columns) >= WIDE and schema.numeric and not of_trees
        return "kernel" if vectors else "boosted"

    def _with_synthetic(self, labelled: LabelledRows) -> LabelledRows:
        n_rows, n_features = labelled.real.rows.matrix.shape
        if labelled.reads_text or not n_features or not labelled.reference.is_at_hand:
            return labelled  # text and opaque rows cannot be made up, and a log cannot be asked
        count = self.synthetic_budget
        if count is None:
            count = (
                synthetic.default_count(n_rows, n_features) if is_local(labelled.reference) else 0
            )
        enough_for_gate = self._gate_needs_no_labels and count // 3 >= min(n_rows, 5000)
        n_for_gate = count // 3 if enough_for_gate else 0
        n_for_surrogate = count - n_for_gate if self._distils else 0
        if self.surrogate == "early_exit" and n_for_gate:
            n_for_surrogate = 0
        if self.synthetic_budget is not None and self.trains_reference and not n_for_gate:
            n_for_surrogate //= 1 + RETRAINED_FOLDS  # each fold has a surrogate of its own
        if not n_for_surrogate + n_for_gate:
            return labelled
        self.report(f"Labelling {n_for_surrogate + n_for_gate:,} synthetic rows with the reference")
        return labelled.with_synthetic(n_for_surrogate, n_for_gate, self.rng)

    def _surrogate(self, labelled: LabelledRows, corpus: Corpus | None) -> Predictor:
        real, task, reference = labelled.real, self.task, labelled.reference
        assert real.answers is not None
        rows, truth = real.rows, real.answers if real.y is None else real.y
        if is_trained(self.surrogate):
            return import_estimator(
                self.surrogate, "surrogate", rows, reference.classes_, task.n_targets
            )
        if not isinstance(self.surrogate, str):
            weights = real.extras.get("weight")
            return train(self.surrogate, "surrogate", rows, truth, task, self.seed, weights)
        if not self._distils:
            return surrogates.fit_cart(real, truth, task, self.rng)

        for surrogate in self._distilled(labelled, corpus, labelled.most_steps):
            if self._is_enough(surrogate, labelled.unseen):
                break
        return surrogate

    def _distilled(
        self, labelled: LabelledRows, corpus: Corpus | None, most_steps: int
    ) -> Iterator[Compiled]:
        examples, classes = labelled.examples(), labelled.reference.classes_
        if self.errors is not None:
            examples = replace(examples, weights=self.errors.weights(examples.rows.matrix))
        compared = labelled.unseen if len(labelled.unseen) else labelled.real
        sizes = surrogates.distil(
            self.surrogate, examples, self.task, self.seed, most_steps, corpus
        )
        if "proba" in compared.extras and classes is not None:
            sizes = (match_reference(each, classes, compared) for each in sizes)
        yield from sizes

    def _is_enough(self, surrogate: Predictor, unseen: Sample) -> bool:
        """More trees would only cost time if nearly every row of every class is safe."""
        if unseen.answers is None or not len(unseen):
            return False
        unsafe = ~self.task.safe(None, surrogate.answers(unseen.rows), unseen.answers)
        classes = rows_by_label(unseen.answers).values() if self.task.classifies else [slice(None)]
        rate = np.mean([unsafe[rows].mean() for rows in classes])
        return bool(rate < min(0.01, self.allowance / 5))

    def _gate(
        self, labelled: LabelledRows, surrogate: Predictor, corpus: Corpus | None, learnt_rows: bool
    ) -> Predictor:
        sample = labelled.for_gate if len(labelled.for_gate) else labelled.real
        ranks = sample.ranks(self.rng)
        if is_trained(self.gate):
            return gates.import_gate(self.gate, sample.rows)
        if self._confidence_is_enough(labelled, surrogate, corpus):
            return gates.confidence_gate(sample.rows.schema)

        if len(labelled.for_gate) or self.gate == "platt" or ranks.max() < 10 or not learnt_rows:
            assert sample.answers is not None
            reference, (answers, outputs) = sample.answers, surrogate.run(sample.rows)
        else:
            reference, answers, outputs = self._out_of_fold(labelled, surrogate, corpus, ranks)
        target = self._gate_target(sample.y, reference, answers)
        can_be_sure = self.gate == "auto" and self._gate_reads_output and self.task.classifies
        if can_be_sure and target.all():  # with no failure to learn from, all rows would tie
            return gates.confidence_gate(sample.rows.schema)
        # A boosted surrogate takes most of the time that routing may cost; else the gate can.
        is_large = self.surrogate in ("boosted", "early_exit")
        spare = labelled.most_steps if len(labelled.for_gate) and not is_large else 0
        data = GateData(
            sample.rows,
            target,
            ranks,
            self.seed,
            corpus,
            outputs=outputs if self._gate_reads_output else None,
            spare_steps=spare,
        )
        return gates.make_gate(self.gate, data)

    def _confidence_is_enough(
        self, labelled: LabelledRows, surrogate: Predictor, corpus: Corpus | None
    ) -> bool:
        """Without synthetic rows, a gate adds little to the confidence of a text or kernel model,
        or of a network on opaque rows."""
        sure_of_itself = self._distils and (corpus is not None or self.surrogate == "kernel")
        if labelled.real.rows.schema.is_opaque and self.task.classifies:
            sure_of_itself = are_graded(surrogate.probabilities(labelled.real.rows[:256]))
        wanted = self.gate == "auto" and self.gate_reads_surrogate and not len(labelled.for_gate)
        return wanted and sure_of_itself and self.task.classifies and self.task.follows_disagreement

    def _gate_target(self, y: Array | None, reference: Array, surrogate: Array) -> Array:
        if not self._gate_needs_no_labels:
            return self.task.safe(y, surrogate, reference)
        if self.task.classifies:
            return np.asarray(reference == surrogate)
        return np.asarray(
            -np.log(self.task.losses(reference, surrogate) + self.task.tolerance / 10)
        )

    def _out_of_fold(
        self, labelled: LabelledRows, final: Predictor, corpus: Corpus | None, ranks: Ints
    ) -> tuple[Array, Array, Floats]:
        """Return both models' answers and the surrogate's outputs, each row's from models that
        were trained without it. A reference that came trained is not asked again."""
        folds = ranks % (RETRAINED_FOLDS if self.trains_reference or len(ranks) > 20_000 else 5)
        parts = []
        for fold in range(folds.max() + 1):
            rest, held = np.flatnonzero(folds != fold), labelled.real[np.flatnonzero(folds == fold)]
            others, reference = replace(labelled, real=labelled.real[rest]), held.answers
            if self.trains_reference:
                unanswered = others.real.unanswered()
                others = label_rows(self.reference, unanswered, self.task, self.rng, self.report)
                others, reference = (
                    self._with_synthetic(others),
                    others.reference.answers(held.rows),
                )
            fixed = is_trained(self.surrogate)
            surrogate = final if fixed else self._surrogate(others, corpus and corpus[rest])
            parts.append((reference, *_run_like(surrogate, final, held.rows)))
        order = np.argsort(np.argsort(folds, kind="stable"))
        references, answers, outputs = (np.concatenate(p)[order] for p in zip(*parts, strict=True))
        return references, answers, outputs


def _run_like(surrogate: Predictor, final: Predictor, rows: Rows) -> tuple[Array, Floats]:
    """Run a fold's surrogate, and give its outputs the final one's shape if it missed a class."""
    answers, outputs = surrogate.run(rows)
    known, wanted = surrogate.classes_, final.classes_
    if known is None or wanted is None or np.array_equal(known, wanted):
        return answers, outputs
    if min(len(known), len(wanted)) <= 2 or not np.isin(known, wanted).all():
        return answers, final.run(rows)[1]
    aligned = np.full((len(rows), len(wanted)), outputs.min())
    aligned[:, np.isin(wanted, known)] = outputs
    return answers, aligned
