"""A versioned SQLite file that one server writes, and that others may read meanwhile."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import ClassVar, Literal

from gatewise.core.errors import FileFormatError, InputError
from gatewise.io.atomic import check_destination
from gatewise.serve.database_files import DatabaseFiles

# Commits go to the write-ahead log (WAL), which is folded into the main file at this size.
WAL_BYTES = 16_000_000
# A read that stays open prevents that. At this size, writes are refused until it ends.
MAX_WAL_BYTES = 512_000_000
# How long a server waits for another client's lock. All of its requests wait with it.
_WAIT_MS = 200


class Database:
    """A subclass states its format in the class attributes, and adds its queries.

    A server writes only inside `transaction`, and calls `maintain` about once a second.

    Args:
        path: The file. Only its owner may read a new one.
        write: Whether to write. The server, which does, also creates and migrates the file.
        exclusive: Whether a writer is that one server. If False, it writes beside a server that
            may be running, to a file that exists and is of the current version.
    """

    NAME: ClassVar[str] = "ledger"  # what messages call the file
    APPLICATION_ID: ClassVar[int]  # four letters, as a number
    VERSION: ClassVar[int]
    SCHEMA: ClassVar[str]  # the statements that make the tables of a new file
    MIGRATIONS: ClassVar[Mapping[int, str]] = {}  # what brings each older version to the next

    def __init__(self, path: Path, *, write: bool, exclusive: bool = True) -> None:
        self.path, self._durable = path, False
        self._lock: sqlite3.Connection | None = None
        self._files: DatabaseFiles | None = None
        self._writes = self._was_locked = False
        self._seal = self._wal_size = self._changes_seen = self._changes_folded = 0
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
        if self._writes:
            self._fold_wal("TRUNCATE")
        self._writes = False
        self._db.close()
        if self._lock is not None:
            self._lock.close()

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """A commit outlives the process; a `durable` one also outlives a power cut.

        It raises sqlite3.Error or OSError if it cannot commit. Where the file is gone or locked,
        it does so before the block runs.
        """
        if self._files is not None:
            self._check_files(self._files)
            self._bound_wal(self._files)
        if durable != self._durable:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        with self._db:
            self._begin()
            yield

    def maintain(self) -> None:
        """Raise OSError if a server's file is gone. If nothing was written since the last call,
        bring the main file up to date, so that a plain copy of it is whole."""
        if self._files is None:
            return
        self._check_files(self._files)
        changes = self._db.total_changes
        if self._changes_seen == changes != self._changes_folded:
            self._raise_seal(self._files)
            if self._fold_wal("TRUNCATE"):
                self._changes_folded = self._db.total_changes
        self._changes_seen = self._db.total_changes

    def size(self) -> int:
        """Return the bytes in use. The file does not shrink, but reuses what deleted rows took."""
        pages = self._pragma("page_count") - self._pragma("freelist_count")
        return pages * self._pragma("page_size")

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
            f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;
                PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0;
                PRAGMA journal_size_limit = {WAL_BYTES}"""
        )
        if is_new:
            mark = f"PRAGMA application_id = {self.APPLICATION_ID}"
            self._upgrade(f"{mark}; {self.SCHEMA}", self.VERSION)
        for old in range(self._pragma("user_version"), self.VERSION):
            self._upgrade(self.MIGRATIONS[old], old + 1)
        self._writes = True
        if is_server:
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS seal AS SELECT abs(random() / 2) AS number"
            )
            self._db.execute("UPDATE seal SET number = number + 1")
            (self._seal,) = self._db.execute("SELECT number FROM seal").fetchone()
            self._db.execute(f"PRAGMA busy_timeout = {_WAIT_MS}")
            self._fold_wal("TRUNCATE")
            self._files = DatabaseFiles(self.path)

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

    def _begin(self) -> None:
        """Of a server's writes that meet another client's lock, only the first waits for it."""
        try:
            with self._without_waiting() if self._was_locked else nullcontext():
                self._db.execute("BEGIN IMMEDIATE" if self._writes else "BEGIN")
        except sqlite3.OperationalError:
            self._was_locked = self._files is not None
            raise
        self._was_locked = False

    def _check_files(self, files: DatabaseFiles) -> None:
        wal_size = files.check(self._seal)
        if wal_size is not None and wal_size < min(self._wal_size, WAL_BYTES):
            try:  # a checkpoint has emptied the WAL, or else this misses what was in it
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.Error:
                wal_size = None
        if wal_size is None:
            raise OSError(
                "its file was moved, deleted, replaced or emptied. Move it back; or stop the "
                "server, restore a backup or delete what is left, and start it again"
            )
        self._wal_size = wal_size

    def _bound_wal(self, files: DatabaseFiles) -> None:
        if self._wal_size <= WAL_BYTES:
            return
        self._raise_seal(files)
        if self._wal_size <= MAX_WAL_BYTES:
            self._fold_wal("PASSIVE")
        elif not self._fold_wal("TRUNCATE"):
            raise OSError(
                "another program keeps a read of it open, and its write-ahead log has grown to "
                f"{self._wal_size / 1e6:,.0f} MB. Close that program, or end its transaction"
            )

    def _raise_seal(self, files: DatabaseFiles) -> None:
        if files.seal == self._seal:  # or else the last one has yet to reach the main file
            with suppress(sqlite3.OperationalError), self._without_waiting():
                self._db.execute("UPDATE seal SET number = ?", [self._seal + 1])
                self._seal += 1

    def _fold_wal(self, mode: Literal["PASSIVE", "TRUNCATE"]) -> bool:
        """Run a checkpoint, and tell whether it finished. If not, the WAL still holds it all."""
        with suppress(sqlite3.Error), self._without_waiting():
            return not self._pragma(f"wal_checkpoint({mode})")
        return False

    @contextmanager
    def _without_waiting(self) -> Iterator[None]:
        usual = self._pragma("busy_timeout")
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            yield
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {usual}")

    def _upgrade(self, script: str, version: int) -> None:
        self._db.executescript(f"BEGIN; {script}\n; PRAGMA user_version = {version}; COMMIT")

    def _pragma(self, statement: str) -> int:
        return int(self._db.execute(f"PRAGMA {statement}").fetchone()[0])
