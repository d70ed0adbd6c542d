"""The feature schema, which turns users' tables into the matrix that compiled models read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Literal, Self

import msgspec
import narwhals as nw
import numpy as np

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.runtime.features import frames
from gatewise.runtime.features.chat import Chat
from gatewise.runtime.features.columns import (
    Column,
    as_list,
    holds_requests,
    infer_column,
    is_prose,
    read_chats,
)
from gatewise.runtime.features.frames import Table
from gatewise.runtime.features.opaque import Opaque
from gatewise.stats.arrays import Array, Bools, Floats

CHUNK_CELLS = 2**19


class Schema(msgspec.Struct, frozen=True, dict=True):
    """The columns of the training table. Frames are matched by name and arrays by position.

    `flat` says that the table came as a plain sequence of texts. Opaque rows have no columns.
    With `takes_codes`, an array of numbers gives each category as its position among the levels.
    A column of numbers may have one of the `refused_types` only if that is its own `dtype`.
    """

    columns: tuple[Column, ...]
    container: Literal["numpy", "pandas", "polars", "opaque"]
    flat: bool = False
    takes_codes: bool = False
    refused_types: tuple[str, ...] = ()

    @classmethod
    def infer(
        cls, table: Table, text: Sequence[str] | None = None, flat: str | None = None
    ) -> Self:
        """Describe the training rows. `text` names the columns of running text; None finds them.

        `flat` is the name for a table that came as a plain sequence of texts.
        """
        if isinstance(table, Opaque):
            return cls((), "opaque")
        names = frames.column_names(table)
        container: Any = "numpy"
        if names is None:
            names = [flat] if flat else [f"x{position}" for position in range(table.shape[1])]
        else:
            frames.locate(table, names)
            container = "pandas" if nw.dependencies.is_pandas_dataframe(table) else "polars"
        if unknown := set(text or ()) - set(names):
            raise InputError(f"text must name columns of X; got {min(unknown)!r}.")

        def is_text(name: str, values: Any) -> bool:
            return holds_requests(values) or is_prose(values) if text is None else name in text

        columns = (
            infer_column(name, values, bool(flat) or is_text(name, values))
            for name, values in zip(names, _series(table), strict=True)
        )
        return cls(tuple(columns), container, bool(flat))

    @cached_property
    def text_positions(self) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.kind == "text"]

    @cached_property
    def chat_names(self) -> list[str]:
        """The names of the text columns that hold chat requests."""
        return [column.name for column in self.columns if column.chat is not None]

    @cached_property
    def n_chat_features(self) -> int:
        return sum(column.chat.n_features for column in self.columns if column.chat is not None)

    @property
    def only_text(self) -> bool:
        return 0 < len(self.text_positions) == len(self.columns)

    @property
    def is_opaque(self) -> bool:
        return self.container == "opaque"

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def numeric(self) -> bool:
        """Whether every column holds plain numbers."""
        plain = [column.kind == "number" and not column.limits for column in self.columns]
        return bool(plain) and all(plain)

    @cached_property
    def gaps(self) -> Bools:
        """Which columns may be NaN in a row that the gate still scores."""
        return np.array([column.gaps for column in self.columns], bool)

    @property
    def n_levels(self) -> list[int]:
        """Each category column's number of levels, and 0 for the others."""
        return [len(column.levels) for column in self.columns]

    def refuse_opaque(self) -> None:
        """Raise if the rows cannot come from a file or a request."""
        if self.is_opaque:
            raise InputError("This model takes images, tensors or objects, and so runs in Python.")

    def group_column(self, by: str | int) -> str:
        """Return the name of the column that `certify_by` means."""
        names = self.names
        if str(by) not in names and not (isinstance(by, int) and 0 <= by < len(names)):
            raise InputError(f"certify_by must be a column of X ({listed(names, 20)}); got {by!r}.")
        column = self.columns[names.index(str(by)) if str(by) in names else int(by)]
        if column.kind not in ("number", "category"):
            raise InputError(f"certify_by must name categories or numbers; {by!r} holds neither.")
        return column.name

    def select(self, X: Any) -> Table:
        """Return the schema's columns of X, in the schema's order."""
        if self.container == "opaque":
            return X if isinstance(X, Opaque) else Opaque(X)
        table = X if type(X) is np.ndarray and X.ndim == 2 else frames.as_table(X)
        if self.container != "numpy" and not isinstance(table, np.ndarray):
            if frames.column_names(table) == self.names:
                return table
            return frames.take_columns(table, frames.locate(table, self.names))
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but gatewise is expecting {len(self.columns)} "
                "features as input."
            )
        return table

    def encode(self, table: Table) -> Floats:
        """Return the matrix of a table that `select` gave."""
        if self.refused_types and not (type(table) is np.ndarray and table.dtype == np.float64):
            self._check_types(table)
        if self.numeric:
            array = table if isinstance(table, np.ndarray) else _plain_numbers(table)
            if array is not None and array.dtype.kind in "biuf":
                # Numba would compile each kernel a second time for a read-only array.
                return np.array(
                    array, np.float64, order="C", copy=not array.flags.writeable or None
                )
        elif self.takes_codes and isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
            return self._checked_codes(np.array(table, np.float64, order="C"))
        if len(table) <= 32 and nw.dependencies.is_pandas_dataframe(table) and not self._has_dates:
            table = table.to_numpy(object)  # pandas is slow to hand out each column
        matrix = np.empty(table.shape)
        for position, (column, values) in enumerate(zip(self.columns, _series(table), strict=True)):
            matrix[:, position] = column.encode(values)
        return matrix

    def decode(self, matrix: Floats) -> Table:
        """Return a table of the training table's kind, for a model that takes the user's rows."""
        values = [column.decode(matrix[:, j]) for j, column in enumerate(self.columns)]
        if self.container == "numpy":
            return np.column_stack(values)
        build = _pandas_frame if self.container == "pandas" else _polars_frame
        return build(dict(zip(self.columns, values, strict=True)))

    def read(self, X: Any) -> "Rows":
        """Check and encode X."""
        table = self.select(X)
        return Rows(self, self.encode(table), table)

    def chunks(self, X: Any) -> Iterable["Rows"]:
        """Check X and encode it a few megabytes at a time. No rows give one empty chunk."""
        table = self.select(X)
        size = CHUNK_CELLS // (len(self.columns) or 128) + 256
        if len(table) <= size:
            return [Rows(self, self.encode(table), table)]
        starts = range(0, len(table), size)
        parts = (frames.take_rows(table, slice(start, start + size)) for start in starts)
        return (Rows(self, self.encode(part), part) for part in parts)

    def map(self, X: Any, work: Callable[["Rows"], Array]) -> Array:
        """Return the results of `work` on each of the `chunks`, joined."""
        parts = [*map(work, self.chunks(X))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @cached_property
    def _has_dates(self) -> bool:
        return any(column.kind == "date" for column in self.columns)

    def _check_types(self, table: Table) -> None:
        dtypes = repeat(table.dtype) if isinstance(table, np.ndarray) else table.dtypes
        for column, dtype in zip(self.columns, dtypes, strict=False):
            name = getattr(dtype, "type", type(dtype)).__name__.lower()
            name = "category" if name.startswith("categorical") else name
            if name in self.refused_types and column.kind == "number" and name != column.dtype:
                raise InputError(
                    f"Column {column.name!r} is of type {name}, which the model's library reads in "
                    "a way of its own. Pass float64, or compile with such rows as `example`."
                )

    def _checked_codes(self, matrix: Floats) -> Floats:
        n_levels = np.array(self.n_levels)
        codes = matrix.T[n_levels > 0]
        wrong = (codes < 0) | (codes >= n_levels[n_levels > 0, None]) | (np.floor(codes) < codes)
        if wrong.any():
            column = self.columns[np.flatnonzero(n_levels)[wrong.any(axis=1).argmax()]]
            raise InputError(
                f"In an array of numbers, column {column.name!r} must hold NaN or a place among "
                f"its categories ({listed(column.levels)}); got {codes[wrong][0]:g}."
            )
        return matrix


@dataclass(slots=True)
class Rows:
    """Rows in both forms: as a matrix for compiled models, and as a table for the user's own."""

    schema: Schema
    matrix: Floats
    source: Table | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | Array) -> "Rows":
        """Return the rows at the given positions."""
        source = None if self.source is None else frames.take_rows(self.source, rows)
        return Rows(self.schema, self.matrix[rows], source)

    @property
    def table(self) -> Table:
        return self.schema.decode(self.matrix) if self.source is None else self.source

    def as_given(self, positions: Sequence[int] | None = None) -> Any:
        """Return the rows, or some of their columns, in the form in which the user passes them."""
        if self.schema.flat:
            return self._cells(0) if self.schema.chat_names else self.texts(0)
        if self.schema.is_opaque:
            return self.table.items
        return self.table if positions is None else frames.take_columns(self.table, positions)

    def column(self, name: str) -> Array:
        """Return a column's values. A category that training never showed is None."""
        position = self.schema.names.index(name)
        return self.schema.columns[position].decode(self.matrix[:, position])

    def texts(self, position: int) -> list[str]:
        """Return a column of plain text. A missing one is empty."""
        return [cell if isinstance(cell, str) else "" for cell in self._cells(position)]

    def chats(self, position: int) -> list[Chat]:
        """Return a column of chat requests. A missing one is empty."""
        values = frames.take_column(self.table, position)
        return [chat or Chat("") for chat in read_chats(self.schema.names[position], values)]

    def _cells(self, position: int) -> list[Any]:
        return as_list(frames.take_column(self.table, position))


def _plain_numbers(frame: Table) -> Array | None:
    """Convert a frame in one go. pandas gives objects if a column is of another kind."""
    if nw.dependencies.is_polars_dataframe(frame) and any(t.is_temporal() for t in frame.dtypes):
        return None
    return np.asarray(frame.to_numpy())


def _series(table: Table) -> Iterator[Any]:
    if isinstance(table, Opaque):
        return iter(())
    if isinstance(table, np.ndarray):
        return iter(table.T)
    if nw.dependencies.is_polars_dataframe(table):
        return iter(table.get_columns())
    return (values for _, values in table.items())


def _pandas_frame(values: dict[Column, Array]) -> Table:
    import pandas as pd

    def series(column: Column, cells: Array) -> Any:
        if column.kind != "category":
            return cells
        categories = pd.Categorical(cells, categories=column.levels)
        return categories if column.dtype == "category" else np.asarray(categories)

    return pd.DataFrame({column.name: series(column, cells) for column, cells in values.items()})


def _polars_frame(values: dict[Column, Array]) -> Table:
    import polars as pl

    def series(column: Column, cells: Array) -> pl.Series:
        if column.kind not in ("category", "text"):
            return pl.Series(column.name, cells, nan_to_null=True)
        text = pl.Series(column.name, cells.tolist(), pl.String)
        return text.cast(pl.Categorical) if column.dtype == "category" else text

    return pl.DataFrame([series(column, cells) for column, cells in values.items()])
