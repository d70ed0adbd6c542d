"""Tokens, and what they cost."""

from typing import Annotated, Any, NamedTuple, Self

from msgspec import Meta, Struct

from gatewise.io.model_names import listed_prices

Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class Usage(NamedTuple):
    """Counts of tokens. `input` leaves out those that were read from a cache or written to one."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def of_openai(cls, usage: dict[str, Any], input_name: str, output_name: str) -> Self:
        """Read OpenAI's counts, in which the input includes the cached tokens."""
        details = usage.get(f"{input_name}_details") or {}
        read, written = (int(details.get(n) or 0) for n in ("cached_tokens", "cache_write_tokens"))
        fresh = int(usage.get(input_name) or 0) - read - written
        return cls(max(fresh, 0), int(usage.get(output_name) or 0), read, written)


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars a million tokens. Cached ones cost as much as other input, unless stated."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def of(self, usage: Usage) -> float:
        """Return the dollars for a call."""
        return sum(count * rate for count, rate in zip(usage, self._rates, strict=True)) / 1e6

    def at_most(self, n_input: int, n_output: int) -> float:
        """Return the most that so many tokens can cost, however they are cached."""
        fresh, output, *cached = self._rates
        return (n_input * max(fresh, *cached) + n_output * output) / 1e6

    @property
    def _rates(self) -> tuple[float, ...]:
        cached = (self.input if r is None else r for r in (self.cache_read, self.cache_write))
        return self.input, self.output, *cached


def listed_price(model: str) -> Price | None:
    found = listed_prices(model)
    return None if found is None else Price(*found)
