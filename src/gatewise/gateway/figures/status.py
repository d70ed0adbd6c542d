"""Where a gateway stands. It is read from the ledger, whether the gateway runs or not."""

import time
from contextlib import closing
from typing import Literal

from msgspec import Struct, structs

from gatewise.gateway.config import Config
from gatewise.gateway.figures.savings import Savings, read_savings
from gatewise.gateway.learning.schedule import Schedule
from gatewise.gateway.ledger import GatewayLedger, today

_RECENT = 200


class Standing(Struct):
    """Of one route and application.

    The next attempt at a certificate has `judged` of the `needed` comparisons, and `waiting` ones
    lack a verdict. `last_attempt` says what came of the latest, unless it is the `certificate`.
    """

    route: str
    app: str
    state: Literal["learning", "routing", "alarm", "off"]
    certificate: str | None
    judged: int
    needed: int
    waiting: int
    is_training: bool
    attempts: int
    last_attempt: str | None
    alarms: int
    warnings: list[str]


class Status(Savings):
    """`budget_used` is today's, and includes what is set aside for calls under way."""

    routes: list[Standing]
    daily_budget: float | None
    budget_used: float
    ledger_problem: str | None = None


def read_status(config: Config) -> Status:
    with closing(GatewayLedger(config.ledger, write=False)) as ledger, ledger.transaction():
        routes = [
            _standing(Schedule(ledger, config, name, app))
            for name in config.routes
            for app in ledger.apps_of(name) or [""]
        ]
        return Status(
            **structs.asdict(read_savings(ledger)),
            routes=routes,
            daily_budget=None if config.learning is None else config.learning.daily_budget,
            budget_used=max(ledger.budget_used(today()), 0),
        )


def _standing(schedule: Schedule) -> Standing:
    ledger, own = schedule.ledger, (schedule.route, schedule.app)
    in_force = schedule.in_force()
    statement = None if in_force is None else in_force.statement
    query = "SELECT count(DISTINCT last) FROM alarms WHERE route = ? AND app = ?"
    n_alarms = ledger.value(query, *own)
    query = """SELECT number, result FROM attempts
               WHERE route = ? AND app = ? ORDER BY number DESC LIMIT 1"""
    ((n_attempts, last),) = ledger.rows(query, *own) or [(0, None)]
    query = """SELECT count(*), min(time) FROM comparisons
               WHERE route = ? AND app = ? AND state = 'waiting'"""
    ((n_waiting, oldest),) = ledger.rows(query, *own)
    learning = schedule.config.learning
    warnings = _failures(schedule)
    if statement is not None and not (learning and learning.audit):
        warnings.append("Nothing is audited, so nothing can raise the alarm.")
    if learning is not None and ledger.size() > learning.keep_bytes:
        warnings.append(
            "The ledger is over keep_bytes, so text is erased before it can be learned."
        )
    if oldest is not None and (hours := (time.time() - oldest) / 3600) >= 1:
        warnings.append(
            f"Comparisons have waited up to {hours:,.0f} hours for budget or feedback, and an "
            "alarm would come that much later."
        )
    state: Literal["learning", "routing", "alarm", "off"] = "routing"
    if statement is None:
        state = "off" if learning is None else "alarm" if n_alarms else "learning"
    judged, needed = schedule.progress()
    return Standing(
        route=schedule.route,
        app=schedule.app,
        state=state,
        certificate=statement,
        judged=judged,
        needed=needed,
        waiting=n_waiting,
        is_training=schedule.unfinished() is not None,
        attempts=n_attempts,
        last_attempt=None if last == statement else last,
        alarms=n_alarms,
        warnings=warnings,
    )


def _failures(schedule: Schedule) -> list[str]:
    """Name what often goes wrong in comparisons, since it all counts against the cheap models."""
    query = """SELECT model, problem, count(*) FROM outcomes WHERE problem != '' AND comparison IN
                   (SELECT id FROM comparisons WHERE route = ? AND app = ? AND setup = ?
                    ORDER BY id DESC LIMIT ?)
               GROUP BY 1, 2 HAVING count(*) >= 3 ORDER BY 3 DESC LIMIT 3"""
    own = schedule.route, schedule.app, schedule.config.setup_of(schedule.route)
    return [
        f"In {count} recent comparisons the reply of {model} {problem}."
        for model, problem, count in schedule.ledger.rows(query, *own, _RECENT)
    ]
