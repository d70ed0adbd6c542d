"""Noticing that the files of an open database were moved, deleted, replaced or emptied.

SQLite does not: it goes on committing to files that nobody will find again.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path


class DatabaseFiles:
    """The main file, its write-ahead log (WAL) and the log's index, as a server opened them.

    A main file that is overwritten in place keeps its inode, and changes as it does in any
    checkpoint. The two are told apart by the seal: a number in the database that is random at
    first, and that the server raises before a checkpoint. In the main file it can only grow.
    """

    def __init__(self, path: Path) -> None:
        self._uri = f"{path.resolve().as_uri()}?immutable=1"  # which reads past the WAL
        self._paths = str(path.absolute()), f"{path.resolve()}-wal", f"{path.resolve()}-shm"
        main, wal, index = map(os.stat, self._paths)
        self._inodes = main.st_ino, wal.st_ino, index.st_ino
        self._written = main.st_size, main.st_mtime_ns
        self.seal = self._read_seal()

    def check(self, newest_seal: int) -> int | None:
        """Return the size of the WAL, or None if the files are no longer the server's."""
        try:
            main, wal, index = map(os.stat, self._paths)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if (main.st_ino, wal.st_ino, index.st_ino) != self._inodes:
            return None
        if (written := (main.st_size, main.st_mtime_ns)) != self._written:
            if not self.seal <= (seal := self._read_seal()) <= newest_seal:
                return None
            self.seal, self._written = seal, written
        return wal.st_size

    def _read_seal(self) -> int:
        """Return the main file's seal, or -1."""
        # Not with `open`: closing that file would drop all of SQLite's locks on it.
        with closing(sqlite3.connect(self._uri, uri=True)) as db:
            try:
                db.execute("PRAGMA writable_schema = ON")  # bears with a checkpoint under way
                return int(db.execute("SELECT ifnull(max(number), -1) FROM seal").fetchone()[0])
            except sqlite3.DatabaseError:
                return -1
