"""Reading a file, or all files of a folder, as one table."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.io.tables import Kind, TableOptions, read_table


def files_of(path: Path) -> list[Path]:
    """Return the file itself, or those in and below the folder that are not hidden or empty."""
    if not path.is_dir():
        return [path]
    files = [
        each for each in sorted(path.rglob("[!._]*")) if each.is_file() and each.stat().st_size
    ]
    if not files:
        raise InputError(f"The folder {path} is empty.")
    return files


def read_tables(
    path: Path,
    columns: Mapping[str, Kind],
    optional: Mapping[str, Kind],
    options: TableOptions | None,
) -> pl.DataFrame:
    """Return the rows of all files. Of a folder's, one is enough to have each of `columns`."""
    if not path.is_dir():
        return read_table(path, columns, optional=optional, others="skip", options=options)
    wanted = {**optional, **columns}
    tables = [
        read_table(file, optional=wanted, others="skip", options=options) for file in files_of(path)
    ]
    # An empty column is read as text, and would turn the other files' numbers into text.
    filled = {column.name: column.dtype for table in tables for column in table if column.count()}
    tables = [
        table.cast({c.name: filled[c.name] for c in table if c.name in filled and not c.count()})
        for table in tables
    ]
    rows = pl.concat(tables, how="diagonal_relaxed")
    if missing := [name for name in columns if name not in rows.columns]:
        raise InputError(f"No file in {path} has the column {listed(missing)}.")
    return rows
