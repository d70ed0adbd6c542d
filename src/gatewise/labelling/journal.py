"""The record of every paid reply, from which an interrupted job resumes."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path

import msgspec

from gatewise.core.errors import FileFormatError, InputError
from gatewise.io.atomic import check_destination
from gatewise.stats.arrays import Label

APPLICATION_ID = 0x67774C31  # "gwL1"


class Reply(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A model's last reply about one item.

    Attributes:
        label: None if the reply was unreadable; `text` then says what it was.
        calls, cost: What the item has taken so far, in calls and in dollars.
        final: False if the item is to be asked again.
    """

    label: Label | None
    confidence: float | None = None
    text: str | None = None
    calls: int = 1
    cost: float = 0.0
    final: bool = True

    def after(self, earlier: "Reply | None") -> "Reply":
        """Return this reply with the calls and the cost of an `earlier` one added."""
        if earlier is None:
            return self
        calls, cost = self.calls + earlier.calls, self.cost + earlier.cost
        return msgspec.structs.replace(self, calls=calls, cost=cost)


class Journal:
    """Maps an item's key to its reply. With a `database`, a reply is on disk once it is added."""

    def __init__(self, database: sqlite3.Connection | None = None) -> None:
        self._database = database
        stored = () if database is None else database.execute("SELECT key, reply FROM replies")
        decode = msgspec.json.Decoder(Reply).decode
        self.replies: dict[bytes, Reply] = {key: decode(reply) for key, reply in stored}

    def add(self, replies: Iterable[tuple[bytes, Reply]]) -> None:
        new = dict(replies)
        self.replies |= new
        if self._database is None:
            return
        rows = [(key, msgspec.json.encode(reply).decode()) for key, reply in new.items()]
        try:
            with self._database:
                self._database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot write the journal: {error}.") from error


@contextmanager
def open_journal(path: str | PathLike[str] | None) -> Iterator[Journal]:
    """Open or start the journal at `path`, and lock it. None keeps the replies in memory."""
    if path is None:
        yield Journal()
        return
    check_destination(Path(path))
    with _explained(path):
        database = sqlite3.connect(Path(path).resolve(), timeout=0)
    with closing(database):
        with _explained(path):
            _prepare(database)
            journal = Journal(database)
        yield journal


def _prepare(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    (owner,) = database.execute("PRAGMA application_id").fetchone()
    if owner != APPLICATION_ID and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise sqlite3.DatabaseError("it is another program's database")
    database.executescript(
        f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA application_id = {APPLICATION_ID};
        CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID;
        """
    )


@contextmanager
def _explained(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(f"Another job is using the journal {path}. Let it finish.") from None
        raise OSError(f"Cannot open the journal {path}: {error}.") from error
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise FileFormatError(f"{path} is not a readable journal: {error}.") from None
