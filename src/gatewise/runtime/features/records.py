"""Rows that come one by one, as JSON has them: by column name, in column order, or as a prompt.

A chat request can stand for a row as a prompt can.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.runtime.features.chat import is_request
from gatewise.runtime.features.schema import Schema
from gatewise.stats.arrays import Array

Record = Mapping[str, Any] | list[Any] | str


def as_array(schema: Schema, records: Sequence[Record], optional: Collection[str] = ()) -> Array:
    """Arrange records as the schema's columns. The schema itself then checks the values."""
    width = len(schema.columns)
    if schema.chat_names:  # NumPy would take a list of messages for a further dimension
        flat = (cell for row in records for cell in in_order(schema, row, optional))
        return np.fromiter(flat, object, width * len(records)).reshape(len(records), width)
    cells = [
        row if type(row) is list and len(row) == width else in_order(schema, row, optional)
        for row in records
    ]
    if schema.numeric:
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(cells, np.float64)
    return np.array(cells, dtype=object)


def in_order(schema: Schema, record: Record, optional: Collection[str]) -> list[Any]:
    """Return a record's values in column order. One that is `optional` and absent is None."""
    if not schema.chat_names:
        return _values(schema.names, record, optional)
    cells = _values(schema.names, _with_request_named(schema, record), optional)
    for column, cell in zip(schema.columns, cells, strict=True):
        if column.chat is None and isinstance(cell, dict | list):
            raise InputError(f"Column {column.name!r} must hold one value; got {cell!r:.80}.")
    return cells


def _with_request_named(schema: Schema, record: Record) -> Record:
    """Put a record that is itself a request under its column's name.

    So a request keeps its settings even if the column is called "messages", as its own field is.
    """
    name = schema.chat_names[0]
    if isinstance(record, str) or not is_request(record):
        return record
    if isinstance(record, list):
        return {name: record}
    if name in record and name not in ("messages", "input", "text"):  # no field of a request
        return record
    others = {key: record[key] for key in schema.names if key != name and key in record}
    return others | {name: {key: value for key, value in record.items() if key not in others}}


def _values(names: list[str], record: Record, optional: Collection[str]) -> list[Any]:
    if isinstance(record, str):
        required = [name for name in names if name not in optional]
        record = {required[0]: record} if len(required) == 1 else [record]
    if isinstance(record, list) and len(record) == len(names):
        return [*record]
    if isinstance(record, list):
        raise InputError(
            f"A row must have {len(names)} values ({listed(names, 20)}); got {len(record)}."
        )
    try:
        return [record.get(name) if name in optional else record[name] for name in names]
    except KeyError as error:
        raise InputError(f"A row lacks the column {error}. Give null for no value.") from None
