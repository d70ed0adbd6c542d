"""The fitted rule that says which model answers a row."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gatewise.core.certificate import Certificate
from gatewise.core.costs import Bill, check_costs, spending
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.labels import LabelIndex, class_array
from gatewise.core.recalibration import Recalibrator
from gatewise.core.task import Task
from gatewise.runtime.choice import Choice
from gatewise.runtime.early_exit import EarlyExit
from gatewise.runtime.features import frames, records
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.predictors import Compiled, Predictor
from gatewise.runtime.provenance import Provenance
from gatewise.runtime.stages import Model, Stage, filled, spread, without_columns
from gatewise.runtime.tempering import Tempering
from gatewise.stats.arrays import Array, Bools, Floats, Ints


class _Triple(NamedTuple):
    prediction: Any
    routed: Bools
    score: Floats


class Decisions(_Triple):
    """For each row: the answer, whether a cheap model gives it, and the gate's score.

    It unpacks into those three. `model` names the model that answers, and `candidate` is the
    position among the policy's models of the cheap one that answers, or would have. `n_asked` is
    how many of the models that run before the decision have run.
    """

    candidate: Ints
    model: Array
    n_asked: Ints

    def with_prediction(self, prediction: Array) -> "Decisions":
        changed = Decisions(prediction, self.routed, self.score)
        vars(changed).update(vars(self))
        return changed


class Picks(NamedTuple):
    """The raw scores, the candidates, `Decisions.n_asked`, and any answers that came with them."""

    scores: Floats
    candidate: Ints | int
    n_asked: Ints | int
    answers: Array | None = None


class Step(NamedTuple):
    """If `final`, this model's answer stands. Otherwise ask it, and report its confidence."""

    model: str
    final: bool


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Sends each row to a cheap model where the certificate allows that, or else to the reference.

    A row goes through the `stages` until one keeps it. That stage's model, or the one that it
    chooses, is the row's candidate, and answers if the gate's score reaches the certified
    threshold. With no stage, the reference answers everything.
    `models` are all that were considered, with the reference last. `tempering` adjusts the
    cheap model's probabilities, and under `proba_threshold` the reference's take their place.

    X is a table with the columns of `schema`, or a list of texts.
    """

    schema: Schema
    models: tuple[Model, ...]
    stages: tuple[Stage, ...]
    task: Task
    certificate: Certificate
    provenance: Provenance
    recalibrator: Recalibrator | None = None
    tempering: Tempering | None = None
    proba_threshold: float = -math.inf

    def decide(self, X: Any, *, escalate: bool = True, answer: bool = True) -> Decisions:
        """Route the rows of X, and answer them with the models that the policy holds.

        The reference's rows are masked if it is not at hand, or with `escalate=False`. `prediction`
        is None if the user runs the models, or with `answer=False`.
        """
        answer = answer and self.task.predicts
        escalate = answer and escalate and self.reference.is_at_hand
        parts = [self._decide(rows, answer, escalate) for rows in self.chunks(X)]
        prediction, routed, score, candidate, n_asked = (
            parts[0] if len(parts) == 1 else _joined(parts)
        )
        if answer:
            prediction = self.task.as_given(prediction)
        if answer and not escalate:
            prediction = masked(prediction, ~routed)
        decisions = Decisions(prediction, routed, score)
        zeros = np.zeros(len(routed), np.int64)
        decisions.candidate, decisions.n_asked = candidate + zeros, n_asked + zeros
        decisions.model = self.name_array[np.where(routed, candidate, -1)]
        return decisions

    def route(self, X: Any) -> Bools:
        """Return True for each row that a cheap model may answer."""
        return self._in_chunks(X, self._route)

    def predict(self, X: Any) -> Array:
        """Return each row's answer, from whichever model gives it."""
        if not self.certificate.certified:
            return self.task.as_given(self._in_chunks(X, self.reference.answers))
        answers = self._in_chunks(X, lambda rows: self._decide(rows, True, True)[0])
        return self.task.as_given(answers)

    def predict_proba(self, X: Any) -> Any:
        """Return (rows, classes) from whichever model answers each row, or one for each target."""
        if not self.task.classifies:
            raise InputError("Only a routed classifier has probabilities.")
        proba = self._in_chunks(X, self._probabilities)
        if self.task.n_targets == 1:
            return proba
        targets = self.task.as_given(class_array(self.task.classes)).T
        return [proba @ (labels[:, None] == np.unique(labels)) for labels in targets]

    def select(self, level: float) -> "Policy":
        """Return the policy at another of the levels that were certified together."""
        certificate, made = self.certificate.select(level), self.provenance
        if made.baseline is not None and certificate.level != self.certificate.level:
            baseline = msgspec.structs.replace(made.baseline, disagreement=None)
            made = msgspec.structs.replace(made, baseline=baseline)
        return replace(self, certificate=certificate, provenance=made)

    def step(self, row: records.Record, confidences: Mapping[str, Any] = {}) -> Step:
        """Say what to do next for one live request, so that only the models it needs are called.

        `row` is the prompt, or the features by name. `confidences` has an entry for each model that
        has answered so far, under its name.
        """
        rows = self.schema.read(records.as_array(self.schema, [self.row_with(row, confidences)]))
        if not self.certificate.certified:
            return Step(self.names[-1], final=True)
        picks = self.score(rows)
        candidate, n_asked = (np.asarray(each).item() for each in (picks.candidate, picks.n_asked))
        for position in self.asked[:n_asked]:
            model = self.models[position]
            if model.confidence is not None and model.name not in confidences:
                return Step(model.name, final=False)
        routed = self._apply_certificate(picks.scores, rows)[1][0]
        return Step(self.names[candidate if routed else -1], final=True)

    def row_with(self, row: records.Record, confidences: Mapping[str, Any]) -> list[Any]:
        """Return a request's values in column order, with None for confidences not yet known."""
        cells = records.in_order(self.schema, row, self.confidence_columns)
        for model in self.models:
            if model.confidence is not None:
                cells[self.schema.names.index(model.confidence)] = confidences.get(model.name)
        return cells

    def spending(self, X: Any, cost: Any = None, *, cascade: bool = False) -> Floats:
        """Return what each row costs, counting every model that has to run for it.

        `cost` has one number, or one a row, for each model by name. None takes the stored prices.
        `cascade` says that the cheap models run first, where the policy was not told so.
        """
        made = self.decide(X, answer=False)
        return self._spending(made, made.routed, cost, cascade)

    def bill(self, X: Any, cost: Any = None, *, cascade: bool = False) -> Bill:
        """Return the mean `spending`, and what the reference alone would cost."""
        made = self.decide(X, answer=False)
        return self.bill_for(made, made.routed, cost, cascade)

    def bill_for(
        self, made: Decisions, routed: Bools, cost: Any = None, cascade: bool = False
    ) -> Bill:
        """Return the bill for rows that are decided already, if these of them were routed."""
        reference = self.names[-1:]
        alone = check_costs(
            self.prices if cost is None else cost, len(routed), reference, reference
        )
        return Bill(float(self._spending(made, routed, cost, cascade).mean()), float(alone.mean()))

    def describe(self) -> str:
        """Return the models, the features and the certificate in a few lines."""
        lines = [f"{name}: {text}" for name, text in self.facts().items()]
        return "\n".join([*lines, self.certificate.describe()] if self.routes else lines)

    def facts(self) -> dict[str, str]:
        """Say what the policy is made of."""
        facts = {}
        if self.task.reference is not None:
            kind = "Cascade" if self.confidence_columns else "Models"
            facts["Ladder" if len(self.models) > 2 else kind] = " → ".join(self.used_names)
        if self._choice is not None:
            facts["Ladder"] = f"{' or '.join(self.used_names[:-1])} → {self.names[-1]}"
            if self.asked:
                facts["Confidence read from"] = ", then ".join(self.names[j] for j in self.asked)
        if prices := [f"{n} {self.prices[n]:.4g}" for n in self.used_names if n in self.prices]:
            facts["Mean cost of a call"] = ", ".join(prices)
        facts["Features"] = ", ".join(self.feature_names) or "none; the rows are opaque"
        for predictor in self.predictors():
            role = predictor.role.capitalize()
            facts[role] = "; ".join(filter(None, [facts.get(role), predictor.description]))
        return facts

    def predictors(self) -> list[Predictor]:
        """Return all that runs in this process: the reference, the cheap models and the gates."""
        held = [model.predictor for model in reversed(self.models) if model.predictor is not None]
        return [*held, *(stage.gate for stage in self.stages)]

    def with_predictors(self, change: Callable[[Predictor], Predictor]) -> "Policy":
        """Return the policy with `change` applied to each of its `predictors`."""
        models = {
            m.name: replace(m, predictor=m.predictor and change(m.predictor)) for m in self.models
        }
        stages = tuple(
            replace(s, model=models[s.model.name], gate=change(s.gate)) for s in self.stages
        )
        return replace(self, models=tuple(models.values()), stages=stages)

    @property
    def routes(self) -> bool:
        """False for a compiled model alone, which has no cheap model and promises nothing."""
        return len(self.models) > 1

    @property
    def break_even(self) -> float | None:
        """The routed share above which routing is faster, if all models are compiled."""
        reference, cost = self.models[-1].predictor, self.stages[0].cost if self.stages else None
        if cost is None or not isinstance(reference, Compiled):
            return None
        return cost / reference.cost

    @cached_property
    def reference(self) -> Predictor:
        """The expensive model of a policy that makes predictions."""
        return self.predictor(-1)

    def predictor(self, position: int) -> Predictor:
        """Return what runs the model at this position."""
        if (found := self.models[position].predictor) is None:
            raise InputError("This router holds no models. It only says which one is to answer.")
        return found

    @cached_property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @cached_property
    def used_names(self) -> list[str]:
        """The names of the models that may answer: those that may be asked first, in order, then
        the others from the cheapest, and the reference."""
        if self._choice is None:
            return [*(stage.model.name for stage in self.stages), self.names[-1]]
        others = sorted(
            {*self._choice.candidates.tolist()} - {*self.asked}, key=self._price_and_name
        )
        return [self.names[position] for position in (*self.asked, *others, -1)]

    @cached_property
    def asked(self) -> list[int]:
        """The positions of the models that may run before the decision, in order."""
        if self._choice is not None:
            return list(self._choice.asked.tolist())
        return [
            j for j, stage in zip(self._positions, self.stages, strict=True) if stage.runs_first
        ]

    @cached_property
    def prices(self) -> dict[str, float]:
        return {model.name: model.price for model in self.models if model.price is not None}

    @cached_property
    def confidence_columns(self) -> set[str]:
        return {model.confidence for model in self.models if model.confidence is not None}

    @cached_property
    def unused_columns(self) -> set[str]:
        """The confidence columns that are never read. New rows may lack them."""
        return self.confidence_columns - {self.models[j].confidence for j in self.asked}

    @property
    def feature_names(self) -> list[str]:
        return [name for name in self.schema.names if name not in self.unused_columns]

    def complete(self, X: Any) -> Any:
        """Add the columns that the schema has and new rows may lack."""
        if not self.unused_columns:
            return X
        return frames.with_zeros(X, self.unused_columns, self.schema.names)

    def chunks(self, X: Any) -> Iterable[Rows]:
        """Check X, and encode it a few megabytes at a time."""
        return self.schema.chunks(self.complete(X))

    def score(self, rows: Rows) -> Picks:
        """Take the rows through the stages."""
        if not self.stages:
            return Picks(np.full(len(rows), np.nan), 0, 0)
        first = self.stages[0]
        if first.choice is not None:
            return Picks(*first.choose(without_columns(rows, self.unused_columns)))
        scores, answers = first.run(without_columns(rows, self._hidden[0]))
        if len(self.stages) == 1:
            return Picks(scores, self._positions[0], int(first.runs_first), answers)
        candidate, waiting = np.full(len(rows), self._positions[0]), np.arange(len(rows))
        n_asked = np.full(len(rows), int(first.runs_first))
        for index in range(1, len(self.stages)):
            waiting = waiting[~(scores[waiting] >= self.stages[index - 1].stop)]
            seen = without_columns(rows[waiting], self._hidden[index])
            scores[waiting] = self.stages[index].run(seen)[0]
            candidate[waiting] = self._positions[index]
            n_asked[waiting] += self.stages[index].runs_first
        return Picks(scores, candidate, n_asked)

    def recalibrated(self, raw_scores: Floats) -> Floats:
        """Return the scores as users and the certificate see them."""
        return raw_scores if self.recalibrator is None else self.recalibrator(raw_scores)

    def _route(self, rows: Rows) -> Bools:
        if not self.certificate.certified:
            return np.zeros(len(rows), bool)
        return self._decide(rows, False, False)[1]

    def _decide(
        self, rows: Rows, answer: bool, escalate: bool
    ) -> tuple[Any, Bools, Floats, Ints | int, Ints | int]:
        raw, candidate, n_asked, answers = self.score(rows)
        scores, routed = self._apply_certificate(raw, rows)
        if not answer:
            return None, routed, scores, candidate, n_asked
        if answers is None:
            taken = np.flatnonzero(routed)
            answers = spread(self.predictor(0).answers(rows[taken]), taken, len(rows))
        if escalate and np.count_nonzero(routed) < len(routed):
            rest = np.flatnonzero(~routed)
            answers = filled(answers, rest, self.reference.answers(rows[rest]))
        return answers, routed, scores, candidate, n_asked

    def _spending(self, made: Decisions, routed: Bools, cost: Any, cascade: bool) -> Floats:
        given = self.prices if cost is None else cost
        costs = check_costs(given, len(routed), self.names, self.used_names)
        asked, n_asked = self.asked, made.n_asked
        if cascade and self._choice is None:
            asked = self._positions
            n_asked = 1 + np.argmax(made.candidate[:, None] == asked, axis=1)
        answering = np.where(routed, made.candidate, -1)
        return spending(answering, asked, n_asked * self.certificate.certified, costs)

    def _price_and_name(self, position: int) -> tuple[float, str]:
        return self.models[position].price or 0.0, self.names[position]

    def _apply_certificate(self, raw_scores: Floats, rows: Rows) -> tuple[Floats, Bools]:
        """Return the scores as users see them, and which rows are routed."""
        scores = self.recalibrated(raw_scores)
        if self.certificate.by is None:
            return scores, scores >= self.certificate.cutoff
        position = self.schema.names.index(self.certificate.by)
        codes, group = np.unique(rows.matrix[:, position], return_inverse=True)
        cutoffs = self.certificate.cutoffs(self.schema.columns[position].decode(codes))
        return scores, scores >= cutoffs[group]

    def _probabilities(self, rows: Rows) -> Floats:
        cheap, classes = self.predictor(0), LabelIndex(self.task.classes)
        result = np.zeros((len(rows), len(classes)))
        if isinstance(cheap, EarlyExit) and self.certificate.certified:
            proba = cheap.probabilities_for(rows, self._decide(rows, True, True)[0])
            result[:, classes.positions(np.asarray(cheap.classes_))] = proba
            return result
        routed, scores = np.zeros(len(rows), bool), np.empty(0)
        if self.certificate.certified:
            _, routed, scores, *_ = self._decide(rows, False, False)
            routed &= scores >= self.proba_threshold
        for predictor, taken in ((cheap, routed), (self.reference, ~routed)):
            if taken.any() and predictor.classes_ is not None:
                proba = predictor.probabilities(
                    rows if taken.all() else rows[np.flatnonzero(taken)]
                )
                if predictor is cheap and self.tempering is not None:
                    proba = self.tempering(proba, scores[taken])
                result[np.ix_(taken, classes.positions(predictor.classes_))] = proba
        result[~result.any(axis=1)] = np.nan  # a callable gave a label that training never showed
        return result

    def _in_chunks(self, X: Any, work: Callable[[Rows], Array]) -> Array:
        return self.schema.map(self.complete(X), work)

    @cached_property
    def name_array(self) -> Array:
        return np.array(self.names, dtype=object)

    @property
    def _choice(self) -> Choice | None:
        return self.stages[0].choice if self.stages else None

    @cached_property
    def _positions(self) -> list[int]:
        """The position of each stage's model among the models."""
        return [self.names.index(stage.model.name) for stage in self.stages]

    @cached_property
    def _hidden(self) -> list[set[str]]:
        """For each stage, the confidences of the models that have not run by then."""
        known = [stage.model.confidence for stage in self.stages]
        return [self.confidence_columns - {*known[: index + 1]} for index in range(len(known))]


def as_policy(model: object) -> Policy:
    """Return the policy of a fitted router, or a policy as it is."""
    if isinstance(model, Policy):
        if not model.routes:
            raise InputError("This compiled model routes nothing, and so has no certificate.")
        return model
    if not hasattr(type(model), "policy_"):
        raise InputTypeError(
            "model must be a Router, RoutedRegressor, RoutedClassifier, Ladder or Policy; got a "
            f"{type(model).__name__}."
        )
    policy: Policy = model.policy_  # type: ignore[attr-defined]
    return policy


def masked(answers: Array, unanswered: Bools) -> Array:
    """Hide the rows that no model at hand has answered."""
    mask = unanswered if answers.ndim == 1 else np.repeat(unanswered[:, None], answers.shape[1], 1)
    return np.ma.masked_array(answers, mask)


def _joined(parts: list[tuple[Any, ...]]) -> list[Any]:
    """Join the chunks' arrays. What is no array is the same for all of them."""
    columns = zip(*parts, strict=True)
    return [np.concatenate(each) if np.ndim(each[0]) else each[0] for each in columns]
