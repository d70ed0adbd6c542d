"""Opening CSV, TSV and JSONL files, a block at a time."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.encoding import NOT_TEXT, encoding_of
from gatewise.io.tables.layout import (
    BATCH_CHARACTERS,
    HEAD_ROWS,
    SURE_NAMES,
    Batch,
    Source,
    TableOptions,
    count_names,
    find_header,
    fold,
    numbered,
    without_empty_rows,
)
from gatewise.io.tables.nested import Record, decode_json, json_batch

_SEPARATORS = "\t;,|"  # Preferred first: a name holds a comma more often than a tab.
_NO_SEPARATOR = "\x1f"
_LONGEST_CELL = 1 << 24


def open_delimited(path: Path, wanted: Collection[str], options: TableOptions) -> Source:
    encoding = encoding_of(path)
    head_rows = HEAD_ROWS + (options.header_row or 0)
    with _opened(path, encoding) as stream:
        lines = list(islice(stream, head_rows))
        if "\0" in "".join(lines[:1]):
            raise InputError(NOT_TEXT.format(path))
        separator = _separator(lines, wanted, options)
        records = partial(_records, path, separator, options.literal_quotes)
        head = list(islice(records(chain(lines, stream), 1), head_rows))
    header = find_header(path, head, wanted, options)
    names = head[header]
    # A separator may end the header and not the rows, or the other way round.
    body = [row for row in head[header + 1 :] if any(map(str.strip, row))]
    width = min(map(len, body), default=len(names))
    if any(chain(names[width:], *(row[len(names) :] for row in body))):
        width = len(names)
    schema = {str(position): pl.String for position in range(width)}

    def parse_loosely(block: str, stream: TextIO, first: int) -> pl.DataFrame:
        """Parse row by row, reading on if the block ends inside a quoted cell."""
        lines, rows = io.StringIO(block), []
        for number, row in enumerate(records(chain(lines, stream), first), first):
            if len(row) != width and any(map(str.strip, row)):
                raise InputError(
                    f"{path}, row {number}: expected {width} cells but found {len(row)}, in "
                    f"{separator.join(row)[:80]!r}. Complete or delete the row, and put quotes "
                    f"around any value that holds {separator!r}."
                )
            rows.append(row if len(row) == width else [None] * width)
            if lines.tell() == len(block):
                break
        return pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col")

    def batches(_: Sequence[str]) -> Iterator[Batch]:
        with _opened(path, encoding) as stream:
            first = len(list(islice(records(stream, 1), header + 1))) + 1
            while block := stream.read(BATCH_CHARACTERS) + stream.readline():
                cells = _parse_regular(block, separator, options.literal_quotes, schema)
                if cells is None:
                    cells = parse_loosely(block, stream, first)
                batch = Batch(cells, numbered(first, cells.height))
                first += cells.height
                if width == 1:  # Here "" is how programs write a missing value.
                    yield batch.filter(cells["0"].is_not_null())
                else:
                    yield without_empty_rows(batch)

    point_is_usual = separator in (",", _NO_SEPARATOR)
    return Source([*names, *[""] * width][:width], batches, header + 1, point_is_usual)


def _separator(lines: list[str], wanted: Collection[str], options: TableOptions) -> str:
    """Sniff the separator from the line that looks most like the header."""
    if options.separator:
        return "\t" if options.separator == "tab" else options.separator
    if options.header_row:
        lines = lines[options.header_row - 1 : options.header_row]
    # Names that we know are masked, since they may hold separators themselves.
    known = "|".join(re.escape(fold(name)) for name in sorted(wanted, key=len, reverse=True))
    cell = re.compile(
        rf'(?<![^{_SEPARATORS}])[ "]*(?:{known or "(?!)"})[ "]*(?![^{_SEPARATORS}\n])'
    )

    def rank(line: str) -> tuple[int, bool]:
        return len(cell.findall(line.casefold())), any(mark in line for mark in _SEPARATORS)

    if lines and rank(lines[0])[0] >= SURE_NAMES:
        lines = lines[:1]
    line = max(lines, key=rank, default="")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        masked = re.sub(r'"[^"]*"|\'', "x", cell.sub("x", line.casefold()))
        return sniffer.sniff(masked, _SEPARATORS).delimiter
    except csv.Error:
        return _NO_SEPARATOR


def _records(
    path: Path, separator: str, literal_quotes: bool, lines: Iterable[str], number: int
) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    quoting: Any = csv.QUOTE_NONE if literal_quotes else csv.QUOTE_MINIMAL
    try:
        for row in csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        ):
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: a cell opens with a quotation mark but does not end with one "
            f"({error}). Close it and double any quotes inside, or pass `literal_quotes=True`."
        ) from None


def _parse_regular(
    block: str, separator: str, literal_quotes: bool, schema: dict[str, Any]
) -> pl.DataFrame | None:
    """Parse whole rows of equal length and regular quoting at full speed, or give None."""
    quoted = not literal_quotes and '"' in block
    if quoted:
        ends = rf"\x{ord(separator):02x}\n"
        cell = rf'(?:(?:"[^"]*")+|[^"{ends}]*)'
        if not pl.Series([block]).str.contains(rf"\A{cell}(?:[{ends}]{cell})*\z").item():
            return None
    try:
        cells = pl.read_csv(
            block.encode() + (b"" if block.endswith("\n") else b"\n"),
            has_header=False,
            separator=separator,
            quote_char='"' if quoted else None,
            schema=schema,
        )
    except pl.exceptions.PolarsError:
        return None
    if cells[:, -1].has_nulls():  # polars pads a short row with nulls.
        inside = sum(c.str.count_matches(separator, literal=True).sum() for c in cells if quoted)
        if block.count(separator) - inside != cells.height * (cells.width - 1):
            return None
    return cells


def open_jsonl(path: Path, wanted: Collection[str], only_wanted: bool) -> Source:
    blocks = json_blocks(path)
    names: dict[str, None] = {}
    for block in blocks():
        names |= dict.fromkeys(chain.from_iterable(block.values()))
        if only_wanted and count_names(list(names), wanted) == len(wanted):
            break
    if not names:
        raise InputError(f"{path} is empty.")
    ordered = list(names)

    def batches(keys: Sequence[str]) -> Iterator[Batch]:
        for block in blocks():
            chosen = {key: ordered[int(key)] for key in keys}
            columns = {key: [r.get(name) for r in block.values()] for key, name in chosen.items()}
            yield json_batch(columns, pl.Series(list(block), dtype=pl.Int64))

    return Source(ordered, batches)


def json_blocks(path: Path) -> Callable[[], Iterator[dict[int, Record]]]:
    """Return a function that goes through a file's objects by row number, a block at a time."""
    encoding = encoding_of(path)
    if path.suffix.lower() == ".json" and (records := _json_document(path, encoding)):
        return lambda: iter([dict(enumerate(records, 1))])

    def blocks() -> Iterator[dict[int, Record]]:
        with _opened(path, encoding) as stream:
            first = 1
            while lines := stream.readlines(BATCH_CHARACTERS):
                filled = (pair for pair in enumerate(lines, first) if not pair[1].isspace())
                yield {number: _json_object(path, number, line) for number, line in filled}
                first += len(lines)

    return blocks


def _json_document(path: Path, encoding: str) -> list[Record]:
    """Return the objects of a file that is one list of them, or one object over several lines."""
    with _opened(path, encoding) as stream:
        first = next((line for line in stream if not line.isspace()), "")
        if isinstance(decode_json(first), dict):
            return []
        document = decode_json(first + stream.read())
    records = document if isinstance(document, list) else [document]
    return records if all(isinstance(record, dict) for record in records) else []


def _json_object(path: Path, number: int, line: str) -> Record:
    record = decode_json(line)
    if not isinstance(record, dict):
        raise InputError(
            f"{path}, row {number}: {line.strip()[:80]!r} is not a JSON object. JSONL holds one "
            "complete {...} on each line, with no commas, brackets or comments around it."
        )
    return record


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        raise InputError(NOT_TEXT.format(path)) from None
