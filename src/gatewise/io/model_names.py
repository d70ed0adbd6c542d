"""Which model a name stands for, and its listed prices."""

import re
from functools import lru_cache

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


def split_name(name: str) -> tuple[str | None, ...]:
    """Return a name's provider, its model and its date."""
    parts = _NAME.fullmatch(name.lower())
    assert parts is not None
    return parts.groups()


def listed_prices(model: str) -> tuple[float, float, float, float] | None:
    """Return dollars a million tokens of input, output, cache reads and cache writes, from the data
    inside the package genai-prices."""
    from genai_prices import Usage, calc_price  # Slow to import, and seldom needed.

    def price(*kinds: str) -> float:  # A thousand tokens are too few for a higher tier.
        usage, name = Usage(**{f"{kind}_tokens": 1000 for kind in kinds}), model.rpartition("/")[2]
        return float(1000 * calc_price(usage, name, provider_id=split_name(model)[0]).total_price)

    try:
        cached = price("input", "cache_read"), price("input", "cache_write")
        return price("input"), price("output"), *cached
    except LookupError:
        return None


def _agree(one: str, other: str) -> bool:
    pairs = zip(split_name(one), split_name(other), strict=True)
    return all(a == b or None in (a, b) for a, b in pairs)
