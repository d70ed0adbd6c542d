"""A versioned SQLite file that one server writes, and that others may read meanwhile."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from gatewise.core.errors import FileFormatError, InputError
from gatewise.io.atomic import check_destination


class Database:
    """A subclass states its format in the class attributes, and adds its queries.

    Args:
        path: The file. Only its owner may read a new one.
        write: Whether to write. The server, which does, also creates and migrates the file.
        exclusive: Whether a writer is that one server. If False, it writes beside a server that
            may be running, to a file that exists and is of the current version.
    """

    NAME: ClassVar[str] = "ledger"  # what messages call the file
    APPLICATION_ID: ClassVar[int]  # four letters that start with "gw"
    VERSION: ClassVar[int]
    SCHEMA: ClassVar[str]  # the statements that make the tables of a new file
    MIGRATIONS: ClassVar[Mapping[int, str]] = {}  # what brings each older version to the next

    def __init__(self, path: Path, *, write: bool, exclusive: bool = True) -> None:
        self.path, self._durable = path, False
        self._lock: sqlite3.Connection | None = None
        is_server = write and exclusive
        if is_server:
            check_destination(path)
        elif not path.is_file():
            raise FileNotFoundError(f"There is no {self.NAME} {path}.")
        if not path.exists():
            path.touch(mode=0o600)
        self._db = sqlite3.connect(
            path, isolation_level=None, check_same_thread=False, cached_statements=256
        )
        try:
            self._open(write, is_server)
        except (sqlite3.Error, ValueError) as error:
            self.close()
            raise FileFormatError(f"The {self.NAME} {path} cannot be used: {error}.") from error

    def close(self) -> None:
        self._db.close()
        if self._lock is not None:
            self._lock.close()

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """A commit outlives the process; a `durable` one also outlives a power cut."""
        if durable != self._durable:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        with self._db:
            self._db.execute("BEGIN")
            yield

    def touch(self) -> None:
        """Make the transaction write something, to learn whether it can."""
        self._db.execute(f"PRAGMA user_version = {self.VERSION}")

    def _open(self, write: bool, is_server: bool) -> None:
        is_new = is_server and not self._db.execute("SELECT 1 FROM sqlite_master").fetchall()
        version = self._pragma("user_version")
        if not is_new and (self._pragma("application_id") != self.APPLICATION_ID or version < 1):
            raise InputError(f"it is not a gatewise {self.NAME}")
        if version > self.VERSION:
            raise InputError(f"its version is {version}, which needs a newer gatewise")
        if not write:
            return
        if is_server:
            self._take_lock()
        elif version < self.VERSION:
            raise InputError(f"its version is {version}. Start its server, which migrates it")
        self._db.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
               PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432"""
        )
        if is_new:
            mark = f"PRAGMA application_id = {self.APPLICATION_ID}"
            self._upgrade(f"{mark}; {self.SCHEMA}", self.VERSION)
        for old in range(self._pragma("user_version"), self.VERSION):
            self._upgrade(self.MIGRATIONS[old], old + 1)

    def _take_lock(self) -> None:
        """SQLite's own lock, on a second file, works on every system and dies with the process."""
        lock_path = f"{self.path.resolve()}-lock"
        self._lock = sqlite3.connect(lock_path, timeout=0, check_same_thread=False)
        try:
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise InputError(f"another server is using it. Give each its own {self.NAME}") from None

    def _upgrade(self, script: str, version: int) -> None:
        self._db.executescript(f"BEGIN; {script}\n; PRAGMA user_version = {version}; COMMIT")

    def _pragma(self, statement: str) -> int:
        return int(self._db.execute(f"PRAGMA {statement}").fetchone()[0])
