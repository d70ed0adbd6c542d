"""Joining a table of scores to the calls that they judge."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.io.logs.columns import Log, as_quality
from gatewise.io.logs.exports import langfuse
from gatewise.io.logs.folders import read_tables
from gatewise.io.logs.names import match_models
from gatewise.io.tables import Kind, TableOptions
from gatewise.runtime.provenance import CallLayout


@dataclass(frozen=True)
class ScoreTable:
    """The scores of a log, in a file or a folder."""

    path: Path
    log: Log
    layout: CallLayout
    options: TableOptions | None

    @property
    def join(self) -> Mapping[str, str]:
        """The columns that identify a call, and the call's field for each."""
        usual = langfuse.JOIN if self.layout.format == "langfuse" else {"id": "id"}
        return self.layout.join or usual

    def of(self, ids: pl.DataFrame, models: pl.Series) -> pl.Series:
        """Return each call's score: of several, the lowest, but for the reference the highest.

        `ids` has a row for each call, with the columns of `join`.
        """
        table, values = self._read()
        keys, score = pl.struct(list(self.join)).alias("key"), pl.col("score")
        scores = table.select(keys, score=values)
        extremes = scores.group_by("key").agg(lowest=score.min(), highest=score.max())
        calls = ids.select(keys, model=models)
        calls = calls.join(extremes, on="key", how="left", maintain_order="left")
        scored, names = calls.drop_nulls(["model", "lowest"]), listed(list(self.join))
        if scored.is_empty() and models.count():
            raise InputError(
                f"No score in {self.path} belongs to a call of the log, by {names}. Name the log's "
                "own `scores`, or other columns to `join` on."
            )
        if scored.n_unique(["key"]) < scored.n_unique(["key", "model"]):
            raise InputError(
                f"Calls to different models share their {names}, and would share a score. Add a "
                "column to `join` that tells them apart, such as model."
            )
        return calls["highest"].zip_with(models.eq_missing(self.log.models[-1]), calls["lowest"])

    def _read(self) -> tuple[pl.DataFrame, pl.Series]:
        """Return the rows that say which call they are about, and their scores."""
        name, by_name = str(self.log.quality), self.layout.format == "langfuse"
        kinds: dict[str, Kind] = dict.fromkeys(self.join, "text")
        kinds |= langfuse.SCORE_COLUMNS if by_name else {name: "infer"}
        table = read_tables(self.path, kinds, {}, self.options).drop_nulls(list(self.join))
        table = table.with_columns(
            match_models(table[column], self.log.models)
            for column, field in self.join.items()
            if field == "model"
        )
        if by_name:
            return table, langfuse.score_values(self.path, table, name)
        return table, as_quality(table[name])
