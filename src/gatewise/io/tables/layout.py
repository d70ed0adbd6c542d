"""What all table formats share: the switches, raw batches, and finding columns by name."""

import statistics
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import polars as pl

from gatewise.core.errors import InputError

HEAD_ROWS = 100  # The header is looked for among this many rows.
SURE_NAMES = 3  # A first row with this many wanted names is the header.
BATCH_CHARACTERS = 1 << 22


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Switches that settle an ambiguous file. Most files need none.

    Args:
        decimal: The decimal mark, where numbers such as 1,234 leave it open.
        date_order: How to read dates such as 01/02/2024.
        text: A column to keep as text although it looks like numbers or dates. Repeat for more.
        sheet: The name of the sheet to read from a workbook.
        header_row: The row that holds the column names, counted from 1.
        separator: The character between cells, or "tab".
        literal_quotes: Read quotation marks as ordinary text, for files that never quote a cell.
    """

    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    text: tuple[str, ...] = ()
    sheet: str | None = None
    header_row: int | None = None
    separator: str | None = None
    literal_quotes: bool = False

    def __post_init__(self) -> None:
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"`header_row` must be 1 or more; got {self.header_row}.")
        mark = self.separator
        if mark not in (None, "tab") and not (len(mark.encode()) == 1 and mark not in '"\r\n'):
            raise InputError(f"`separator` must be one character, like ';', or tab; got {mark!r}.")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows as the file holds them. A column's key is its position, as a string."""

    cells: pl.DataFrame
    rows: pl.Series  # Row numbers as the user sees them.
    # For a column that mixes stored numbers with text: those numbers, and null for the text.
    numbers: dict[str, pl.Series] = field(default_factory=dict)

    def filter(self, keep: pl.Series) -> "Batch":
        numbers = {key: column.filter(keep) for key, column in self.numbers.items()}
        return Batch(self.cells.filter(keep), self.rows.filter(keep), numbers)

    def split(self, key: str) -> tuple[pl.Series, pl.Series]:
        """A column's stored numbers and its other cells as text. Either may be an empty series."""
        cells = self.cells[key]
        if cells.dtype.is_numeric():
            return cells, pl.Series(dtype=pl.String)
        if key in self.numbers:
            return self.numbers[key], cells.set(self.numbers[key].is_not_null(), None)
        return pl.Series(dtype=pl.Int64), cells if cells.dtype == pl.String else as_text(cells)


@dataclass(frozen=True)
class Source:
    """An opened file. Each call of `batches` starts over, and gives at least the keys passed."""

    names: list[str]
    batches: Callable[[Sequence[str]], Iterator[Batch]]
    header_row: int | None = None  # None where records carry their own names.
    point_is_usual: bool = True  # False where 1.234, with no other clue, could mean 1234.
    containers: Collection[str] = ()  # The keys of the columns that wanted fields lie inside.


def as_text(column: pl.Series) -> pl.Series:
    """What a spreadsheet would show, without stray spaces. An empty cell is null."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Datetime:
        return in_utc(column).cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype.is_integer():
        return column.cast(pl.String)
    text = column.cast(pl.String).str.strip_chars()
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)
    empty = text == ""
    return text.set(empty, None) if empty.any() else text


def in_utc(column: pl.Series) -> pl.Series:
    return column.cast(pl.Datetime("us", "UTC")).dt.replace_time_zone(None)


def is_opaque(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype == pl.Binary


def numbered(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, eager=True)


def tidy(name: str) -> str:
    """A column name without stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def fold(name: str) -> str:
    """The form in which column names are compared."""
    return tidy(name).casefold()


def count_names(row: Sequence[str], wanted: Collection[str]) -> int:
    return len(set(map(fold, row)) & set(map(fold, wanted)))


def find_header(
    path: Path, rows: Sequence[Sequence[str]], wanted: Collection[str], options: TableOptions
) -> int:
    """The index of the row with the most wanted names, else of the first one as wide as a table."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError(f"{path} is empty.")
    if options.header_row is not None:
        if not any(filled[options.header_row - 1 : options.header_row]):
            raise InputError(f"{path}: `header_row` is {options.header_row}, an empty row.")
        return options.header_row - 1
    if count_names(rows[0], wanted) >= SURE_NAMES:
        return 0
    usual = statistics.median(count for count in filled if count)

    def rank(index: int) -> tuple[int, bool]:
        names = count_names(rows[index], wanted)
        # Below a row that is just as full, one name alone is more likely a value.
        if names == 1 and filled[index] <= max(filled[:index], default=0):
            names = 0
        numbers = any(filled[:index]) and all(cell.isdigit() for cell in rows[index])
        return names, 2 * filled[index] > usual and not numbers

    best = max(range(len(rows)), key=rank)
    if any(filled[:best]) and not rank(best)[0]:
        warnings.warn(
            f"{path}: took row {best + 1} as the header. If it is not, pass `header_row`.",
            stacklevel=2,
        )
    return best


def without_empty_rows(batch: Batch) -> Batch:
    """Leave out rows of nothing but spaces and dashes, such as a rule under the header."""
    filled = r"[^\s-]" if batch.cells.width > 1 else r"\S"
    keep = pl.repeat(False, batch.cells.height, eager=True)
    for column in batch.cells:
        keep |= column.str.contains(filled).fill_null(False)
        if keep.all():
            return batch
    return batch.filter(keep)
