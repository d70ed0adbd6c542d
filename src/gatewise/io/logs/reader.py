"""Reading any log into one row for each request, with each model's quality and cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import polars as pl

from gatewise.core.errors import InputError
from gatewise.core.logged import check_quality_range
from gatewise.io.logs.calls import CallReader
from gatewise.io.logs.columns import Log, as_quality
from gatewise.io.logs.pairing import pair
from gatewise.io.logs.prices import call_costs
from gatewise.io.logs.requests import without_models
from gatewise.io.logs.summary import Summary
from gatewise.io.required import check_filled
from gatewise.io.tables import Kind, Others, TableOptions, read_table
from gatewise.runtime.provenance import CallLayout


@dataclass(frozen=True, eq=False)
class Requests:
    """A log with one row for each request, and no gaps in its outcomes.

    Attributes:
        X: The columns that were asked for, and the cheap models' confidences.
        quality: Each model's quality. A log of verdicts has the one column of `safe` instead.
        cost: Each model's cost, or None if the log does not tell.
        confidence: For each cheap model that has one, its column of X.
        summary: What was paired, left out and filled in. `describe()` gives it in words.
        versus: The column to compare with, if one was named.
    """

    X: pl.DataFrame
    quality: pl.DataFrame
    cost: pl.DataFrame | None
    confidence: dict[str, str]
    summary: Summary
    versus: pl.Series | None = None


@dataclass(frozen=True)
class LogReader:
    """Reads logs with a column for each model or, given `calls`, with a row for each call."""

    log: Log
    calls: CallLayout | None
    options: TableOptions | None

    def confidence_columns(self) -> dict[str, str]:
        log = self.log
        if self.calls is None or log.confidence is None:
            return log.confidence_columns()
        return {model: f"{log.confidence}_{model}" for model in log.models[:-1]}

    def outcome_kinds(self, models: Sequence[str]) -> dict[str, Kind]:
        """Return a table's columns that say how these models did, and how to read them."""
        log = self.log
        if self.calls is not None:
            return {}
        costs = log.cost_kinds(models)
        if log.safe is not None:
            return costs | {log.safe: "flag"}
        return costs | dict.fromkeys(log.quality_columns(models).values(), "infer")

    def read(
        self,
        path: Path,
        filled: Mapping[str, Kind],
        with_gaps: Mapping[str, Kind],
        *,
        others: Others = "skip",
        models: Sequence[str] | None = None,
    ) -> Requests:
        """Read the outcomes, and further columns as `read_filled` does.

        A log needs only the `models`, which end with the reference. A table's columns for the other
        models are read too if they are there.
        """
        log, prices, asked = self.log, self.log.price_by_model(), {**with_gaps, **filled}
        if log.versus is not None:
            with_gaps = {log.versus: "infer", **with_gaps}
        models = log.models if models is None else models
        if self.calls is None:
            X, quality, cost, summary = self._table(path, {**with_gaps, **filled}, others, models)
        else:
            X, quality, cost, summary = self._calls(path, filled, with_gaps, self.calls, models)
        check_filled(path, X, filled)
        if prices:
            cost = {model: pl.repeat(float(p), len(X), eager=True) for model, p in prices.items()}
        for what, columns in (("score", quality), ("cost", cost)):
            if empty := [name for name, values in columns.items() if not values.count()]:
                problem = f"{path} has no {what} for {empty[0]!r} in any of its requests."
                raise InputError(f"{problem}\n{summary.describe()}".rstrip())
        summary.unscored = {
            name: count
            for name, values in quality.items()
            if (count := values.null_count() - summary.failed.get(name, 0))
        }
        costs = pl.DataFrame(cost).fill_null(strategy="mean") if cost else None
        versus = None if log.versus is None else X[log.versus]
        X = X if log.versus is None or log.versus in asked else X.drop(log.versus)
        return Requests(
            X, self._without_gaps(quality), costs, self.confidence_columns(), summary, versus
        )

    def outcomes(self, requests: Requests) -> Any:
        """Return what a router takes: the column `safe`, or each model's quality."""
        quality = requests.quality
        return quality.to_dict() if self.log.safe is None else quality.to_series()

    def _without_gaps(self, quality: dict[str, pl.Series]) -> pl.DataFrame:
        """Give an empty score the value that is worst for the cheap model, since to drop its row
        could hide a violation: a cheap model's is the lowest there is, the reference's the highest.
        """
        scores = pl.DataFrame(quality)
        if self.log.safe is not None:
            return scores.fill_null(False)
        worst, best = check_quality_range(self.log.quality_range or (0.0, 1.0))
        seen = pl.concat(quality.values())
        worst, best = min(worst, cast(float, seen.min())), max(best, cast(float, seen.max()))
        return scores.with_columns(scores[:, -1].fill_null(best)).fill_null(worst)

    def _table(
        self, path: Path, columns: dict[str, Kind], others: Others, models: Sequence[str]
    ) -> tuple[pl.DataFrame, dict[str, pl.Series], dict[str, pl.Series], Summary]:
        log, outcomes = self.log, self.outcome_kinds(models)
        optional = self.outcome_kinds(log.models)
        rows = read_table(
            path, columns | outcomes, optional=optional, others=others, options=self.options
        )
        filled = {column.name for column in rows if column.count()}
        models = [m for m in log.models if m in models or filled >= self._columns_of(m)]
        rows = rows.with_columns(without_models(rows[name]) for name in columns)
        if log.safe is not None:
            quality = {log.safe: rows[log.safe]}
        else:
            quality = {m: as_quality(rows[name]) for m, name in log.quality_columns(models).items()}
        cost = {model: rows[name] for model, name in log.cost_columns(models).items()}
        return rows, quality, cost, Summary(models[-1] if models else None, len(rows))

    def _columns_of(self, model: str) -> set[str]:
        log = self.log
        patterns = log.quality_columns(log.models), log.cost_columns(log.models)
        return {columns[model] for columns in patterns if columns}

    def _calls(
        self,
        path: Path,
        filled: Mapping[str, Kind],
        features: Mapping[str, Kind],
        layout: CallLayout,
        models: Sequence[str],
    ) -> tuple[pl.DataFrame, dict[str, pl.Series], dict[str, pl.Series], Summary]:
        log, confidences = self.log, self.confidence_columns()
        content = {
            name: kind for name, kind in features.items() if name not in confidences.values()
        }
        calls = CallReader(log, layout, self.options).read(path, {**content, **filled})
        by_model, summary = pair(path, calls, models, list(content))
        X = by_model[log.models[-1]]["columns"].struct.unnest()
        X = X.with_columns(
            by_model[m]["confidence"].alias(confidences[m]) for m in models if m in confidences
        )
        summary.failed = {m: n for m, each in by_model.items() if (n := int(each["failed"].sum()))}
        costs = {}
        if not log.prices:
            costs = call_costs(by_model, layout.token_prices, zero_is_free=layout.format == "calls")
        summary.cost_sources = {model: source for model, (_, source) in costs.items()}
        quality = {model: each["quality"] for model, each in by_model.items()}
        return X, quality, {model: values for model, (values, _) in costs.items()}, summary
