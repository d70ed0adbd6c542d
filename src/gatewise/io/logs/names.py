"""Which of the user's models each name in a log stands for."""

import polars as pl

from gatewise.io.model_names import match_model


def match_models(logged: pl.Series, models: tuple[str, ...]) -> pl.Series:
    """Return `match_model` of each name."""
    matches = {name: match_model(name, models) for name in logged.drop_nulls().unique()}
    return logged.replace_strict(matches, default=None, return_dtype=pl.String)
