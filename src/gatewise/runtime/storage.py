"""A policy as a .gw file holds it, and the way back for models that a file cannot hold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import msgspec
import numpy as np

from gatewise.core.certificate import Certificate
from gatewise.core.checks import check_choice
from gatewise.core.errors import InputError
from gatewise.core.recalibration import Recalibrator
from gatewise.core.task import LOST, Task
from gatewise.runtime.choice import Choice
from gatewise.runtime.early_exit import EarlyExit
from gatewise.runtime.external import External, check_callable
from gatewise.runtime.features.embedding import Embedding
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.policy import Policy
from gatewise.runtime.predictors import (
    Compiled,
    Missing,
    Predictor,
    PredictorState,
    agree,
    restore,
)
from gatewise.runtime.provenance import Provenance
from gatewise.runtime.stages import Model, Stage
from gatewise.runtime.tempering import Tempering
from gatewise.stats.arrays import Floats, Label


class ModelState(msgspec.Struct, frozen=True, eq=False):
    name: str
    predictor: PredictorState | None
    price: float | None
    confidence: str | None


class StageState(msgspec.Struct, frozen=True, eq=False):
    model: str
    gate: PredictorState
    stop: float
    answer_range: Floats | None = None
    choice: Choice | None = None


class PolicyState(msgspec.Struct, frozen=True, eq=False):
    """The fields of `Policy`, with each stage's model given by its name."""

    schema: Schema
    models: tuple[ModelState, ...]
    stages: tuple[StageState, ...]
    task: Task
    certificate: Certificate
    provenance: Provenance
    recalibrator: Recalibrator | None
    tempering: Tempering | None = None
    proba_threshold: float = -math.inf

    @classmethod
    def of(cls, policy: Policy) -> "PolicyState":
        probes, task = Rows(policy.schema, policy.provenance.probes), policy.task
        return cls(
            policy.schema,
            tuple(
                ModelState(
                    m.name,
                    None if m.predictor is None else m.predictor.to_state(probes),
                    m.price,
                    m.confidence,
                )
                for m in policy.models
            ),
            tuple(
                StageState(s.model.name, s.gate.to_state(probes), s.stop, s.answer_range, s.choice)
                for s in policy.stages
            ),
            task if task.loss is None else msgspec.structs.replace(task, loss=LOST),
            policy.certificate,
            policy.provenance,
            policy.recalibrator,
            policy.tempering,
            policy.proba_threshold,
        )

    def to_policy(self) -> Policy:
        schema, models = self.schema, dict[str, Model]()
        reference = None
        for model in reversed(self.models):
            state = model.predictor
            predictor: Predictor | None = None
            if state is not None and state.exit is not None:
                predictor = EarlyExit.of(reference, state.exit, state.description)
            elif state is not None:
                predictor = restore(state, "surrogate" if models else "reference", schema)
            reference = reference if models else predictor
            models = {
                model.name: Model(model.name, predictor, model.price, model.confidence)
            } | models
        stages = (
            Stage(
                models[s.model], restore(s.gate, "gate", schema), s.stop, s.answer_range, s.choice
            )
            for s in self.stages
        )
        certificate = Certificate.from_state(self.certificate)
        named = {certificate.by, *(model.confidence for model in self.models)} - {None}
        if self.provenance.probes.shape[1:] != (len(schema.columns),) or named - {*schema.names}:
            raise ValueError("The policy does not fit its schema.")
        if bool(schema.columns) == schema.is_opaque or not 0 < len(models) == len(self.models):
            raise ValueError("The policy lacks its columns or its models.")
        for stage in self.stages:
            if stage.choice is not None:
                stage.choice.check(len(models), len(schema.columns), stage.gate.n_targets)
        rest = self.task, certificate, self.provenance, self.recalibrator, self.tempering
        return Policy(schema, tuple(models.values()), tuple(stages), *rest, self.proba_threshold)


def hand_back(policy: Policy, embedding: str | PathLike[str] | None = None, **given: Any) -> Policy:
    """Return the policy with a `reference`, `surrogate` or `gate` that its file could not hold, or
    with its `embedding` model in another folder. Each must be the one that was certified."""
    if embedding is not None:
        policy = _relocate_embedding(policy, embedding)
    probes = Rows(policy.schema, policy.provenance.probes)
    given = {role: model for role, model in given.items() if model is not None}
    for role in given:
        check_choice("The model to hand back", role, {p.role: p for p in policy.predictors()})
    made = policy.provenance
    for role in {p.role for p in policy.predictors() if not p.is_at_hand} & given.keys():
        columns = msgspec.structs.replace(made.columns, answers=None)
        made = msgspec.structs.replace(
            made,
            params={name: value for name, value in made.params.items() if name != role},
            columns=columns if role == "reference" else made.columns,
        )
    return replace(policy, provenance=made).with_predictors(
        lambda p: _take_back(p, given[p.role], probes) if p.role in given else p,
    )


def _take_back(stored: Predictor, given: Any, probes: Rows) -> Predictor:
    estimator = given.estimator if isinstance(given, External) else given
    check_callable(stored.role, estimator)
    as_matrix = stored.takes_matrix and not isinstance(estimator, Predictor)
    model = External(**stored.common(estimator=estimator, takes_matrix=as_matrix))
    if model.can_be_probed and not _answers_alike(model, stored, probes):
        raise InputError(
            f"This {stored.role} answers differently from the one that was certified "
            f"({stored.description}). Hand back that very model, or fit anew."
        )
    return stored if isinstance(stored, Compiled) else model


def _answers_alike(model: External, stored: Predictor, probes: Rows) -> bool:
    if not isinstance(stored, Missing):
        same_answers = (
            stored.classes_ is None or (model.answers(probes) == stored.answers(probes)).all()
        )
        return bool(same_answers) and agree(
            model.probabilities(probes), stored.probabilities(probes)
        )
    if stored.probed is None:
        return True
    outputs, classes = model.probe(probes)
    same_answers = stored.probed_classes is None or bool(np.all(classes == stored.probed_classes))
    return same_answers and agree(outputs, stored.probed)


def _relocate_embedding(policy: Policy, source: str | PathLike[str]) -> Policy:
    moved = []

    def relocate(predictor: Predictor) -> Predictor:
        if not isinstance(predictor, Compiled) or predictor.text is None:
            return predictor
        if not isinstance(predictor.text.encoder, Embedding):
            return predictor
        moved.append(found := predictor.text.encoder.moved_to(source))
        return replace(predictor, text=msgspec.structs.replace(predictor.text, encoder=found))

    policy = policy.with_predictors(relocate)
    if not moved:
        raise InputError("This model uses no embedding.")
    return policy


def plain(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of an estimator's arguments that JSON can hold: no model and no function."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, dict):
            return is_plain([*value, *value.values()])
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return isinstance(value, Label | np.number | None)

    def restated(value: Any) -> Any:
        """JSON's keys are texts, which the one rule for labels matches to classes again."""
        if isinstance(value, dict):
            return {str(key): each for key, each in value.items()}
        return value

    given = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in params.items()}
    return {name: restated(value) for name, value in given.items() if is_plain(value)}
