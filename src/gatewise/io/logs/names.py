"""Which of the user's models a name in a log stands for."""

import re
from functools import lru_cache

import polars as pl

_NAME = re.compile(r"(?:(.*)/)?(.*?)(?:-(\d{4}-\d\d-\d\d|\d{8}|\d{4}))?", re.DOTALL)


@lru_cache(maxsize=4096)
def match_model(logged: str, models: tuple[str, ...]) -> str | None:
    """Return the model of that name, or else the only one that differs by a provider or a date.

    Tools log an answer under the snapshot that gave it, and a failure under the name that was asked
    for. If these were two models, the failures would go uncounted.

    >>> match_model("openai/gpt-4o-2024-08-06", ("gpt-4o-mini", "gpt-4o"))
    'gpt-4o'
    """
    if logged in models:
        return logged
    alike = [model for model in models if _agree(logged, model)]
    return alike[0] if len(alike) == 1 else None


def match_models(logged: pl.Series, models: tuple[str, ...]) -> pl.Series:
    """Return `match_model` of each name."""
    matches = {name: match_model(name, models) for name in logged.drop_nulls().unique()}
    return logged.replace_strict(matches, default=None, return_dtype=pl.String)


def split_name(name: str) -> tuple[str | None, ...]:
    """Return a name's provider, its model and its date."""
    parts = _NAME.fullmatch(name.lower())
    assert parts is not None
    return parts.groups()


def _agree(one: str, other: str) -> bool:
    pairs = zip(split_name(one), split_name(other), strict=True)
    return all(a == b or None in (a, b) for a, b in pairs)
