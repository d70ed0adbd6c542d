"""Values inside values: JSON in a cell, and fields that are named by a dotted path."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from gatewise.io.tables.layout import Batch, Source, fold

Record = dict[str, Any]

_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


def decode_json(text: str) -> Any:
    """Return the value of JSON text, or None if it is not JSON."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        # The slower parser also takes NaN, Infinity and half an emoji, which becomes "?".
        return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def unpacked(value: Any) -> Any:
    """Return the object or list that a text holds as JSON, and any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        inside = decode_json(value)
        return value if inside is None else inside
    return value


def dig(value: Any, path: str) -> Any:
    """Return the field at a dotted path, or None. A key may hold dots itself.

    >>> dig({"usage": '{"gen_ai.tokens": [7, 9]}'}, "usage.gen_ai.tokens.1")
    9
    """
    value = unpacked(value)
    if isinstance(value, list):
        value = {str(position): item for position, item in enumerate(value)}
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    for key, rest in _splits(path):
        if key in value and (found := dig(value[key], rest)) is not None:
            return found
    return None


def json_batch(columns: dict[str, list[Any]], rows: pl.Series) -> Batch:
    """Return a batch of JSON values. An object or a list becomes its text."""
    cells, numbers = {}, {}
    for key, values in columns.items():
        cells[key], mixed = _json_column(values)
        if mixed is not None:
            numbers[key] = mixed
    return Batch(pl.DataFrame(cells), rows, numbers)


def as_json_text(column: pl.Series) -> pl.Series:
    """Return the structs or lists of a Parquet column as JSON text."""
    texts = [None if value is None else _as_json(value) for value in _values(column)]
    return pl.Series(texts, dtype=pl.String)


def with_paths(source: Source, wanted: Collection[str]) -> Source:
    """Add a column for each wanted name that is no column, but a path to a field inside one."""
    keys = {fold(name): str(position) for position, name in enumerate(source.names)}
    paths = {
        name: (keys[fold(column)], rest)
        for name in wanted
        if fold(name) not in keys
        for column, rest in _splits(name)
        if fold(column) in keys
    }
    paths = {name: place for name, place in paths.items() if _occurs(source, *place)}
    if not paths:
        return source
    added = {str(key): place for key, place in enumerate(paths.values(), len(source.names))}
    containers = {key for key, _ in added.values()}

    def batches(asked: Sequence[str]) -> Iterator[Batch]:
        for batch in source.batches(sorted({*asked, *containers} - added.keys())):
            values = {key: _values(batch.cells[key]) for key in containers}
            fields = {k: [dig(v, path) for v in values[key]] for k, (key, path) in added.items()}
            found = json_batch(fields, batch.rows)
            yield Batch(batch.cells.hstack(found.cells), batch.rows, batch.numbers | found.numbers)

    return replace(source, names=[*source.names, *paths], batches=batches, containers=containers)


def _splits(path: str) -> Iterator[tuple[str, str]]:
    """Yield what lies before and after each dot."""
    dot = path.find(".")
    while dot >= 0:
        yield path[:dot], path[dot + 1 :]
        dot = path.find(".", dot + 1)


def _occurs(source: Source, key: str, path: str) -> bool:
    cells = (value for batch in source.batches([key]) for value in _values(batch.cells[key]))
    return any(dig(value, path) is not None for value in cells)


def _values(column: pl.Series) -> list[Any]:
    return list(map(_without_nulls if column.dtype.is_nested() else unpacked, column.to_list()))


def _without_nulls(value: Any) -> Any:
    """Parquet gives every row the keys of all rows, with null for those that it never had."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _json_column(values: list[Any]) -> tuple[pl.Series, pl.Series | None]:
    """One key's cells, and the fractions among them if numbers are mixed with text."""
    types = set(map(type, values)) - {type(None)}
    if types in ({int}, {float}, {int, float}, {bool}, {str}):
        dtype = pl.Float64 if float in types else pl.Int64 if int in types else None
        column = pl.Series(values, dtype=dtype, strict=False)
        if column.null_count() == values.count(None):  # Otherwise an integer overflowed.
            return column, None
    texts = [value if value is None or type(value) is str else _as_json(value) for value in values]
    fractions = [value if type(value) is float else None for value in values]
    return pl.Series(texts, dtype=pl.String), pl.Series(fractions, dtype=pl.Float64)
