"""Turning raw cells into typed columns, the same way whichever batch a cell falls in."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.tables import spellings
from gatewise.io.tables.inference import Kind, KindCounts
from gatewise.io.tables.layout import Batch, TableOptions, as_text, in_utc, is_opaque
from gatewise.io.tables.nested import as_json_text

Dtype = type[pl.DataType]


@dataclass(frozen=True)
class Column:
    key: str
    name: str
    kind: Kind


class _Convention:
    """A way of writing, settled for each column by its first cell that shows it.

    It reads ahead only as far as it must, so that an early batch agrees with the whole file.
    """

    def __init__(
        self,
        clues: Callable[[pl.Series], Mapping[str, pl.Series]],
        batches: Iterator[Batch],
        keys: list[str],
    ) -> None:
        self._clues, self._batches, self._keys = clues, batches, keys
        self._found: dict[str, str] = {}

    def of(self, key: str) -> str | None:
        """The column's own convention, else the one that all other columns share."""
        while key not in self._found and (batch := next(self._batches, None)):
            for other in set(self._keys) - set(self._found):
                text = batch.split(other)[1]
                if found := self._first(text.head(64)) or self._first(text):
                    self._found[other] = found
        shared = set(self._found.values())
        return self._found.get(key, shared.pop() if len(shared) == 1 else None)

    def _first(self, text: pl.Series) -> str | None:
        if text.cast(pl.Int64, strict=False).count() == text.count():
            return None
        clues = self._clues(as_text(text)).items()
        firsts = [(cells.arg_true()[0], name) for name, cells in clues if cells.any()]
        return min(firsts)[1] if firsts else None


class Converter:
    """Converts the batches of one file. `batches` starts a new pass over them."""

    def __init__(
        self,
        path: Path,
        columns: list[Column],
        batches: Callable[[], Iterator[Batch]],
        options: TableOptions,
        point_is_usual: bool,
    ) -> None:
        self._path, self._columns, self._options = path, columns, options
        self._point_is_usual = point_is_usual
        self._currencies: dict[str, str] = {}
        self._shortcuts: dict[str, tuple[Dtype, Dtype]] = {}  # Casts that suited an earlier batch.
        self._kind_counts = {c.key: KindCounts() for c in columns if c.kind == "infer"}
        for batch in batches() if self._kind_counts else ():
            for key, seen in self._kind_counts.items():
                seen.add(batch, key)
        self._kinds = {
            c.key: self._kind_counts[c.key].kind() if c.kind == "infer" else c.kind for c in columns
        }
        numbers = [key for key, kind in self._kinds.items() if kind == "number"]
        dates = [key for key, kind in self._kinds.items() if kind == "date"]
        self._decimal = _Convention(spellings.decimal_clues, batches(), numbers)
        self._order = _Convention(spellings.order_clues, batches(), dates)

    def __call__(self, batch: Batch) -> pl.DataFrame:
        done = self._clean_numbers(batch)
        return pl.DataFrame(
            {
                c.name: done[c.key] if c.key in done else self._convert(batch, c)
                for c in self._columns
            }
        )

    def _clean_numbers(self, batch: Batch) -> dict[str, pl.Series]:
        """Convert in one parallel step the columns whose cells are all plain numbers."""
        schema, casts = batch.cells.schema, []
        for key, (parsed, final) in self._shortcuts.items():
            if schema[key] == pl.String and key not in batch.numbers:
                casts.append(pl.col(key).cast(parsed, strict=False).cast(final))
        return {
            values.name: values
            for values in batch.cells.select(casts)
            if values.null_count() == batch.cells[values.name].null_count()
            and not math.isnan(values.sum())
        }

    def _convert(self, batch: Batch, column: Column) -> pl.Series:
        cells, kind = batch.cells[column.key], self._kinds[column.key]
        if is_opaque(cells):
            if column.kind == "infer":
                return cells
            if kind == "text" and cells.dtype.is_nested():
                return as_text(as_json_text(cells))
            raise InputError(
                f"{self._path}, column {column.name!r}: it holds {cells.dtype} values. "
                f"Store one {kind} in each cell."
            )
        if kind == "number":
            return self._numbers(batch, column)
        if kind == "flag":
            return cells if cells.dtype == pl.Boolean else self._flags(batch, column)
        if kind == "date":
            stored = cells.dtype in (pl.Date, pl.Datetime)
            return in_utc(cells) if stored else self._dates(batch, column)
        return as_text(cells)

    def _numbers(self, batch: Batch, column: Column) -> pl.Series:
        stored, text = batch.split(column.key)
        dtype = pl.Int64 if self._is_whole(column) else pl.Float64
        if stored.count() and not text.count():
            values = stored.cast(dtype)
        else:
            values = self._parse_numbers(batch, column, text, dtype)
            values = values.fill_null(stored.cast(dtype)) if stored.count() else values
        return values.fill_nan(None) if dtype == pl.Float64 else values

    def _parse_numbers(
        self, batch: Batch, column: Column, text: pl.Series, dtype: Dtype
    ) -> pl.Series:
        marked = text.head(64).str.contains("[.,]").any() or text.str.contains("[.,]").any()
        mark = self._mark(column) if marked else "point"
        quick = text.cast(dtype, strict=False) if mark == "point" else None
        if quick is not None:
            if quick.count() == text.count():
                self._shortcuts[column.key] = (dtype if marked else pl.Int64, dtype)
                return quick
            text = text.set(quick.is_not_null(), None)
        text = as_text(text)
        if mark is None:
            unsure = text.str.contains("," if self._point_is_usual else "[.,]")
            unsure &= spellings.plain_numbers(text, "comma").is_not_null()
            if unsure.any():
                why = "could have a decimal mark or a thousands separator"
                fix = "Pass `decimal='point'` or `decimal='comma'`"
                self._refuse(batch, column, unsure, f"{why}. {fix}")
        self._check_currency(batch, column, text)
        plain = spellings.plain_numbers(text, mark or "point")
        if plain.count() < text.count():
            truth = {"true": "1", "false": "0"}
            plain = plain.fill_null(text.str.to_lowercase().replace_strict(truth, default=None))
        values = plain.cast(dtype, strict=False)
        expected = f"a number with a decimal {mark}" if marked and mark else "a number"
        self._check(batch, column, text, values, expected)
        return values if quick is None else quick.fill_null(values)

    def _check_currency(self, batch: Batch, column: Column, text: pl.Series) -> None:
        signs = text.str.extract(spellings.CURRENCY, 0)
        if signs.count():
            first = self._currencies.setdefault(column.key, signs.drop_nulls()[0])
            if (other := signs != first).any():
                self._refuse(batch, column, other, f"follows amounts in {first}. Use one currency")

    def _mark(self, column: Column) -> str | None:
        return self._options.decimal or self._decimal.of(column.key)

    def _is_whole(self, column: Column) -> bool:
        seen = self._kind_counts.get(column.key)
        if seen is None or seen.counts["fraction"]:
            return False
        marks = [mark for mark in ("point", "comma") if seen.counts[mark]]
        return not marks or (self._mark(column) or "point") not in marks

    def _flags(self, batch: Batch, column: Column) -> pl.Series:
        text = as_text(batch.cells[column.key])
        values = text.str.to_lowercase().replace_strict(
            spellings.FLAGS, default=None, return_dtype=pl.Boolean
        )
        self._check(batch, column, text, values, "true or false (or yes, no, 1, 0)")
        return values

    def _dates(self, batch: Batch, column: Column) -> pl.Series:
        text = as_text(batch.cells[column.key])
        order: str | None = self._options.date_order
        if order is None and spellings.needs_order(text).any():
            order = self._order.of(column.key)
        values = spellings.parse_dates(text, order)
        if order is None and (unsure := values.dt.day() != values.dt.month()).any():
            unsure &= spellings.needs_order(text)
            if unsure.any():
                fix = "Pass `date_order='day-first'` or `date_order='month-first'`"
                self._refuse(batch, column, unsure, f"could have the day or the month first. {fix}")
        self._check(batch, column, text, values, f"a {order or 'valid'} date, such as 2024-01-31")
        return values

    def _check(
        self, batch: Batch, column: Column, text: pl.Series, values: pl.Series, expected: str
    ) -> None:
        if values.count() < text.count():
            misfits = values.is_null() & ~spellings.is_missing(text)
            if misfits.any():
                fix = "Correct the cell, or empty it if the value is missing"
                self._refuse(batch, column, misfits, f"is not {expected}. {fix}")

    def _refuse(self, batch: Batch, column: Column, cells: pl.Series, why: str) -> NoReturn:
        index = cells.arg_true()[0]
        value = as_text(batch.cells[column.key])[index][:80]
        if column.kind == "infer":
            why += ". If the column is text, name it in `text`"
        place = f"{self._path}, row {batch.rows[index]}, column {column.name!r}"
        raise InputError(f"{place}: {value!r} {why}.")
