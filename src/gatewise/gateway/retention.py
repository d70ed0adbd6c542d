"""Deleting stored text: when it is old, when the budget cannot keep up, or when told to."""

import math
import random
import sqlite3
from contextlib import closing
from pathlib import Path

from gatewise.core.checks import check_choice
from gatewise.gateway.config import LearningConfig
from gatewise.gateway.ledger import GatewayLedger

_STEP = 200
_LEAST_BACKLOG, _DAYS_OF_BACKLOG = 1000, 2
_HAS_TEXT = "state IN ('waiting', 'judged')"


def prune(ledger: GatewayLedger, limits: LearningConfig, now: float) -> bool:
    """Erase a step of what is past the limits, and tell whether any of it lacked a verdict.

    Audits that wait are never erased to make room, since routing would go on unwatched.
    """
    query = f"""SELECT id, state FROM comparisons WHERE {_HAS_TEXT} AND time < ? AND (time < ?
                OR state = 'judged' OR certificate IS NULL) ORDER BY time LIMIT ?"""
    oldest = now - 86_400 * limits.keep_days
    newest = math.inf if ledger.size() > limits.keep_bytes else oldest
    if states := dict(ledger.rows(query, newest, oldest, _STEP)):
        with ledger.transaction():
            ledger.erase(states)
    return "waiting" in states.values()


def purge(path: Path, route: str | None, app: str | None) -> int:
    """Erase all text, or a route's or an application's. Return how many requests had some."""
    query = f"""SELECT id FROM comparisons WHERE {_HAS_TEXT} AND id <= ?
                AND route = ifnull(?, route) AND app = ifnull(?, app) LIMIT ?"""
    try:
        with closing(GatewayLedger(path, write=True, exclusive=False)) as ledger:
            for column, name in (("route", route), ("app", app)):
                known = f"SELECT {column} FROM comparisons UNION SELECT {column} FROM spending"
                if name is not None:
                    check_choice(f"`{column}`", name, [each for (each,) in ledger.rows(known)])
            last, count = ledger.last_id(), 0
            while ids := [id for (id,) in ledger.rows(query, last, route, app, _STEP)]:
                with ledger.transaction(durable=True):
                    ledger.erase(ids)
                count += len(ids)
            if ledger.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                raise OSError(
                    f"A reader holds {path} open, so its -wal file keeps some of the text. Close "
                    "the reader, and purge again."
                )
            return count
    except sqlite3.Error as error:
        raise OSError(f"The ledger {path} cannot be purged: {error}.") from error


def thin_backlog(ledger: GatewayLedger, limits: LearningConfig, now: float) -> bool:
    """Drop earlier days' deferred comparisons at random, down to what two days can pay for.

    Working through all in order would fall ever further behind the traffic, and dropping the
    oldest would keep only some hours of the day.
    """
    midnight = now // 86_400 * 86_400
    query = "SELECT id FROM comparisons WHERE time < ? AND due < time + ?"  # not for feedback
    waiting = [id for (id,) in ledger.rows(query, midnight, limits.max_wait)]
    if len(waiting) <= _LEAST_BACKLOG:
        return False
    paid = ledger.value("SELECT total(dollars) FROM spending WHERE purpose IN ('shadow', 'judge')")
    n_judged = ledger.value("SELECT count(*) FROM comparisons WHERE state IN ('judged', 'erased')")
    affordable = _DAYS_OF_BACKLOG * limits.daily_budget * n_judged / paid if paid else 0
    excess = len(waiting) - math.ceil(max(affordable, _LEAST_BACKLOG))
    with ledger.transaction():
        ledger.erase(random.sample(waiting, max(excess, 0)))
    return excess > 0
