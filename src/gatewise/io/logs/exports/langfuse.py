"""Langfuse's export to blob storage: its tables of observations and of scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.io.logs.requests import request_text
from gatewise.io.tables import Kind
from gatewise.io.tables.nested import Record, unpacked

JOIN = {"observation_id": "id"}
SCORE_COLUMNS: Mapping[str, Kind] = {"name": "text", "value": "number", "data_type": "text"}


def calls(records: Iterable[Record], models: Sequence[str]) -> Iterator[Record]:
    for record in records:
        if record.get("type") == "GENERATION":
            usage = unpacked(record.get("usage_details"))
            yield record | {
                "model": record.get("provided_model_name"),
                "request": request_text(record.get("input"), record.get("model_parameters")),
                "time": record.get("start_time"),
                "error": record.get("level") == "ERROR",
                "cost": record.get("total_cost"),
                "input_tokens": _tokens(usage, "input"),
                "output_tokens": _tokens(usage, "output"),
            }


def score_values(path: Path, scores: pl.DataFrame, name: str) -> pl.Series:
    """Return the value of each score that has this name, and null for the others."""
    named = scores["name"].eq_missing(name)
    if not named.any():
        names = listed(scores["name"].unique().sort().to_list())
        raise InputError(f"{path} has no score {name!r}. `quality` may be one of {names}.")
    if not scores["data_type"].filter(named).is_in(["NUMERIC", "BOOLEAN"]).all():
        raise InputError(f"{path}: the score {name!r} must be NUMERIC or BOOLEAN.")
    return scores["value"].set(~named, None)


def _tokens(usage: object, side: str) -> int | None:
    """Add up a side's kinds of tokens, such as `input` and `input_cached_tokens`."""
    if not isinstance(usage, dict):
        return None
    return sum(count for kind, count in usage.items() if side in kind and isinstance(count, int))
