import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gatewise.cli import main
from gatewise.serve import database
from gatewise.serve.backup import back_up
from gatewise.serve.database import Database


class Notes(Database):
    APPLICATION_ID, VERSION = int.from_bytes(b"gwnt"), 1
    SCHEMA = "CREATE TABLE notes (text TEXT)"

    def add(self, text="a note"):
        with self.transaction():
            self._db.execute("INSERT INTO notes VALUES (?)", [text])

    def rest(self):
        self.maintain()
        self.maintain()


@pytest.fixture
def notes(tmp_path):
    with closing(Notes(tmp_path / "my notes?.db", write=True)) as notes:
        notes.add()
        yield notes


def client(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def count(path):
    with client(path) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return db.execute("SELECT count(*) FROM notes").fetchone()[0]


def wal(path):
    return Path(f"{path}-wal")


HARMS = {
    "moved": lambda path, _: path.rename(path.with_name("elsewhere")),
    "deleted": lambda path, _: path.unlink(),
    "emptied": lambda path, _: os.truncate(path, 0),
    "replaced": lambda path, older: older.replace(path),
    "overwritten": lambda path, older: shutil.copyfile(older, path),
    "its WAL deleted": lambda path, _: wal(path).unlink(),
    "its WAL emptied": lambda path, _: os.truncate(wal(path), 0),
}


@pytest.mark.parametrize("harm", HARMS)
def test_nothing_is_committed_to_a_file_that_is_gone(notes, tmp_path, harm):
    back_up(notes.path, tmp_path / "older")
    notes.add()
    notes.rest()
    notes.add()
    notes.maintain()
    HARMS[harm](notes.path, tmp_path / "older")
    for attempt in (notes.add, notes.maintain, notes.add):
        with pytest.raises(OSError, match="Move it back"):
            attempt()


def test_a_moved_file_is_whole_once_the_server_stops(notes, tmp_path):
    notes.path.rename(tmp_path / "moved")
    notes.close()
    assert count(tmp_path / "moved") == 1
    assert not wal(notes.path).exists() or not wal(notes.path).stat().st_size


def test_other_clients_may_write_checkpoint_and_vacuum(notes):
    statements = ["PRAGMA wal_checkpoint", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"]
    for statement in statements:
        with client(notes.path) as db:
            db.execute(statement)
        notes.add()
    notes.path.touch()
    with closing(Notes(notes.path, write=True, exclusive=False)) as beside:
        beside.add()
    notes.add()
    assert count(notes.path) == 6


def test_text_that_is_deleted_beside_a_server_leaves_the_disk(notes):
    notes.add("a secret")
    with closing(Notes(notes.path, write=True, exclusive=False)) as beside, beside.transaction():
        beside._db.execute("DELETE FROM notes")
    assert b"a secret" not in notes.path.read_bytes() + wal(notes.path).read_bytes()


def test_only_the_server_creates_and_migrates(notes, tmp_path):
    class Newer(Notes):
        VERSION = 2

    with pytest.raises(FileNotFoundError, match="There is no ledger"):
        Notes(tmp_path / "missing", write=True, exclusive=False)
    with pytest.raises(ValueError, match="Start its server"):
        Newer(notes.path, write=True, exclusive=False)


def test_a_plain_copy_has_its_tables_and_is_whole_after_a_rest(notes, tmp_path):
    assert count(shutil.copy(notes.path, tmp_path / "busy")) == 0
    notes.rest()
    assert count(shutil.copy(notes.path, tmp_path / "quiet")) == 1
    written = notes.path.stat().st_mtime_ns
    notes.rest()
    assert (notes.path.stat().st_mtime_ns, wal(notes.path).stat().st_size) == (written, 0)


def test_the_wal_is_bounded_with_and_without_an_open_read(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAL_BYTES", 100_000)
    monkeypatch.setattr(database, "MAX_WAL_BYTES", 400_000)

    def fill():
        for _ in range(100):
            notes.add("x" * 5000)

    with closing(Notes(tmp_path / "db", write=True)) as notes, client(notes.path) as reader:
        fill()
        assert wal(notes.path).stat().st_size < 150_000
        reader.executescript("BEGIN; SELECT count(*) FROM notes")
        for _ in range(50):
            with pytest.raises(OSError, match="keeps a read of it open"):
                fill()
        assert wal(notes.path).stat().st_size < 450_000
        reader.execute("COMMIT")
        fill()
        assert wal(notes.path).stat().st_size < 150_000


def test_only_the_first_write_waits_for_a_lock(notes):
    statements = []
    with client(notes.path) as other:
        other.execute("BEGIN IMMEDIATE")
        notes._db.set_trace_callback(statements.append)
        for has_waited in (False, True):
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                notes.add()
            assert ("PRAGMA busy_timeout = 0" in statements) == has_waited
    notes.add()
    assert (notes._pragma("busy_timeout"), notes._pragma("fullfsync")) == (200, 1)


def test_a_backup_is_one_whole_private_file(notes, tmp_path):
    copy = tmp_path / "backups" / "copy"
    copy.parent.mkdir()
    copy.write_text("an older backup")
    with notes.transaction():
        notes._db.execute("INSERT INTO notes VALUES ('not committed yet')")
        assert main(["backup", str(notes.path), str(copy)]) == 0
    assert list(copy.parent.iterdir()) == [copy]
    assert copy.stat().st_mode & 0o077 == 0
    with closing(Notes(copy, write=True)) as restored:
        restored.add()
    assert count(copy) == 2


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ("missing", "text", "There is no ledger"),
        ("text", "copy", "not a database"),
        ("empty", "text", "not a gatewise ledger"),
        ("live", "live", "also an input"),
        ("live", "live-wal", "also an input"),
        ("stopped", "live", "in use"),
        ("live", "nowhere/copy", "does not exist"),
    ],
)
def test_a_bad_backup_changes_nothing(tmp_path, monkeypatch, capsys, source, destination, message):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("Not SQLite. " * 100)
    Path("empty").touch()
    Notes(Path("stopped"), write=True).close()
    with closing(Notes(Path("live"), write=True)):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        assert main(["backup", source, destination]) == 2
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert message in capsys.readouterr().err
