"""The one way in and out for users' tables: CSV, TSV, xlsx, Parquet and JSONL.

A format's reader finds the header and gives raw batches (`text`, `binary`). This module
picks the columns, and `cells` gives them their types.
"""

import difflib
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import polars as pl

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.io.tables.binary import open_parquet, open_workbook
from gatewise.io.tables.cells import Column, Converter
from gatewise.io.tables.inference import Kind
from gatewise.io.tables.layout import Batch, Source, TableOptions, as_text, fold, numbered, tidy
from gatewise.io.tables.nested import Record, dig, json_batch, with_paths
from gatewise.io.tables.output import check_output, write_table
from gatewise.io.tables.text import json_blocks, open_delimited, open_jsonl

__all__ = [
    "Kind",
    "TableOptions",
    "check_output",
    "read_batches",
    "read_records",
    "read_table",
    "tabulate",
    "write_table",
]

Others = Literal["infer", "text", "skip"]

_JSON = (".jsonl", ".ndjson", ".json")
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*", re.IGNORECASE)


def read_table(
    path: str | PathLike[str],
    columns: Mapping[str, Kind] = {},
    *,
    optional: Mapping[str, Kind] = {},
    others: Others = "infer",
    options: TableOptions | None = None,
) -> pl.DataFrame:
    """Read a table, with its columns in the file's order.

    `columns` must be present and `optional` may be. Both are matched despite letter case and stray
    spaces, and come back under the name asked for. A dotted path, such as "usage.tokens", names a
    field inside a column. `others` says what becomes of the rest.

    A number is Float64, text is String, a flag is Boolean, a date is Datetime, and a missing value
    is null. "infer" picks one of these from the whole column, or Int64 for whole numbers. A cell
    that does not fit, or could mean two things, raises an InputError with its row and column.
    """
    return pl.concat(
        read_batches(path, columns, optional=optional, others=others, options=options, keep=True)
    )


def read_batches(
    path: str | PathLike[str],
    columns: Mapping[str, Kind] = {},
    *,
    optional: Mapping[str, Kind] = {},
    others: Others = "infer",
    options: TableOptions | None = None,
    keep: bool = False,
) -> Iterator[pl.DataFrame]:
    """Read what `read_table` would, in batches of one schema, in row order and bounded memory.

    A missing column raises at once, and a bad cell when it is reached. A table without rows gives
    one empty batch. Inferring any column takes one more pass over the file, unless `keep` lets
    the raw rows stay in memory.
    """
    path, options = Path(path), options or TableOptions()
    wanted = {**optional, **columns}
    source = with_paths(_open(path, wanted, others, options), wanted)
    return _frames(
        path, source, _choose(path, source, wanted, columns, others, options), options, keep
    )


def read_records(path: Path, options: TableOptions | None = None) -> Iterator[Record]:
    """Yield each row as a mapping: of JSON's own values, or in other formats of text."""
    if path.suffix.lower() in _JSON and path.is_file():
        for block in json_blocks(path)():
            yield from block.values()
    else:
        for frame in read_batches(path, others="text", options=options):
            yield from frame.iter_rows(named=True)


def tabulate(
    path: Path,
    records: Iterable[Record],
    columns: Mapping[str, Kind],
    optional: Mapping[str, Kind],
    options: TableOptions | None = None,
) -> pl.DataFrame:
    """Return fields of records that came from `path`, as `read_table` would return columns."""
    wanted, options = {**optional, **columns}, options or TableOptions()
    values: dict[str, list[Any]] = {name: [] for name in wanted}
    names: Record = {}
    for record in records:
        names |= record
        for name, cells in values.items():
            cells.append(dig(record, name))
    found = {n: v for n, v in values.items() if n in names or v.count(None) < len(v)}
    rows = numbered(1, max(map(len, values.values())))
    batch = json_batch({str(key): cells for key, cells in enumerate(found.values())}, rows)
    source = Source(list(found | {n: [] for n in names if n not in found}), lambda _: iter([batch]))
    if missing := [name for name in columns if name not in found]:
        raise InputError(_describe_missing(path, source, missing))
    chosen = [Column(str(key), name, wanted[name]) for key, name in enumerate(found)]
    return pl.concat(_frames(path, source, chosen, options, keep=True))


def _frames(
    path: Path, source: Source, chosen: list[Column], options: TableOptions, keep: bool
) -> Iterator[pl.DataFrame]:
    batches: Callable[[], Iterator[Batch]] = partial(source.batches, [c.key for c in chosen])
    if keep:
        batches = partial(iter, list(batches()))
    convert = Converter(path, chosen, batches, options, source.point_is_usual)

    def frames() -> Iterator[pl.DataFrame]:
        checks = _SheetChecks(path, source) if source.header_row else None
        empty = True
        for batch in batches():
            if len(batch.rows):
                frame, empty = convert(batch), False
                if checks:
                    checks.add(batch, frame)
                yield frame
        if empty:
            nothing = pl.DataFrame(schema={column.key: pl.String for column in chosen})
            yield convert(Batch(nothing, numbered(1, 0)))
        elif checks:
            checks.finish()

    return frames()


def _open(path: Path, wanted: Collection[str], others: Others, options: TableOptions) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a pipe. Name a file.")
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return open_parquet(path)
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return open_workbook(path, wanted, options)
    if suffix in _JSON:
        return open_jsonl(path, wanted, only_wanted=others == "skip")
    if suffix in (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".psv", ""):
        return open_delimited(path, wanted, options)
    raise InputError(f"Cannot read {path}: name a .csv, .tsv, .xlsx, .parquet or .jsonl file.")


def _choose(
    path: Path,
    source: Source,
    wanted: Mapping[str, Kind],
    required: Collection[str],
    others: Others,
    options: TableOptions,
) -> list[Column]:
    """Match the wanted names to the file's columns, exact spellings first."""
    names = [tidy(name) for name in source.names]
    matched: dict[int, str] = {}
    for spelling in (str, tidy, fold):
        places: dict[str, list[int]] = {}
        for position, name in enumerate(source.names):
            if position not in matched:
                places.setdefault(spelling(name), []).append(position)
        for name in [name for name in wanted if name not in matched.values()]:
            found = places.pop(spelling(name), [])
            if len(found) > 1:
                raise InputError(f"{path} has {len(found)} columns named {name!r}. Rename one.")
            matched |= dict.fromkeys(found, name)
    if missing := [name for name in required if name not in matched.values()]:
        raise InputError(_describe_missing(path, source, missing))

    texts, columns = set(map(fold, options.text)), []
    for position, name in enumerate(names):
        # A column that holds a wanted field would repeat it, and might give a target away.
        unwanted = others if name and str(position) not in source.containers else "skip"
        kind = wanted[matched[position]] if position in matched else unwanted
        if kind != "skip":
            kind = "text" if kind == "infer" and fold(name) in texts else kind
            columns.append(Column(str(position), matched.get(position, name), kind))
    if not columns:
        raise InputError(_describe_missing(path, source, list(wanted)))
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} columns named {name!r}. Rename one.")
    return columns


def _describe_missing(path: Path, source: Source, missing: list[str]) -> str:
    names = [tidy(name) for name in source.names if tidy(name)]
    message = f"{path} has no column {listed(missing, 20)}. Its columns are {listed(names, 20)}."
    if missing and (close := difflib.get_close_matches(missing[0], names, n=1, cutoff=0.75)):
        return f"{message} Did you mean {close[0]!r}?"
    if source.header_row:
        return f"{message} If row {source.header_row} is not the header, pass `header_row`."
    return message


class _SheetChecks:
    """Notices what a table made by hand holds besides its data."""

    def __init__(self, path: Path, source: Source) -> None:
        self._path, self._source = path, source
        self._count = 0
        self._sums: dict[str, float] = {}
        self._nameless = [str(key) for key, name in enumerate(source.names) if not tidy(name)]

    def add(self, batch: Batch, frame: pl.DataFrame) -> None:
        self._last = batch, frame
        self._count += frame.height
        for column in frame:
            if column.dtype.is_numeric():
                self._sums[column.name] = self._sums.get(column.name, 0) + float(column.sum())
        for key in [key for key in self._nameless if as_text(batch.cells[key]).count()]:
            self._nameless.remove(key)
            self._warn(f"left out column {int(key) + 1}, which has no name")

    def finish(self) -> None:
        batch, frame = self._last
        number, last = batch.rows[-1], frame.row(-1, named=True)
        label = next(filter(None, batch.cells.row(-1)), "")
        adds_up = any(
            last[name] and math.isclose(2 * last[name], total, rel_tol=1e-3)
            for name, total in self._sums.items()
        )
        if _TOTAL.fullmatch(label) and (adds_up or not any(last.values())):
            raise InputError(
                f"{self._path}, row {number}: {label!r} marks a row of totals. Delete that row."
            )
        if skipped := number - self._source.header_row - self._count:
            self._warn(f"skipped {skipped} empty row{'s' * (skipped > 1)} between the others")

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self._path}: {text}.", stacklevel=2)
