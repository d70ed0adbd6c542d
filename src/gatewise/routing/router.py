"""Routers for models that the user runs, learned from a log of how those models did."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_choice, check_models, check_numbers, check_tolerance
from gatewise.core.costs import check_costs
from gatewise.core.errors import InputError
from gatewise.core.logged import (
    PAIR,
    check_quality_range,
    refuse_degradation_alone,
    task_of_log,
    with_degradation,
)
from gatewise.core.outcomes import of_model
from gatewise.core.promises import Levels
from gatewise.core.task import Task, refuse_vacuous
from gatewise.routing.base import BaseRouter, Trained, Training
from gatewise.runtime.features import frames
from gatewise.runtime.features.opaque import Opaque, is_opaque
from gatewise.runtime.predictors import Predictor
from gatewise.runtime.stages import Model
from gatewise.stats.arrays import Array, Bools, Floats
from gatewise.training import gates
from gatewise.training.calibration import measure
from gatewise.training.logged import LogTraining
from gatewise.training.splitting import Data, SampleReader


class Rung(NamedTuple):
    """A cheap model that may answer. It has a `confidence` column if it is asked before the pick.

    A ladder's models share one `gate`. Only those of release 0.1.0 have one each, and a `stop`: the
    score at which the model keeps a row.
    """

    model: str
    gate: Predictor
    stop: float
    confidence: str | None


@dataclass(eq=False, repr=False, kw_only=True)
class LogRouter(BaseRouter):
    """The logic of `Router` and `Ladder`."""

    models: Sequence[str] = PAIR
    confidence: Mapping[str, str] | None = None
    tolerance: float = 0.0
    quality_range: tuple[float, float] = (0.0, 1.0)

    @property
    def rungs_(self) -> list[Rung]:
        """The cheap models that may answer. Those whose confidence is read come first, in order."""
        policy = self.policy_
        stages = {stage.model.name: stage for stage in policy.stages}
        rungs = []
        for name in policy.used_names[:-1]:
            stage, position = stages.get(name, policy.stages[0]), policy.names.index(name)
            confidence = policy.models[position].confidence if position in policy.asked else None
            rungs.append(Rung(name, stage.gate, stage.stop, confidence))
        return rungs

    def choose(self, X: Any) -> Array:
        """Return the name of the model that answers each row."""
        return self.policy_.decide(X).model.astype(str)

    def is_safe(self, X: Any, quality: Any) -> Bools:
        """Tell for each row whether the cheap model that would answer it is good enough."""
        policy, data = self.policy_, Data(self.policy_.complete(X), quality)
        sample = SampleReader.of(policy, "quality").read(policy.schema, data)
        return of_model(measure(policy, sample).safe, policy.score(sample.rows)[1])

    def spending(self, X: Any, cost: Any = None) -> Floats:
        """Return what each row costs, counting every model that has to run for it.

        `cost` is as for `fit`. None takes each model's mean cost in the log.
        """
        return self.policy_.spending(X, cost)

    def answer(self, row: str | Mapping[str, Any], ask: Callable[[str], Any]) -> tuple[str, Any]:
        """Answer one live request, calling only the models that it needs.

        `row` is the prompt, or a mapping of the features. `ask(model)` returns that model's answer
        and its confidence (None if it has none). The result is the model and its answer.
        """
        answers: dict[str, Any] = {}
        confidences: dict[str, Any] = {}
        while True:
            model, final = self.policy_.step(row, confidences)
            if model not in answers:
                answers[model], confidences[model] = ask(model)
            if final:
                return model, answers[model]

    def set_params(self, **params: Any) -> Self:
        """Other models or confidences undo the fit, since the certificate is about these."""
        before = list(self.models), self.confidence
        super().set_params(**params)
        if before != (list(self.models), self.confidence):
            self._policy = None
        return self

    def _fit_log(self, data: Data, held_out: Data, cost: Any, **extras: Any) -> Self:
        task = self._task()
        if is_opaque(data.X):
            if isinstance(self.gate, str):
                raise InputError("X is not a table, so the gate must be a function of your own.")
            data = data._replace(X=Opaque(data.X))
        table = frames.as_table(data.X)
        if self.confidence:
            frames.locate(table, list(self.confidence.values()))
        given = {
            name: check_numbers(name, values, len(table), table=name == "hints")
            for name, values in extras.items()
            if values is not None
        }
        if given and not isinstance(self.gate, str):
            raise InputError("saving and hints are for the built-in gates, not for your own.")
        if cost is not None:
            given["cost"] = check_costs(cost, len(table), list(self.models), self.models)
        elif len(self.models) > 2:
            raise InputError("To choose among more than two models, pass their `cost`.")
        return self._fit(data._replace(extras=given), held_out, task)

    def _task(self) -> Task:
        models = check_models(self.models)
        for model in self.confidence or ():
            check_choice("Each key of confidence", model, models[:-1])
        if len({*(self.confidence or {}).values()}) < len(self.confidence or ()):
            raise InputError(
                f"Each model's confidence needs its own column; got {self.confidence}."
            )
        reference = None if models == list(PAIR) else models[-1]
        bounds = check_quality_range(self.quality_range)
        return Task(
            "logged", check_tolerance(self.tolerance), reference=reference, quality_range=bounds
        )

    def _reader(self, task: Task) -> SampleReader:
        names = list(self.models)
        return SampleReader(task, names, names, self._y_name, None, self.repeats, self.text)

    def _train(self, training: Training) -> Trained:
        sample, n_calibration, task, rng, report = training
        assert sample.y is not None
        task = task_of_log(task, sample.y, sample.extras.get("labels"))
        if sample.y.ndim == 2 and np.ptp(sample.y) > 0:
            refuse_vacuous(task.tolerance, float(np.ptp(sample.y)))
        costs, confidence = sample.extras.get("cost"), self.confidence or {}
        prices = [None] * len(self.models) if costs is None else costs.mean(axis=0).tolist()
        models = tuple(
            Model(name, None, price, confidence.get(name))
            for name, price in zip(self.models, prices, strict=True)
        )
        trainer = LogTraining(models, task, self.gate, self.embedding, self._request(), rng, report)
        stages = trainer.run(sample, n_calibration)
        return Trained(models, stages, task)


@dataclass(eq=False, repr=False)
class Router(LogRouter):
    """Learns from past outcomes which inputs the cheap model may answer.

    With probability at least 1 − `delta` it keeps its promises, provided that new rows and
    calibration rows are independent draws from one distribution. Promises combine; with none it is
    `alpha=0.1`. One of them may be a list of levels, to `select` from after looking at `options_`.

    A step before it in a pipeline is fitted on the calibration rows too, so one that reads the
    labels, such as feature selection, voids that.

    Args:
        alpha: At most this share of the routed rows is unsafe.
        max_drop: Over all rows, accuracy or mean quality falls by at most this much.
        keep_recall: Of a class's rows that the reference gets right, at least this share stays
            right. A mapping from classes to shares, or one share for every class.
        max_error_growth: The mean error is at most this share above the reference's.
        delta: The allowed chance that calibration misleads. It covers one attempt.
        models: The names of the cheap model and of the reference.
        confidence: For a cascade, the cheap model's name and the column of X that holds its
            confidence. That model then runs, and is paid for, before its answer is kept or dropped.
        tolerance: By how much the cheap model's quality may fall short of the reference's.
        quality_range: The worst and the best quality. An error is the distance from the best.
        gate: "auto", "boosted", "linear", "platt", a classifier, or a function that scores rows.
        calibration_size: The share or number of rows to hold out. None is 30%, at most 20,000.
        certify_by: A column of X whose groups each get a certificate.
        recalibration: "platt", "temperature", "beta" or "isotonic", to make scores probabilities.
        repeats: Whether copies of a row count once ("distinct") or each time ("traffic"). "auto"
            counts them once if there are far more than chance would make, and always for text.
        text: The columns of X that hold running text. None finds them. X may be a list of texts.
        embedding: "Xenova/all-MiniLM-L6-v2" or a folder, to read text through embeddings rather
            than hashed words.
        random_state: The seed of the split. Trying several voids the guarantee.
        verbose: Whether to print each stage of `fit`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((4000, 3))
    >>> router = Router(alpha=0.1).fit(X, rng.random(4000) < X[:, 0] ** 0.25)
    >>> router.route([[0.9, 0.5, 0.5], [0.1, 0.5, 0.5]])
    array([ True, False])
    """

    alpha: Levels = None

    _kind, _y_name = "Router", "safe"

    def fit(
        self,
        X: Any,
        safe: Any = None,
        *,
        degradation: ArrayLike | None = None,
        cost: Any = None,
        saving: ArrayLike | None = None,
        hints: ArrayLike | None = None,
        **row_data: Any,
    ) -> Self:
        """Train the gate on some rows and certify it on the others, or on `X_cal`.

        Args:
            safe: True where the cheap model's answer was good enough; or a frame or mapping with
                each model's quality, where higher is better.
            degradation: Instead of `safe`, the reference's quality minus the cheap model's.
            cost: A frame or mapping with each model's cost: one number, or one a row. The gate then
                ranks rows by risk for the money saved, and the file remembers the mean costs.
            saving: Instead of `cost`, the money that routing each row would have saved.
            hints: Further outcomes (rows, k) that a built-in gate learns to read from text.
            **row_data: `groups`, `labels` and `sample_weight`, as for `calibrate`; and `X_cal`,
                with `safe_cal` or `degradation_cal`, and those three with the ending `_cal`.
        """
        if len(self.models) != 2:
            raise InputError(f"A Router has two models; got {self.models!r}. Use a Ladder.")
        safe_cal, degradation_cal = (
            row_data.pop(f"{n}_cal", None) for n in ("safe", "degradation")
        )
        y, y_cal = self._outcomes(safe, degradation), self._outcomes(safe_cal, degradation_cal)
        return self._fit_log(
            *_both_parts(X, y, y_cal, **row_data), cost, saving=saving, hints=hints
        )

    def calibrate(
        self,
        X: Any,
        safe: Any = None,
        *,
        degradation: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Certify the same gate again, on fresh rows.

        Args:
            groups: Marks related rows. They stay on one side of a split, and one calibrates.
            labels: Each row's true class, for `keep_recall` and to guard rare classes.
            sample_weight: Makes the certificate one about rows drawn in proportion to these.
        """
        y = self._outcomes(safe, degradation)
        return self._calibrate(Data(X, y, groups, labels=labels, sample_weight=sample_weight))

    def _outcomes(self, safe: Any, degradation: ArrayLike | None) -> Any:
        refuse_degradation_alone(self._levels(), degradation)
        return with_degradation(safe, degradation, self.models, self._task())


@dataclass(eq=False, repr=False)
class Ladder(LogRouter):
    """Learns from a log which of several models should answer each request, and certifies that.

    It forecasts each model's risk and cost, and picks the best. After a model with a confidence has
    answered, it picks again. That rule is fixed on training rows, and calibration chooses only
    between its pick and the reference, so that no row's outcome depends on the threshold.

    Args:
        models: The names of the models, the reference last.
        confidence: For each model whose confidence the gate may read, the column of X that holds
            it. Up to two such models run, and are paid for, before the last pick.
        gate: "auto" or "boosted" forecasts with trees too; "linear" or "platt" without them.

    The other arguments, and the guarantee, are those of `Router`.
    """

    models: Sequence[str] = field()

    _kind, _y_name, _roles = "Ladder", "quality", ()

    def fit(
        self, X: Any, quality: Any, cost: Any, *, quality_cal: Any = None, **row_data: Any
    ) -> Self:
        """Choose the ladder on some rows and certify it on the others, or on `X_cal`.

        `quality` (higher is better, such as correct or not) and `cost` are data frames or mappings
        with an entry for each model. A cost may be one number for all rows. `row_data` is as for
        `Router.fit`.
        """
        check_choice("gate", self.gate, gates.KINDS)
        return self._fit_log(*_both_parts(X, quality, quality_cal, **row_data), cost)

    def calibrate(self, X: Any, quality: Any, **row_data: Any) -> Self:
        """Certify the same ladder again, on fresh rows. `row_data` is as for `Router.calibrate`."""
        return self._calibrate(_both_parts(X, quality, None, **row_data)[0])


def _both_parts(
    X: Any,
    y: Any,
    y_cal: Any,
    *,
    groups: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    X_cal: Any = None,
    groups_cal: ArrayLike | None = None,
    labels_cal: ArrayLike | None = None,
    sample_weight_cal: ArrayLike | None = None,
) -> tuple[Data, Data]:
    """Return the rows to fit on, and those that the user holds out."""
    return (
        Data(X, y, groups, labels=labels, sample_weight=sample_weight),
        Data(
            X_cal,
            y_cal,
            groups_cal,
            suffix="_cal",
            labels=labels_cal,
            sample_weight=sample_weight_cal,
        ),
    )
