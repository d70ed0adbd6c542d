"""The SQLite file that holds every decision and all feedback, and checkpoints of the state."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from heapq import merge
from typing import ClassVar, NamedTuple

from gatewise.serve.database import Database

_ROWS_A_STATEMENT = 32
# Deleting more than this in one transaction would keep requests waiting.
_BYTES_A_DELETION = 4_000_000

_SCHEMA = """
CREATE TABLE models (
    id INTEGER PRIMARY KEY,
    checksum TEXT NOT NULL UNIQUE,
    certificate TEXT NOT NULL,
    state BLOB,                                -- as it stood after these two:
    last_decision INTEGER NOT NULL DEFAULT 0,
    last_feedback INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,                      -- the id is printf('%x-%d', run, number)
    time REAL NOT NULL,
    model INTEGER NOT NULL,
    score REAL,
    routed INTEGER NOT NULL,
    detail TEXT,                               -- JSON: an audit, or a set
    input TEXT,
    chat TEXT,                                 -- why that side answered a chat
    answered_by TEXT                           -- the model's name, if the file names its models
);
CREATE TABLE feedback (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    decision INTEGER NOT NULL,
    after_decision INTEGER NOT NULL,
    time REAL NOT NULL,
    report TEXT NOT NULL,                      -- JSON: all that is known of the decision by now
    counted INTEGER NOT NULL
);
CREATE INDEX feedback_by_decision ON feedback (decision);
"""


class Stamp(NamedTuple):
    """What the next decisions share. `run` is random at each start of the server, so that an id
    from another ledger, or one that a power cut erased, never names a different decision."""

    first: int
    run: int
    time: float

    def ids(self, count: int) -> list[str]:
        prefix = f"{self.run:x}-"
        return [f"{prefix}{number}" for number in range(self.first, self.first + count)]


class Columns(NamedTuple):
    """What differs between them, with one value a row. NaN and "" become NULL."""

    score: list[float]
    routed: list[int]
    detail: list[str] | None = None
    input: list[str] | None = None
    chat: list[str] | None = None
    answered_by: list[str] | None = None


class Entry(NamedTuple):
    """A row of `decisions`."""

    number: int
    run: int
    time: float
    model: int
    score: float | None
    routed: int
    detail: str | None
    input: str | None
    chat: str | None
    answered_by: str | None = None


class Note(NamedTuple):
    """Feedback that was counted, with its decision."""

    entry: Entry
    report: str
    time: float


class Ledger(Database):
    """The decisions of `gatewise serve`, their feedback, and the state of each served file."""

    APPLICATION_ID = int.from_bytes(b"gwlg")
    VERSION = 2
    SCHEMA = _SCHEMA
    MIGRATIONS: ClassVar[Mapping[int, str]] = {
        1: "ALTER TABLE decisions ADD COLUMN answered_by TEXT"
    }

    def last_decision(self) -> int:
        """Return the highest number that was ever given out."""
        query = """SELECT max(ifnull((SELECT max(number) FROM decisions), 0),
                              ifnull((SELECT max(last_decision) FROM models), 0))"""
        return int(self._db.execute(query).fetchone()[0])

    def find_model(self, checksum: str) -> int | None:
        row = self._db.execute("SELECT id FROM models WHERE checksum = ?", [checksum]).fetchone()
        return None if row is None else int(row[0])

    def add_model(self, checksum: str, certificate: str) -> int:
        query = "INSERT INTO models (checksum, certificate) VALUES (?, ?)"
        return self._db.execute(query, [checksum, certificate]).lastrowid or 0

    def add_decisions(self, stamp: Stamp, model: int, columns: Columns) -> None:
        """Insert many rows a statement, which takes a third of the time of one row each."""
        given = [column for column in columns if column is not None]
        filled, count = tuple(column is not None for column in columns), len(columns.score)
        for start in range(0, count, _ROWS_A_STATEMENT):
            end = min(start + _ROWS_A_STATEMENT, count)
            values: list[object] = [stamp.first + start, stamp.run, stamp.time, model]
            for column in given:
                values += column[start:end]
            self._db.execute(_insertion(end - start, filled), values)

    def escalate(self, number: int, why: str, reference: str | None) -> None:
        """Correct a chat's route, after the surrogate failed."""
        query = "UPDATE decisions SET routed = 0, chat = ?, answered_by = ? WHERE number = ?"
        self._db.execute(query, [why, reference, number])

    def decision(self, number: int) -> Entry | None:
        row = self._db.execute("SELECT * FROM decisions WHERE number = ?", [number]).fetchone()
        return None if row is None else Entry(*row)

    def report_on(self, decision: int) -> str | None:
        """Return all feedback on a decision so far."""
        query = "SELECT report FROM feedback WHERE decision = ? ORDER BY number DESC LIMIT 1"
        row = self._db.execute(query, [decision]).fetchone()
        return None if row is None else str(row[0])

    def add_feedback(self, note: Note, after_decision: int, counted: bool) -> None:
        values = note.entry.number, after_decision, note.time, note.report, counted
        self._db.execute("INSERT INTO feedback VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def checkpoint(self, model: int, state: bytes) -> None:
        """Store a model's state, which must reflect everything in the ledger."""
        self._db.execute(
            """UPDATE models SET state = ?, last_decision = ?,
               last_feedback = ifnull((SELECT max(number) FROM feedback), 0) WHERE id = ?""",
            [state, self.last_decision(), model],
        )

    def history(self, model: int) -> tuple[bytes | None, Iterator[Entry | Note]]:
        """Return a model's last checkpoint, and what has happened to it since, in order."""
        query = "SELECT state, last_decision, last_feedback FROM models WHERE id = ?"
        state, last_decision, last_feedback = self._db.execute(query, [model]).fetchone()
        if state is None:
            return None, iter(())
        decisions = self._db.execute(
            "SELECT * FROM decisions WHERE number > ? AND model = ? ORDER BY number",
            [last_decision, model],
        )
        notes = self._db.execute(
            """SELECT f.after_decision, f.report, f.time, d.*
               FROM feedback f CROSS JOIN decisions d ON d.number = f.decision
               WHERE f.number > ? AND d.model = ? AND f.counted ORDER BY f.number""",
            [last_feedback, model],
        )
        streams: list[Iterable[tuple[int, Entry | Note]]] = [
            ((row[0], Entry(*row)) for row in decisions),
            ((row[0], Note(Entry(*row[3:]), row[1], row[2])) for row in notes),
        ]
        return state, (event for _, event in merge(*streams, key=lambda pair: pair[0]))

    def latest_time(self) -> float | None:
        """Return the time of the last decision."""
        row = self._db.execute("SELECT time FROM decisions ORDER BY number DESC").fetchone()
        return None if row is None else float(row[0])

    def overdue(self, oldest: float, newest: float, keep_rows: int) -> int:
        """Return the number below which decisions are too old or too many.

        One with a time beyond `newest` was made by a wrong clock, and goes when a later one does.
        """
        query = "SELECT number FROM decisions WHERE time BETWEEN ? AND ? ORDER BY number LIMIT 1"
        end = self.last_decision() + 1
        (young,) = self._db.execute(query, [oldest, newest]).fetchone() or (end,)
        query = "SELECT ifnull(max(number), 0) FROM decisions WHERE number < ? AND time < ?"
        (last_old,) = self._db.execute(query, [young, oldest]).fetchone()
        return max(int(last_old) + 1, end - keep_rows)

    def excess(self, keep_bytes: int) -> int:
        """Return by how many bytes the decisions and their feedback are over the limit."""
        (states,) = self._db.execute("SELECT total(length(state)) FROM models").fetchone()
        return self.size() - int(states) - keep_bytes

    def deletions(self, below: int, n_bytes: int) -> Iterator[int]:
        """Yield arguments for `forget`, in small steps, until they cover the numbers under `below`
        and `n_bytes` of the oldest decisions.

        A row's size is overestimated, to allow for its feedback and for half-empty pages. So this
        may free less than `n_bytes`, which the next call makes up for.
        """
        query = """SELECT number, 400 + 2 * (ifnull(length(detail), 0) + ifnull(length(input), 0))
                   FROM decisions WHERE number >= ? ORDER BY number"""
        end = 0
        while True:
            step = 0
            for number, size in self._db.execute(query, [end]):
                if step >= _BYTES_A_DELETION or (number >= below and n_bytes <= 0):
                    break
                end, step, n_bytes = number + 1, step + size, n_bytes - size
            if not step:
                return
            yield end

    def forget(self, below: int) -> None:
        """Delete the decisions with lower numbers, and their feedback."""
        self._db.execute("DELETE FROM feedback WHERE decision < ?", [below])
        self._db.execute("DELETE FROM decisions WHERE number < ?", [below])


@cache
def _insertion(n_rows: int, filled: tuple[bool, ...]) -> str:
    """The parameters are the four shared values, and then each filled column in turn."""
    starts = [5 + n_rows * sum(filled[:column]) for column in range(len(filled))]
    rows = []
    for row in range(n_rows):
        cells = (
            f"nullif(?{start + row}, '')" if is_filled else "NULL"
            for start, is_filled in zip(starts, filled, strict=True)
        )
        rows.append(f"(?1 + {row}, ?2, ?3, ?4, {', '.join(cells)})")
    return f"INSERT INTO decisions VALUES {', '.join(rows)}"
