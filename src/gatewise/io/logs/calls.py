"""Reading a log with one row for each call."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from gatewise.core.checks import check_choice, check_number
from gatewise.core.errors import InputError
from gatewise.io.logs.columns import Log, as_quality
from gatewise.io.logs.exports import EXPORTS
from gatewise.io.logs.folders import files_of, read_tables
from gatewise.io.logs.names import match_models
from gatewise.io.logs.requests import in_one_spelling
from gatewise.io.logs.scores import ScoreTable
from gatewise.io.tables import Kind, TableOptions, read_records, spellings, tabulate
from gatewise.runtime.provenance import CallLayout

FORMATS = ("calls", *EXPORTS)
REQUEST = "request"  # The field that the gate reads unless the user names others.

# What a call may have. Each is in the field of that name, unless the layout names another.
_ROLES: dict[str, Kind] = {
    "id": "text",
    "request_id": "text",
    "model": "text",
    "time": "infer",
    "error": "text",
    "input_tokens": "number",
    "output_tokens": "number",
}
# The fields of these have options of their own.
_OUTCOMES: dict[str, Kind] = {"quality": "infer", "cost": "number", "confidence": "number"}


@dataclass(frozen=True)
class CallReader:
    """Reads the calls of a file, or of all files in a folder."""

    log: Log
    layout: CallLayout
    options: TableOptions | None

    def __post_init__(self) -> None:
        log, layout = self.log, self.layout
        check_choice("`format`", layout.format, FORMATS)
        for role in layout.fields:
            check_choice("Each key of `fields`", role, _ROLES)
        for model, prices in layout.token_prices.items():
            check_choice("Each key of `token_prices`", model, log.models)
            if len(prices) != 2:
                raise InputError(f"`token_prices` takes one for input and output; got {prices}.")
            for price in prices:
                check_number("Each of `token_prices`", price)
        if log.safe is not None or log.quality is None:
            raise InputError(
                "A log of calls needs `models`, and in `quality` the field of each call's score. "
                "If the scores are in another table, name that with `scores`."
            )
        for option in _OUTCOMES:
            if "{}" in (name := getattr(log, option) or ""):
                raise InputError(
                    f"In a log of calls `{option}` is a field, with no {{}}: {name!r}."
                )
        if layout.join and layout.scores is None:
            raise InputError("`join` says how `scores` meet the calls, and needs it.")

    def read(self, path: Path, columns: Mapping[str, Kind]) -> pl.DataFrame:
        """Return a row for each call, with a column for each role and outcome.

        Beside those are `failed`; in `logged_model` the name that `model` was matched from; and the
        struct `columns`.
        """
        log, layout = self.log, self.layout
        kinds, named = {**_ROLES, **_OUTCOMES}, self._named_fields()
        fields = {role: role for role in (*_ROLES, "cost")} | named
        if clash := set(columns) & {named.get(role) for role in ("model", "error", *_OUTCOMES)}:
            raise InputError(f"The field {min(clash)!r} cannot be a feature and have another role.")
        scores = None
        if layout.scores is not None:
            scores = ScoreTable(Path(layout.scores), log, layout, self.options)
        keys = {c: fields.get(key, key) for c, key in scores.join.items()} if scores else {}

        required: dict[str, Kind] = dict.fromkeys(keys.values(), "text")
        required |= {field: kinds[role] for role, field in named.items() if role != "error"}
        optional = {field: kinds[role] for role, field in fields.items()}
        rows = self._table(path, {**required, **columns}, optional)
        if "error" in named and named["error"] not in rows.columns:
            warnings.warn(f"{path}: no call has the field {named['error']!r}.", stacklevel=2)

        calls = rows.select(_field(rows, fields.get(role), role) for role in kinds)
        features = rows.select(list(columns))
        if layout.format == "calls":
            features = pl.DataFrame([in_one_spelling(column) for column in features])
        models = match_models(calls["model"], log.models)
        if scores is None:
            quality = as_quality(calls["quality"].alias(named["quality"]))
        else:
            ids = {c: models if key == fields["model"] else rows[key] for c, key in keys.items()}
            quality = scores.of(pl.DataFrame(ids), models)
        return calls.with_columns(
            model=models,
            logged_model=calls["model"],
            quality=quality,
            time=_in_order(path, calls["time"].alias(fields["time"])),
            failed=_is_error(calls["error"]),
            columns=features.to_struct(),
        )

    def _named_fields(self) -> dict[str, str]:
        """Return the field of the model, and of each role and outcome that the user has named."""
        log, layout = self.log, self.layout
        quality = None if layout.scores else log.quality
        outcomes = {"quality": quality, "cost": log.cost, "confidence": log.confidence}
        return {"model": "model", **layout.fields} | {k: v for k, v in outcomes.items() if v}

    def _table(
        self, path: Path, columns: Mapping[str, Kind], optional: Mapping[str, Kind]
    ) -> pl.DataFrame:
        if self.layout.format == "calls":
            return read_tables(path, columns, optional, self.options)
        records = chain.from_iterable(read_records(file, self.options) for file in files_of(path))
        calls = EXPORTS[self.layout.format](records, self.log.models)
        if (first := next(calls, None)) is None:
            raise InputError(f"{path} holds no call of `format={self.layout.format!r}`.")
        return tabulate(path, chain([first], calls), columns, optional, self.options)


def _field(rows: pl.DataFrame, field: str | None, role: str) -> pl.Expr:
    """Return a role's column, or an empty one if the log lacks it."""
    if field is not None and field in rows.columns:
        return pl.col(field).alias(role)
    return pl.lit(None, pl.String if _ROLES.get(role) == "text" else pl.Float64).alias(role)


def _in_order(path: Path, times: pl.Series) -> pl.Series:
    if times.dtype == pl.String and times.count():
        raise InputError(f"{path}: {times.name!r} must hold the calls' times, as dates or numbers.")
    return times


def _is_error(cells: pl.Series) -> pl.Series:
    """Anything counts as an error but an empty cell or object, and a word such as "false"."""
    said = cells.str.to_lowercase().replace_strict(spellings.FLAGS, default=True)
    return said & ~spellings.is_missing(cells) & ~cells.is_in(["{}", "[]"]).fill_null(True)
