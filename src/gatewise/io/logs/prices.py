"""What each call cost: as logged, or from its tokens and their prices."""

import warnings
from collections.abc import Mapping

import polars as pl

from gatewise.io.model_names import listed_prices

# Dollars for a million tokens of input, and for a million of output.
TokenPrices = tuple[float, float]


def call_costs(
    calls: Mapping[str, pl.DataFrame], prices: Mapping[str, TokenPrices], zero_is_free: bool
) -> dict[str, tuple[pl.Series, str]]:
    """Return each model's costs and their source in words; nothing unless all models have some.

    Tools log a cost of 0 for a model whose price they lack, and for an answer from their cache.
    """
    found = {m: _costs(m, each, prices.get(m), zero_is_free) for m, each in calls.items()}
    unknown = [model for model, (costs, _) in found.items() if not costs.count()]
    if unknown and (len(unknown) < len(found) or any(map(_has_tokens, calls.values()))):
        warnings.warn(
            f"The costs of {unknown} are not known. Pass `prices`, or if the log counts tokens, "
            "`token_prices`.",
            stacklevel=2,
        )
    return {} if unknown else found


def _costs(
    model: str, calls: pl.DataFrame, given: TokenPrices | None, zero_is_free: bool
) -> tuple[pl.Series, str]:
    logged = calls["cost"] if zero_is_free else calls["cost"].replace(0, None)
    if given is not None and _has_tokens(calls):
        return _at(given, calls), f"its tokens, {_in_words(given)}"
    unpriced = calls.filter(logged.is_null())
    if _has_tokens(unpriced) and (found := listed_prices(model)):
        listed = found[:2]
        source = f"its tokens, {_in_words(listed)} as genai-prices lists them"
        costs = logged.fill_null(_at(listed, calls))
        return costs, f"as logged, or else {source}" if logged.count() else source
    return logged, "as logged"


def _has_tokens(calls: pl.DataFrame) -> bool:
    return bool(((calls["input_tokens"] > 0) & calls["output_tokens"].is_not_null()).any())


def _at(prices: TokenPrices, calls: pl.DataFrame) -> pl.Series:
    read = calls["input_tokens"].replace(0, None)  # A call that read nothing was not measured.
    return (prices[0] * read + prices[1] * calls["output_tokens"]) / 1e6


def _in_words(prices: TokenPrices) -> str:
    return f"at ${prices[0]:g} a million in and ${prices[1]:g} out"
