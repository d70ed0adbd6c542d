"""The gateway's SQLite file: what was spent, the comparisons, and each attempt to certify."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.request import Request
from gatewise.serve.database import Database

_SCHEMA = """
CREATE TABLE spending (
    day TEXT NOT NULL,                 -- in UTC
    route TEXT NOT NULL,
    app TEXT NOT NULL,
    setup TEXT NOT NULL,               -- a hash of the route's models and its judge
    model TEXT NOT NULL,
    purpose TEXT NOT NULL,             -- answer, escalation, shadow or judge
    dollars REAL NOT NULL,
    estimated INTEGER NOT NULL,        -- calls whose tokens the upstream did not count
    reason TEXT NOT NULL,              -- why this model gave an answer
    repriced_input REAL NOT NULL,      -- a routed answer's tokens, at the reference's prices
    repriced_output REAL NOT NULL,
    calls INTEGER NOT NULL,
    PRIMARY KEY (day, route, app, setup, model, purpose, reason)
) WITHOUT ROWID;
CREATE TABLE budget (day TEXT PRIMARY KEY, dollars REAL NOT NULL);   -- paid or set aside
CREATE TABLE comparisons (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,              -- clients know it as printf('%x-%d', run, id)
    route TEXT NOT NULL,
    app TEXT NOT NULL,
    setup TEXT NOT NULL,
    time REAL NOT NULL,
    turn INTEGER NOT NULL,             -- of its conversation, from 1
    reach INTEGER NOT NULL,            -- up to which turn requests were being sampled
    certificate TEXT,                  -- the one in force
    served TEXT,                       -- the model that answered the client
    state TEXT NOT NULL DEFAULT 'waiting',   -- then judged, and erased; or dropped
    due REAL,                          -- when to work on it next
    tries INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX comparisons_in_order ON comparisons (route, app, setup, id, state);
CREATE INDEX comparisons_to_do ON comparisons (certificate IS NULL, id, due) WHERE due IS NOT NULL;
CREATE INDEX comparisons_with_text ON comparisons (time) WHERE state IN ('waiting', 'judged');
CREATE TABLE outcomes (
    comparison INTEGER NOT NULL,
    model TEXT NOT NULL,
    cost REAL NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    confidence REAL,
    status INTEGER NOT NULL,
    problem TEXT NOT NULL,
    degradation REAL,                  -- the verdict: 1 if worse than the reference, -1 if better
    PRIMARY KEY (comparison, model)
) WITHOUT ROWID;
CREATE TABLE texts (                   -- all that clients, models and judges have written
    comparison INTEGER NOT NULL,
    kind TEXT NOT NULL,                -- request, answer, feedback or explanation
    model TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (comparison, kind, model)
);
CREATE TABLE attempts (
    route TEXT NOT NULL,
    app TEXT NOT NULL,
    number INTEGER NOT NULL,
    terms TEXT NOT NULL,               -- a hash of the setup and the promises
    first INTEGER NOT NULL,            -- it certifies on the comparisons from first to last
    last INTEGER NOT NULL,
    size INTEGER NOT NULL,
    delta REAL NOT NULL,
    time REAL NOT NULL,
    result TEXT,                       -- in words, once it is over
    reach INTEGER,
    policy BLOB,                       -- a .gw file, if it came into force
    PRIMARY KEY (route, app, number)
);
CREATE TABLE files (                   -- the fitted file that each route was last started with
    route TEXT PRIMARY KEY,
    certificate TEXT NOT NULL,
    statement TEXT NOT NULL
);
CREATE TABLE alarms (
    route TEXT NOT NULL,
    app TEXT NOT NULL,
    time REAL NOT NULL,
    certificate TEXT NOT NULL,
    last INTEGER NOT NULL              -- only later comparisons count
);
"""

Purpose = Literal["answer", "escalation", "shadow", "judge"]
TextKind = Literal["request", "answer", "feedback", "explanation"]


class Account(NamedTuple):
    """Whose money a call spends."""

    route: str
    app: str
    setup: str


class Charge(NamedTuple):
    """A row of `spending`."""

    day: str
    route: str
    app: str
    setup: str
    model: str
    purpose: Purpose
    dollars: float
    estimated: int
    reason: str = ""
    repriced_input: float = 0.0
    repriced_output: float = 0.0
    calls: int = 1


class Outcome(NamedTuple):
    """A row of `outcomes`: how one model did in one comparison."""

    cost: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    confidence: float | None = None
    status: int = 0
    problem: str = ""
    degradation: float | None = None


class Comparison(NamedTuple):
    """A row of `comparisons`, with its outcomes by model and its texts by kind and model."""

    id: int
    run: int
    route: str
    app: str
    setup: str
    time: float
    turn: int
    reach: int
    certificate: str | None
    served: str | None
    state: str
    due: float | None
    tries: int
    outcomes: dict[str, Outcome]
    texts: dict[tuple[TextKind, str], Any]

    @property
    def request(self) -> Request:
        protocol, body, headers = self.texts["request", ""]
        return Request(PROTOCOLS[protocol], body, headers, self.app)


def public_id(run: int, id: int) -> str:
    return f"{run:x}-{id}"


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


class GatewayLedger(Database):
    """One thread at a time may use it. The caller opens the transaction around a change."""

    APPLICATION_ID, VERSION, SCHEMA = int.from_bytes(b"gwgt"), 1, _SCHEMA

    def rows(self, query: str, *values: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        return self._db.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """Return the first cell of a query's first row, or None."""
        row = self._db.execute(query, values).fetchone()
        return None if row is None else row[0]

    def last_id(self) -> int:
        return self.value("SELECT max(id) FROM comparisons") or 0

    def apps_of(self, route: str) -> list[str]:
        """Return the applications that a route has seen."""
        query = """SELECT app FROM comparisons WHERE route = ?1
                   UNION SELECT app FROM spending WHERE route = ?1"""
        return [app for (app,) in self.rows(query, route)]

    def charge(self, charges: Iterable[Charge]) -> None:
        self._db.executemany(
            """INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET calls = calls + excluded.calls,
               dollars = dollars + excluded.dollars, estimated = estimated + excluded.estimated,
               repriced_input = repriced_input + excluded.repriced_input,
               repriced_output = repriced_output + excluded.repriced_output""",
            charges,
        )

    def budget_used(self, day: str) -> float:
        return self.value("SELECT dollars FROM budget WHERE day = ?", day) or 0.0

    def use_budget(self, day: str, dollars: float) -> None:
        """Count dollars against a day's budget, or with a negative number give them back."""
        query = "INSERT INTO budget VALUES (?, ?) ON CONFLICT DO UPDATE SET dollars = dollars + ?"
        self.rows(query, day, dollars, dollars)

    def add_comparison(self, request: Request, **columns: Any) -> None:
        marks = ", ".join("?" * len(columns))
        query = f"INSERT INTO comparisons ({', '.join(columns)}) VALUES ({marks})"
        self.rows(query, *columns.values())
        stored = request.protocol.name, request.body, request.headers
        self.add_text(columns["id"], "request", "", stored)

    def update(self, id: int, **columns: Any) -> None:
        """Change a comparison that is waiting."""
        changes = ", ".join(f"{name} = ?" for name in columns)
        query = f"UPDATE comparisons SET {changes} WHERE id = ? AND state = 'waiting'"
        self.rows(query, *columns.values(), id)

    def add_text(self, id: int, kind: TextKind, model: str, content: Any) -> None:
        """Store text, unless its comparison was purged while a model was writing it."""
        query = """INSERT OR REPLACE INTO texts SELECT id, ?, ?, ? FROM comparisons
                   WHERE id = ? AND state = 'waiting'"""
        self.rows(query, kind, model, json.dumps(content), id)

    def add_outcome(self, id: int, model: str, outcome: Outcome) -> None:
        query = """INSERT OR REPLACE INTO outcomes SELECT id, ?, ?, ?, ?, ?, ?, ?, ?
                   FROM comparisons WHERE id = ? AND state = 'waiting'"""
        self.rows(query, model, *outcome, id)

    def comparison(self, id: int) -> Comparison | None:
        for row in self.rows("SELECT * FROM comparisons WHERE id = ?", id):
            outcomes = self.rows("SELECT * FROM outcomes WHERE comparison = ?", id)
            texts = self.rows("SELECT kind, model, json FROM texts WHERE comparison = ?", id)
            by_model = {model: Outcome(*figures) for _, model, *figures in outcomes}
            by_kind = {(kind, model): json.loads(content) for kind, model, content in texts}
            return Comparison._make([*row, by_model, by_kind])
        return None

    def judged_sample(
        self, count: int, route: str | None, app: str | None, only_worse: bool
    ) -> list[Comparison]:
        """Return a random few of the judged comparisons that still have their text."""
        query = """SELECT DISTINCT id FROM comparisons JOIN outcomes ON comparison = id
                   WHERE state = 'judged' AND route = ifnull(?, route) AND app = ifnull(?, app)
                   AND (degradation > 0 OR NOT ?) ORDER BY random() LIMIT ?"""
        ids = self.rows(query, route, app, only_worse, min(count, 2**31))
        return [row for (id,) in sorted(ids) if (row := self.comparison(id))]

    def due(self, limit: int) -> list[int]:
        """Return the comparisons to work on, the oldest first and audits before the others."""
        query = """SELECT id FROM comparisons WHERE due IS NOT NULL AND due <= ?
                   ORDER BY certificate IS NULL, id LIMIT ?"""
        return [id for (id,) in self.rows(query, time.time(), limit)]

    def resume(self, setups: Mapping[str, str]) -> None:
        """Take up what a stop interrupted. `setups` has each route that is learning."""
        query = "SELECT id, route, setup, due FROM comparisons WHERE state = 'waiting'"
        for id, route, setup, due in self.rows(query):
            if setups.get(route) != setup:
                self.erase([id])
            elif due is None:
                self.update(id, due=0)

    def erase(self, ids: Iterable[int]) -> None:
        """Delete these comparisons' text. One that has no verdict yet leaves the sample."""
        listed = [(id,) for id in ids]
        self._db.executemany("DELETE FROM texts WHERE comparison = ?", listed)
        self._db.executemany(
            """UPDATE comparisons SET due = NULL, state = iif(state = 'judged', 'erased', 'dropped')
               WHERE id = ? AND state IN ('waiting', 'judged')""",
            listed,
        )
