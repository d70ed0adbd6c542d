"""Users' tables in memory: NumPy arrays, and any data frame that narwhals knows."""

from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from gatewise.core.checks import listed
from gatewise.core.errors import InputError, InputTypeError
from gatewise.runtime.features.chat import is_request
from gatewise.runtime.features.columns import is_blank
from gatewise.runtime.features.opaque import Opaque
from gatewise.stats.arrays import Array

# A two-dimensional array, a pandas frame, a polars frame, or `Opaque` rows.
Table = Any


def as_table(X: Any, name: str = "X") -> Table:
    """Return X as a two-dimensional array or a pandas or polars frame, if possible as it is."""
    if type(X) is list and X and (type(X[0]) is str or is_request(X[0])):
        return _one_column(X)
    if (
        isinstance(X, Opaque)
        or nw.dependencies.is_pandas_dataframe(X)
        or nw.dependencies.is_polars_dataframe(X)
    ):
        return X
    if hasattr(X, "toarray"):
        raise InputTypeError(
            f"{name} is sparse, and gatewise takes dense tables. Pass X.toarray()."
        )
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputTypeError(f"{name} is a lazy frame. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        return frame.to_polars()
    if is_flat_text(X):
        return _one_column(X.to_list() if hasattr(X, "to_list") else X)
    array = np.asarray(X)
    if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
        array = np.asarray(X, dtype=object)  # keeps the numbers in mixed rows as numbers
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported; {name} holds complex numbers.")
    if array.ndim != 2:
        raise InputError(
            f"{name} must be a table of rows and columns; got shape {array.shape}. Reshape your "
            "data with .reshape(1, -1) if it is one row, or .reshape(-1, 1) if it is one column."
        )
    return array


def is_flat_text(X: Any) -> bool:
    """Tell whether X is a plain sequence of texts or chat requests: a table of one column."""
    if isinstance(X, str):
        raise InputTypeError("X must be a list of texts, not one text. Pass [text].")
    if type(X) is dict and is_request(X):
        raise InputTypeError("X must be a list of requests, not one request. Pass [request].")
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    first = next((cell for cell in X if not is_blank(cell)), "")
    if nw.dependencies.is_polars_series(first):
        first = first.to_list()
    return isinstance(first, str) or is_request(first)


def column_names(table: Table) -> list[str] | None:
    """Return a frame's column names as text, or None for any other table."""
    if isinstance(table, np.ndarray | Opaque):
        return None
    names = table.columns
    return names if type(names) is list else [str(name) for name in names.tolist()]


def take_rows(table: Table, rows: slice | Array) -> Table:
    """Return the rows at the given positions."""
    return _by_position(table)[rows]


def take_columns(table: Table, positions: Sequence[int]) -> Table:
    """Return the columns at the given positions."""
    if list(positions) == list(range(table.shape[1])):
        return table
    return _by_position(table)[:, list(positions)]


def take_cells(table: Table, rows: Array) -> Table:
    """Return a table of the same types whose cell (i, j) is the table's (`rows[i, j]`, j)."""
    if isinstance(table, np.ndarray):
        return np.take_along_axis(table, rows, axis=0)
    if nw.dependencies.is_polars_dataframe(table):
        return type(table)([column.gather(rows[:, j]) for j, column in enumerate(table)])
    return type(table)(
        {k: column.array.take(rows[:, j]) for j, (k, column) in enumerate(table.items())}
    )


def take_column(table: Table, position: int) -> Any:
    """Return one column, as the table's own kind of series."""
    return _by_position(table)[:, position]


def locate(table: Table, wanted: Sequence[str]) -> list[int]:
    """Return the positions of the `wanted` columns of a frame."""
    names = column_names(table) or []
    position = positions_by_name(names)
    if missing := [name for name in wanted if name not in position]:
        found = f"Its columns are {listed(names, 20)}." if names else "Pass a data frame."
        raise InputError(
            f"X lacks the column{'s' * (len(missing) > 1)} {listed(missing, 20)}. {found}"
        )
    if len(set(names)) < len(names) and (twice := [n for n in wanted if names.count(n) > 1]):
        raise InputError(f"X has more than one column called {twice[0]!r}.")
    return [position[name] for name in wanted]


def positions_by_name(names: Sequence[str]) -> dict[str, int]:
    """A name is also found as LightGBM writes it, with an underscore for each space."""
    exact = {name: index for index, name in enumerate(names)}
    return {name.replace(" ", "_"): index for name, index in exact.items()} | exact


def with_zeros(X: Any, names: Collection[str], order: Sequence[str]) -> Table:
    """Add a column of zeros for each of the `names` that a table lacks.

    `order` names the columns of a whole array.
    """
    table = as_table(X)
    present = column_names(table)
    if present is None and table.shape[1] == len(order) - len(names):
        whole = np.zeros((len(table), len(order)), table.dtype)
        whole[:, [name not in names for name in order]] = table
        return whole
    lacking = [] if present is None else [name for name in names if name not in present]
    if not lacking:
        return table
    return nw.from_native(table).with_columns(**dict.fromkeys(lacking, nw.lit(0.0))).to_native()


def _one_column(cells: Collection[Any]) -> Array:
    return np.fromiter(cells, object, len(cells))[:, None]


def _by_position(table: Table) -> Any:
    return table.iloc if hasattr(table, "iloc") else table
