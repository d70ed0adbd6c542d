"""A whole copy of a database that may be in use."""

import sqlite3
from contextlib import closing
from pathlib import Path

from gatewise.core.errors import FileFormatError, InputError
from gatewise.io.atomic import check_destination, replacing


def back_up(source: Path, destination: Path) -> None:
    """Copy any `Database` as it stands at one moment, into one file that only its owner reads."""
    if not source.is_file():
        raise FileNotFoundError(f"There is no ledger {source}.")
    beside = (Path(f"{source.resolve()}-{ending}") for ending in ("wal", "shm", "lock"))
    check_destination(destination, source, *beside)
    if (wal := Path(f"{destination.resolve()}-wal")).exists():
        raise InputError(
            f"Cannot write {destination}: it is in use, or was not closed. Name another file, or "
            f"stop its server and delete {wal}."
        )
    try:
        with closing(sqlite3.connect(source)) as original:
            if not original.execute("PRAGMA application_id").fetchone()[0]:
                raise FileFormatError(f"{source} is not a gatewise ledger.")
            with replacing(destination) as scratch, closing(sqlite3.connect(scratch)) as copy:
                scratch.chmod(0o600)
                original.backup(copy)
    except sqlite3.Error as error:
        raise OSError(f"Cannot copy {source} to {destination}: {error}.") from error
