"""Reading a table in which some columns must have a value in every row."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.tables import Kind, Others, TableOptions, read_table


def read_filled(
    path: Path,
    filled: Mapping[str, Kind],
    with_gaps: Mapping[str, Kind],
    *,
    others: Others = "skip",
    options: TableOptions | None,
) -> pl.DataFrame:
    """Refuse empty cells in the `filled` columns, since dropping rows could hide violations."""
    rows = read_table(path, {**with_gaps, **filled}, others=others, options=options)
    return check_filled(path, rows, filled)


def check_filled(path: Path, rows: pl.DataFrame, filled: Iterable[str]) -> pl.DataFrame:
    """Return the rows, if there are any and the `filled` columns have no empty cell."""
    if rows.is_empty():
        raise InputError(f"{path} has no rows.")
    for name in filled:
        if n_empty := rows[name].null_count():
            first = rows[name].is_null().arg_true()[0] + 1
            raise InputError(
                f"{path}: column {name!r} is empty in {n_empty:,} of {len(rows):,} rows, first in "
                f"data row {first:,}. Fill them in, or remove those rows."
            )
    return rows
