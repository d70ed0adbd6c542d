"""What all routers share: holding rows out, calibrating on them, and routing by the result."""

import sys
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from gatewise.core import guards
from gatewise.core.certificate import Certificate, Options
from gatewise.core.checks import check_choice, check_rate, check_scores
from gatewise.core.errors import InputError, LeakageError
from gatewise.core.labels import as_labels, respell
from gatewise.core.logged import (
    PAIR,
    logged_outcomes,
    read_log,
    with_degradation,
)
from gatewise.core.paths import ScoredRows
from gatewise.core.promises import (
    AnyPromise,
    Levels,
    RecallLevels,
    asked_levels,
    make_options,
)
from gatewise.core.recalibration import Method
from gatewise.core.seeds import RandomState, as_seed
from gatewise.core.task import Task
from gatewise.evaluate.timing import why_routing_does_not_pay
from gatewise.runtime import storage
from gatewise.runtime.policy import Policy
from gatewise.runtime.predictors import Predictor, Role
from gatewise.runtime.provenance import REPEATS, Estimator, OutcomeColumns, Provenance
from gatewise.runtime.stages import Model, Stage
from gatewise.stats.arrays import Array, Bools, Floats
from gatewise.training import calibration, gates, leakage, synthetic
from gatewise.training.fitting.text import EmbeddingSource, most_rows
from gatewise.training.importing.inspection import holds_trained, is_trained
from gatewise.training.reference import needs_training
from gatewise.training.samples import Sample
from gatewise.training.splitting import Data, SampleReader, latest_rows

Report = Callable[[str], None]


class Trained(NamedTuple):
    """What training makes. `task` has what it found out, and `direct` is to compare with."""

    models: tuple[Model, ...]
    stages: tuple[Stage, ...]
    task: Task
    direct: Predictor | None = None


class Training(NamedTuple):
    """What training gets: never the calibration rows, only their number."""

    sample: Sample
    n_calibration: int
    task: Task
    rng: np.random.Generator
    report: Report


@dataclass(eq=False, repr=False, kw_only=True)
class BaseRouter(BaseEstimator, ABC):  # type: ignore[misc]
    """Its fields are the arguments that every router takes; `Router` explains them.

    A subclass says what its task is, and how its models and gates are trained.
    """

    alpha: Levels = None
    max_drop: Levels = None
    keep_recall: RecallLevels = None
    max_error_growth: Levels = None
    delta: float = 0.1
    gate: Any = "auto"
    calibration_size: float | int | None = None
    certify_by: str | int | None = None
    recalibration: Method | None = None
    repeats: str = "auto"
    text: str | Sequence[str] | None = None
    embedding: EmbeddingSource = None
    random_state: RandomState = 0
    verbose: bool = False

    _policy: Policy | None = field(default=None, init=False)
    _kind: ClassVar[Estimator]
    _y_name: ClassVar[str]
    _roles: ClassVar[tuple[Role, ...]] = ("gate",)

    @abstractmethod
    def _task(self) -> Task:
        """Check the subclass's own arguments, and return the task that they describe."""

    @abstractmethod
    def _reader(self, task: Task) -> SampleReader: ...

    @abstractmethod
    def _train(self, training: Training) -> Trained: ...

    def _default_levels(self) -> dict[str, Any]:
        """Return the promise that stands where the user gives none."""
        return {"alpha": 0.1}

    @property
    def policy_(self) -> Policy:
        """The fitted rule, which needs no scikit-learn."""
        if self._policy is not None:
            return self._policy
        raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @property
    def certificate_(self) -> Certificate:
        """The `Certificate`, or with `certify_by` the `GroupCertificates`."""
        return self.policy_.certificate

    @property
    def options_(self) -> Options:
        """Maps each level of a list to its certificate. Print it for a table of their savings."""
        return self.certificate_.options

    def select(self, level: float) -> Self:
        """Use another of the levels that were certified together. At first it is the strictest."""
        self._policy = self.policy_.select(level)
        return self

    @property
    def gate_(self) -> Predictor:
        return self.policy_.stages[0].gate

    @property
    def n_features_in_(self) -> int:
        return len(self.policy_.schema.columns)

    @property
    def feature_names_in_(self) -> Array:
        if self.policy_.schema.container == "numpy":
            raise AttributeError("feature_names_in_ is known only after fitting on a data frame.")
        return np.array(self.policy_.schema.names, dtype=object)

    def route(self, X: Any) -> Bools:
        """Return True for each row that a cheap model may answer."""
        return self.policy_.route(X)

    def score_samples(self, X: Any) -> Floats:
        """Return the gate's score for each row: higher is safer, and NaN always escalates."""
        return self.assess(X)[0]

    def assess(self, X: Any) -> tuple[Floats, Bools]:
        """Return `score_samples` and `route` from one pass."""
        decisions = self.policy_.decide(X, answer=False)
        return decisions.score, decisions.routed

    def recertify(
        self,
        scores: ArrayLike,
        safe: Any = None,
        groups: ArrayLike | None = None,
        *,
        degradation: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        delta: float | None = None,
    ) -> Self:
        """Certify again from the `score_samples` and outcomes of fresh, randomly drawn rows.

        It keeps the certificate's promises. The outcomes are those of each row's candidate, as for
        `certify`, and `groups` is the `certify_by` column.
        """
        policy, task = self.policy_, self.policy_.task
        if (groups is None) != (policy.certificate.by is None):
            raise InputError("Pass groups if, and only if, the router was fitted with certify_by.")
        y = read_log("safe", with_degradation(safe, degradation, PAIR, task), None, PAIR, PAIR)
        for promise in policy.certificate.promises:
            if promise.needs_each_quality and (y.ndim == 1 or degradation is not None):
                raise InputError(
                    f"`{promise.name}` needs each model's quality, not verdicts or differences."
                )
            if promise.evidence == "degradation" and y.ndim == 1 and task.tolerance > 0:
                raise InputError(
                    f"`{promise.name}` needs `degradation`: verdicts hide drops within a tolerance."
                )
        if task.classifies and task.loss is None and y.ndim == 2 and degradation is None:
            y = y - 1  # from whether each answer was right, to minus its loss
        if not len(y):
            raise InputError("There are no rows to certify on.")
        if labels is not None:
            labels = respell(as_labels("labels", labels, len(y)), task.classes)
        outcomes = logged_outcomes(task, y, labels)
        if groups is not None:
            outcomes = replace(outcomes, groups=as_labels("groups", groups, len(y)))
        rows = ScoredRows(check_scores(scores, len(y)), outcomes)
        delta = check_rate("delta", self.delta if delta is None else delta)
        self._policy = calibration.recertify(policy, rows, delta)
        return self

    def check_unseen(self, X: Any) -> None:
        """Raise if X holds more of the training or calibration rows than fresh rows would."""
        leakage.check_unseen(self.policy_, X)

    def describe(self) -> str:
        """Return the models, the features and the certificate in a few lines."""
        return self.policy_.describe()

    def remember_columns(self, **columns: Any) -> None:
        """Note which columns held the outcomes, as `OutcomeColumns` names them, for the report."""
        known = msgspec.structs.replace(self.policy_.provenance.columns, **columns)
        self._policy = _with_provenance(self.policy_, columns=known)

    @classmethod
    def from_policy(cls, policy: Policy) -> Self:
        """Return a fitted estimator around a loaded policy. Its models count as trained."""
        held = {p.role: p for p in policy.predictors() if len(policy.models) == 2}
        params: dict[str, Any] = {role: held.get(role) for role in cls._roles}
        params |= policy.provenance.params
        self = cls(**params)
        self._policy = policy
        return self

    def to_policy(self) -> Policy:
        """Return the policy with the arguments as they are now, which is what a file holds."""
        return _with_provenance(self.policy_, params=storage.plain(self.get_params(deep=False)))

    def __sklearn_is_fitted__(self) -> bool:
        return self._policy is not None

    def __sklearn_clone__(self) -> Self:
        """Keep models that came trained, which a plain clone would reset for `fit` to retrain."""
        params = self.get_params(deep=False)
        trained = {role: params.pop(role) for role in self._roles if is_trained(params[role])}
        return type(self)(**clone(params, safe=False), **trained)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, data: Data, held_out: Data, task: Task) -> Self:
        self._check_params()
        seed, report = as_seed(self.random_state), _reporter(self.verbose)
        rng, reader = np.random.default_rng(seed), self._reader(task)
        trained = [r for r in self._roles if r != "reference" and holds_trained(getattr(self, r))]
        if trained and held_out.X is None:
            raise LeakageError(
                f"The {trained[0]} is already trained and may have seen rows of X, which would "
                f"void the certificate. Pass rows it never saw as X_cal and {self._y_name}_cal."
            )
        split = reader.split(data, held_out, self.calibration_size, bool(self.recalibration), rng)
        rows, weights = split.training.rows, split.training.extras.get("weight")
        if self.certify_by is not None:
            rows.schema.group_column(self.certify_by)
        if self.embedding is not None and not rows.schema.text_positions:
            raise InputError("`embedding` is set, but X has no column of text. Name it with text=.")
        sample = split.training.at_most(most_rows(rows), rng)
        models, stages, task, direct = self._train(
            Training(sample, len(split.calibration), task, rng, report)
        )

        name, held = getattr(data.y, "name", None), [m.predictor for m in models if m.predictor]
        provenance = Provenance(
            estimator=self._kind,
            params=storage.plain(self.get_params(deep=False)),
            probes=synthetic.probes(split.training, held, rng),
            trained=split.seen,
            columns=OutcomeColumns(
                name or None if isinstance(name, str) else None, reader.answers_column
            ),
            trained_reference=needs_training(getattr(self, "reference", None), sample),
            max_weight=None if weights is None else float(weights.max()),
            direct=None if direct is None else direct.to_state(rows),
        )
        policy = Policy(
            rows.schema, models, stages, task, Certificate((), self.delta, 0), provenance
        )
        if split.validation is not None and self.recalibration is not None:
            policy = calibration.with_recalibration(policy, split.validation, self.recalibration)
        report(f"Calibrating on {len(split.calibration):,} held-out rows")
        return self._certify(policy, split.calibration, seed, split.latest)

    def _calibrate(self, data: Data) -> Self:
        self._check_params()
        policy, asked = self.to_policy(), self._task()
        changes = {"tolerance": asked.tolerance, "loss": asked.loss}
        if not asked.predicts:
            changes["quality_range"] = asked.quality_range
        policy = replace(policy, task=msgspec.structs.replace(policy.task, **changes))
        seen = policy.provenance.trained
        if seen.groups is not None and data.groups is None:
            raise InputError("This router was fitted with groups, so calibrate needs groups too.")
        data = data._replace(X=policy.complete(data.X))
        sample = SampleReader.of(policy, self._y_name).read_fresh(policy.schema, data, seen)
        return self._certify(policy, sample, as_seed(self.random_state))

    def _certify(
        self, policy: Policy, held_out: Sample, seed: int | None, latest: Sample | None = None
    ) -> Self:
        request, rng = self._request(), np.random.default_rng(seed)
        if latest is None and (is_latest := latest_rows(held_out.rows)) is not None:
            latest = held_out[np.flatnonzero(is_latest)]
        self._policy, used = calibration.calibrate(policy, request, held_out, rng, latest)
        self.calibration_rows_ = used.positions
        certificate = self._policy.certificate
        by_default = not asked_levels(vars(self)) and certificate.alpha is None
        is_slower = any(part.refused_by == guards.SPEED for part in certificate.by_group.values())
        if by_default and not certificate.certified and not is_slower:
            ((name, level),) = certificate.levels.items()
            warnings.warn(
                f"The default promise, {name}={level:g}, cannot be certified, so every row goes to "
                f"the reference. {certificate.detail}",
                stacklevel=4,
            )
        if problem := why_routing_does_not_pay(self._policy, used.rows):
            warnings.warn(problem, stacklevel=4)
        return self

    def _request(self) -> calibration.Request:
        return calibration.Request(self._levels(), self.delta, self.certify_by)

    def _levels(self) -> dict[str, Any]:
        return asked_levels(vars(self)) or self._default_levels()

    def _strictest_promises(self, task: Task) -> tuple[AnyPromise, ...]:
        return next(iter(make_options(self._levels(), task).values()))

    def _check_params(self) -> None:
        check_rate("delta", self.delta)
        check_choice("repeats", self.repeats, REPEATS)
        if self.gate is None or isinstance(self.gate, str):
            check_choice("gate", self.gate, gates.KINDS)
        if self.recalibration is not None:
            check_choice("recalibration", self.recalibration, get_args(Method))


def _with_provenance(policy: Policy, **changes: Any) -> Policy:
    return replace(policy, provenance=msgspec.structs.replace(policy.provenance, **changes))


def _reporter(verbose: bool) -> Report:
    start = time.perf_counter()

    def report(stage: str) -> None:
        if verbose:
            print(f"[{time.perf_counter() - start:5.1f} s] {stage}", file=sys.stderr)

    return report
