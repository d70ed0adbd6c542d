"""A reference, a surrogate and a certified gate that answer as one model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from gatewise.core.checks import check_choice, check_count, check_tolerance
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.logged import PAIR
from gatewise.core.outcomes import Outcomes
from gatewise.core.task import LOST, Loss, Task
from gatewise.routing.base import BaseRouter, Trained, Training
from gatewise.runtime.features import frames
from gatewise.runtime.features.opaque import Opaque, is_opaque
from gatewise.runtime.policy import Decisions, Policy
from gatewise.runtime.predictors import Predictor
from gatewise.runtime.stages import Model, filled
from gatewise.stats.arrays import Array, Bools, Floats
from gatewise.training import surrogates
from gatewise.training.calibration import measure
from gatewise.training.distillation import Distillation
from gatewise.training.splitting import Data, SampleReader


@dataclass(eq=False, repr=False)
class RoutedModel(BaseRouter):
    """The logic of `RoutedRegressor` and `RoutedClassifier`."""

    reference: Any = None
    _: KW_ONLY
    tolerance: float | None = None
    surrogate: Any = "auto"
    loss: Loss | str | None = None
    gate_reads_surrogate: bool = True
    synthetic_budget: int | None = None

    _y_name, _roles = "y", ("reference", "surrogate", "gate")
    _task_kind: ClassVar[Literal["regression", "classification"]]

    @property
    def reference_(self) -> Predictor:
        return self.policy_.reference

    @property
    def surrogate_(self) -> Predictor:
        return self.policy_.predictor(0)

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        answers: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        X_cal: Any = None,
        y_cal: ArrayLike | None = None,
        groups_cal: ArrayLike | None = None,
        answers_cal: ArrayLike | None = None,
        sample_weight_cal: ArrayLike | None = None,
    ) -> Self:
        """Train on some rows and certify on the others, or on `X_cal`.

        Args:
            X: A table, a list of texts, or with a surrogate of your own any sequence of rows.
            y: The labels, with a column for each of several targets. None takes the reference's
                answer as the truth, and certifies agreement.
            groups: Marks related rows. They stay on one side of the split, and one calibrates.
            answers: The reference's own, from a log. It is then not called, and may be None.
            sample_weight: Weighs the rows for your untrained estimators, and makes the certificate
                one about rows drawn in proportion to these weights.
        """
        if getattr(y, "shape", ())[1:] == (1,):
            y = column_or_1d(y, warn=True)
        is_tensor = hasattr(X, "detach") and not isinstance(self.surrogate, str)
        X = Opaque(X) if is_tensor or is_opaque(X) else X
        known = answers if y is None else y
        shape = getattr(known, "shape", None) or np.asarray(known, dtype=object).shape
        task = msgspec.structs.replace(
            self._task(), agreement=y is None, n_targets=shape[1] if len(shape) == 2 else 1
        )
        data = Data(X, y, groups, answers, sample_weight=sample_weight)
        held_out = Data(
            X_cal, y_cal, groups_cal, answers_cal, "_cal", sample_weight=sample_weight_cal
        )
        return self._fit(data, held_out, task)

    def calibrate(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        answers: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Certify the same models again, on fresh rows, under the current promises."""
        return self._calibrate(Data(X, y, groups, answers, sample_weight=sample_weight))

    def predict(self, X: Any) -> Array:
        """Answer each row with the surrogate if it is routed, and otherwise with the reference."""
        if isinstance(self.reference, str):
            return np.asarray(self.decide(X).prediction)
        return self.policy_.predict(X)

    def decide(self, X: Any, *, escalate: bool = True) -> Decisions:
        """Return predictions, routes and scores from one pass.

        With `escalate=False` the reference is not called, and `prediction` is a masked array.
        """
        policy = self.policy_
        decisions = policy.decide(X, escalate=escalate)
        if not escalate or policy.reference.is_at_hand:
            return decisions
        table = Opaque(X) if policy.schema.is_opaque else frames.as_table(X)
        rest = np.flatnonzero(~decisions.routed)
        answers = decisions.prediction.data
        if policy.provenance.columns.answers in (frames.column_names(table) or ()):
            answers = filled(answers, rest, SampleReader.of(policy).logged_answers(table)[rest])
        elif len(rest):
            policy.reference.predict(table)  # raises, and says how to hand it back
        return decisions.with_prediction(answers)

    def degradation(self, X: Any, y: Any = None, *, answers: Any = None) -> Floats:
        """Return the surrogate's loss minus the reference's on each row, routed or not."""
        return self._measure(Data(X, y, None, answers)).degradation[:, 0]

    def is_safe(self, X: Any, y: Any = None, *, answers: Any = None) -> Bools:
        """Tell which rows the surrogate answers within the certified tolerance."""
        return self._measure(Data(X, y, None, answers)).safe[:, 0]

    def set_params(self, **params: Any) -> Self:
        """A `loss` also takes the place of the one that a loaded file could not hold."""
        super().set_params(**params)
        if self._policy is not None and self._policy.task.loss == LOST and callable(self.loss):
            task = msgspec.structs.replace(self._policy.task, loss=self.loss)
            self._policy = replace(self._policy, task=task)
        return self

    @classmethod
    def from_policy(cls, policy: Policy) -> Self:
        self = super().from_policy(policy)
        self.loss = policy.task.loss
        return self

    def _measure(self, data: Data) -> Outcomes:
        policy = self.policy_
        return measure(policy, SampleReader.of(policy).read(policy.schema, data))

    def _task(self) -> Task:
        if self.surrogate is None or isinstance(self.surrogate, str):
            check_choice("surrogate", self.surrogate, surrogates.KINDS)
        if self.synthetic_budget is not None:
            check_count("synthetic_budget", self.synthetic_budget)
        if self.loss not in (None, LOST) and not callable(self.loss):
            raise InputTypeError(
                f"loss must be a function of (y_true, y_predicted), or None; got {self.loss!r}."
            )
        if self.tolerance is None and self._task_kind == "regression" and "alpha" in self._levels():
            raise InputError(
                "For a regression, `alpha` needs a `tolerance`: by how much the surrogate's error "
                "on a row may exceed the reference's."
            )
        tolerance = 0.0 if self.tolerance is None else check_tolerance(self.tolerance)
        return Task(self._task_kind, tolerance, self.loss)

    def _default_levels(self) -> dict[str, Any]:
        if self.tolerance is not None or self.loss is not None:
            return super()._default_levels()
        if self._task_kind == "regression":
            return {"max_error_growth": 0.02}
        return {"max_drop": 0.01}

    def _provisional_task(self, task: Task, y: Array | None) -> Task:
        """Stand in for what training will find, so that a bad promise is refused before it."""
        if not task.classifies:
            return msgspec.structs.replace(task, quality_range=(-1.0, 0.0))
        named = list(self.keep_recall) if isinstance(self.keep_recall, Mapping) else [0]
        if y is None:
            return msgspec.structs.replace(task, classes=(*named,), quality_range=(-1.0, 0.0))
        return task.with_classes(np.unique(y))

    def _reader(self, task: Task) -> SampleReader:
        column = self.reference if isinstance(self.reference, str) else None
        return SampleReader(task, PAIR, PAIR, "y", column, self.repeats, self.text, self.reference)

    def _train(self, training: Training) -> Trained:
        sample, n_calibration, task, rng, report = training
        promises = self._strictest_promises(self._provisional_task(task, sample.y))
        reference, stage, task, direct = Distillation(
            reference=self.reference,
            surrogate=self.surrogate,
            gate=self.gate,
            gate_reads_surrogate=self.gate_reads_surrogate,
            synthetic_budget=self.synthetic_budget,
            embedding=self.embedding,
            text_is_wanted=bool(self.text or self.embedding),
            task=task,
            allowance=min(promise.allowance for promise in promises),
            request=self._request(),
            n_calibration=n_calibration,
            rng=rng,
            report=report,
        ).run(sample)
        return Trained((stage.model, Model(PAIR[1], reference)), (stage,), task, direct)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
