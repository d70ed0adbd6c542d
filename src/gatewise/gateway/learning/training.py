"""One attempt: training a policy on earlier comparisons, and certifying it on a fresh block.

The gateway runs this module as a process of its own, with a `Job` on its standard input.
"""

import os
import pickle
import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gatewise.core.certificate import Certificate
from gatewise.core.certification import issue
from gatewise.core.logged import logged_outcomes
from gatewise.core.outcomes import of_model
from gatewise.core.paths import ScoredRows
from gatewise.core.promises import make_options
from gatewise.core.promises.base import FRESH_ROWS
from gatewise.core.task import Task
from gatewise.gateway.chat_policy import ChatPolicy
from gatewise.gateway.config import EXACT, RouteConfig
from gatewise.gateway.learning.judges import describe_judge
from gatewise.gateway.learning.schedule import Schedule
from gatewise.gateway.learning.trainer import Job, Result
from gatewise.gateway.ledger import Comparison, GatewayLedger
from gatewise.gateway.protocols.base import encode
from gatewise.io import gwfile
from gatewise.runtime.features.records import as_array
from gatewise.runtime.features.schema import Schema
from gatewise.runtime.policy import Policy
from gatewise.runtime.provenance import Provenance, RowHashes
from gatewise.runtime.stages import Model
from gatewise.stats.arrays import Floats
from gatewise.training import leakage
from gatewise.training.calibration import Request
from gatewise.training.fitting.text import MOST_CHARACTERS
from gatewise.training.logged import LogTraining
from gatewise.training.samples import Sample

MOST_TRAINING = 20_000
LEAST_SAVING = 0.05  # a first certificate that saves less is not worth the slower learning
# A cheap model that costs more than this share of the reference may not be worth asking first.
CHEAP_ENOUGH = 0.2


def run(job: Job, ledger: GatewayLedger) -> Result:
    """Return the policy that this attempt certifies, if it saves more than the one in force."""
    route, attempt = job.config.routes[job.route], job.attempt
    training, block = _read(job, ledger)
    if not training or len(block) < attempt.size:
        return Result("Its requests were erased before it could use them.")
    reach, variants = min(row.reach for row in block), _cascades(route, training)
    tried = []
    for with_confidence in variants:
        delta = attempt.delta / len(variants)
        policy = _train(route, training, with_confidence, delta, attempt.size)
        candidate = ChatPolicy.learned(policy, reach)
        candidate = _certified(candidate, route, block, delta)
        tried.append((_saving(candidate, block), candidate.policy))
    saving, policy = max(tried, key=lambda pair: pair[0])
    if not policy.certificate.certified:
        return Result(policy.certificate.detail.replace(FRESH_ROWS, "").strip())
    to_beat = LEAST_SAVING if job.incumbent is None else _saving(job.incumbent.load(), block)
    if saving <= to_beat:
        return Result(f"Its policy would save {saving:.0%}, and had to beat {to_beat:.0%}.")
    # The route's δ covers all attempts together, and so is the one to state.
    judge = describe_judge(job.config, job.route)
    stated = replace(policy.certificate, delta=route.delta, population="requests", notes=(judge,))
    summary = f"{stated.statement} {judge} It saved {saving:.0%} on those requests."
    return Result(summary, reach, gwfile.to_bytes(replace(policy, certificate=stated)))


def _read(job: Job, ledger: GatewayLedger) -> tuple[list[Comparison], list[Comparison]]:
    """Return the training rows and the block. The answers' text is not needed."""

    def read(id: int) -> Comparison:
        row = ledger.comparison(id)
        assert row is not None
        return row._replace(texts={("request", ""): row.texts["request", ""]})

    with ledger.transaction():
        schedule = Schedule(ledger, job.config, job.route, job.app)
        earlier, fresh = schedule.rows_of(job.attempt, MOST_TRAINING)
        training, n_characters = [], 0
        for id in earlier:
            training.append(row := read(id))
            if (n_characters := n_characters + len(encode(row.request.body))) > MOST_CHARACTERS:
                break
        return training, [read(id) for id in fresh]


def _cascades(route: RouteConfig, rows: list[Comparison]) -> list[bool]:
    """Say whether to read confidences, or to try both ways. A ladder's search decides by itself."""
    if not _sure_models(route, rows):
        return [False]
    costs = _table(route, rows, "cost").sum(axis=0)
    is_clear = len(route.cheap) > 1 or costs[0] <= CHEAP_ENOUGH * costs[-1]
    return [True] if is_clear else [False, True]


def _sure_models(route: RouteConfig, rows: list[Comparison]) -> list[str]:
    """Return the cheap models that mostly say how sure they are."""
    shares = np.isfinite(_table(route, rows, "confidence")).mean(axis=0)
    return [name for name, share in zip(route.cheap, shares, strict=False) if share > 0.5]


def _train(
    route: RouteConfig, rows: list[Comparison], with_confidence: bool, delta: float, size: int
) -> Policy:
    columns = {n: f"confidence of {n}" for n in _sure_models(route, rows) if with_confidence}
    table = pl.DataFrame({"request": [encode(row.request.body).decode() for row in rows]})
    for name, column in columns.items():
        confidences = [row.outcomes[name].confidence for row in rows]
        # With no gap in training, a request without a confidence gets no score.
        filled = pl.Series(column, confidences, pl.Float64).fill_null(strategy="min")
        table = table.with_columns(filled)
    schema = Schema.infer(table, ["request"], None)
    encoded, costs, verdicts = (
        schema.read(table),
        _table(route, rows, "cost"),
        _verdicts(route, rows),
    )
    task = Task(
        "logged",
        reference=route.reference,
        quality_range=(0.0, 1.0),
        graded=bool((verdicts % 1).any()),
        verdicts=route.judge == EXACT,
        relative=True,
    )
    prices = costs.mean(axis=0).tolist()
    models = tuple(
        Model(name, None, price, columns.get(name))
        for name, price in zip(route.models, prices, strict=True)
    )
    # Copies share a fold, or the gate would take its memory of them for skill.
    sample = Sample(
        encoded, 1 - verdicts, None, leakage.fingerprint(encoded), extras={"cost": costs}
    )
    request, rng = Request(route.levels, delta, None), np.random.default_rng(0)
    stages = LogTraining(models, task, "auto", None, request, rng, lambda _: None).run(sample, size)
    provenance = Provenance(
        "Router" if len(models) == 2 else "Ladder",
        {"delta": route.delta, "repeats": "traffic", "models": list(route.models)},
        probes=np.empty((0, len(schema.columns))),
        trained=RowHashes(np.empty(0, np.int64), 0.0),
    )
    return Policy(schema, models, stages, task, Certificate((), delta, 0), provenance)


def _certified(
    candidate: ChatPolicy, route: RouteConfig, block: list[Comparison], delta: float
) -> ChatPolicy:
    """A conversation may stay with the reference, so a later turn can be kept from a cheap model.

    The certificate holds whichever turns those are, because none counts in the model's favour.
    """
    policy, verdicts = candidate.policy, _verdicts(route, block)
    is_later = np.array([row.turn > 1 for row in block])
    verdicts[is_later] = verdicts[is_later].clip(0)
    is_unknown = np.array([_lacks_confidence(policy, row) for row in block])
    verdicts[is_unknown, :-1] = 1
    outcomes = logged_outcomes(policy.task, 1 - verdicts)
    covered, table = _covered(candidate, block)
    scores, models = np.full(len(block), np.nan), np.zeros(len(block), np.int64)
    if covered:
        made = policy.decide(table)
        scores[covered], models[covered] = made.score, made.candidate
    # A call that failed says nothing of its score, so any threshold might have routed it.
    scores[is_unknown] = np.nanmax(scores) if np.isfinite(scores).any() else np.nan
    if route.alpha is not None:
        scores[is_later & of_model(outcomes.safe, models)] = np.nan
    options, rows = make_options(route.levels, policy.task), ScoredRows(scores, outcomes, models)
    certificate = issue(policy.task, options, delta, rows)
    return replace(candidate, policy=replace(policy, certificate=certificate))


def _lacks_confidence(policy: Policy, row: Comparison) -> bool:
    outcomes = (row.outcomes[policy.names[position]] for position in policy.asked)
    return any(outcome.problem and outcome.confidence is None for outcome in outcomes)


def _saving(candidate: ChatPolicy, block: list[Comparison]) -> float:
    """Return the share of the reference's bill that a policy would have saved on these rows."""
    policy, (covered, table) = candidate.policy, _covered(candidate, block)
    costs = {
        model: np.array([row.outcomes[name].cost for row in block])
        for model, name in candidate.names.items()
    }
    alone = costs[policy.names[-1]]
    if not covered or not alone.any():
        return 0.0
    spent = policy.spending(table, {model: each[covered] for model, each in costs.items()})
    return float((alone[covered] - spent).sum() / alone.sum())


def _covered(candidate: ChatPolicy, block: list[Comparison]) -> tuple[list[int], Any]:
    """Return the positions of the rows that the proxy would put to the gate, and their table."""
    cells = {}
    for position, row in enumerate(block):
        if row.turn <= candidate.reach and (read := candidate.row_of(row.request)) is not None:
            confidences = {name: outcome.confidence for name, outcome in row.outcomes.items()}
            cells[position] = candidate.cells(read, confidences)
    return list(cells), as_array(candidate.policy.schema, list(cells.values()))


def _table(route: RouteConfig, rows: list[Comparison], figure: str) -> Floats:
    """Return (rows, models) of one figure of the outcomes, with NaN where there is none."""
    return np.array([[getattr(r.outcomes[m], figure) for m in route.models] for r in rows], float)


def _verdicts(route: RouteConfig, rows: list[Comparison]) -> Floats:
    verdicts = _table(route, rows, "degradation")
    verdicts[:, -1] = 0
    return verdicts


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(5)  # behind the requests, and yet not starved on a busy machine
    given: Job = pickle.load(sys.stdin.buffer)
    with closing(GatewayLedger(given.config.ledger, write=False)) as opened:
        pickle.dump(run(given, opened), sys.stdout.buffer)
