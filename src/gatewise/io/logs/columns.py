"""Logs of model calls: which columns hold each model's quality, cost and confidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.tables import Kind, spellings


@dataclass(frozen=True)
class Log:
    """A log of models that already ran. In a pattern, {} stands for a model's name.

    A log with a row for each call has fields in place of patterns.

    Args:
        models: The models, the reference last. More than two make a ladder.
        quality: The pattern of the columns with each model's correctness or score; {} if left out.
            With a row for each call, the field of its score.
        cost: The pattern of the columns, or the field, with each call's cost.
        prices: Instead of the cost columns, the cost of one call of each model.
        confidence: The pattern of the columns, or the field, with each cheap model's confidence,
            which makes it a cascade.
        safe: Instead of models, a column that says whether the cheap answer was good enough.
        labels: The column of each row's class, to keep its recall.
        quality_range: The worst and the best score, if they are not 0 and 1.
        versus: A column, such as the task, to compare with routing by it alone.
    """

    models: tuple[str, ...] = ()
    quality: str | None = None
    cost: str | None = None
    prices: tuple[float, ...] = ()
    confidence: str | None = None
    safe: str | None = None
    labels: str | None = None
    quality_range: tuple[float, float] | None = None
    versus: str | None = None

    def label_kinds(self) -> dict[str, Kind]:
        return {} if self.labels is None else {self.labels: "text"}

    def quality_columns(self, models: Sequence[str]) -> dict[str, str]:
        return _by_pattern("quality", self.quality or "{}", models)

    def cost_columns(self, models: Sequence[str]) -> dict[str, str]:
        return _by_pattern("cost", self.cost, models)

    def cost_kinds(self, models: Sequence[str]) -> dict[str, Kind]:
        return dict.fromkeys(self.cost_columns(models).values(), "number")

    def confidence_columns(self) -> dict[str, str]:
        """Return the column of each cheap model."""
        return _by_pattern("confidence", self.confidence, self.models[:-1])

    def price_by_model(self) -> dict[str, float]:
        if self.prices and (self.cost or len(self.prices) != len(self.models)):
            raise InputError(
                f"`prices` takes the place of `cost`, with a price for each of {list(self.models)}."
            )
        return dict(zip(self.models, self.prices, strict=False))


def as_quality(cells: pl.Series) -> pl.Series:
    """Return numbers or verdicts as numbers, with null where there is none."""
    if cells.dtype == pl.String:
        verdicts = cells.str.to_lowercase().replace_strict(
            spellings.FLAGS, default=None, return_dtype=pl.Boolean
        )
        if (verdicts.is_not_null() | spellings.is_missing(cells)).all():
            cells = verdicts
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        raise InputError(f"Column {cells.name!r} must hold numbers, or yes and no.")
    return cells.cast(pl.Float64)


def _by_pattern(option: str, pattern: str | None, models: Sequence[str]) -> dict[str, str]:
    if pattern is not None and "{}" not in pattern and len(models) > 1:
        raise InputError(f"`{option}` must have {{}} where a model's name goes; got {pattern!r}.")
    return {} if pattern is None else {model: pattern.replace("{}", model) for model in models}
