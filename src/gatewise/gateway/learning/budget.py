"""Keeping comparisons and judging within the daily budget."""

import math
from typing import NamedTuple

from gatewise.gateway.endpoint import Endpoint
from gatewise.gateway.ledger import GatewayLedger, today
from gatewise.gateway.protocols.base import encode
from gatewise.gateway.request import Request

# No token is shorter than a byte, but a provider adds some, and fetches what a request links to.
_ADDED_TOKENS, _TOKENS_AN_ATTACHMENT = 512, 40_000
_LEAST_LIMIT = 64


class Quote(NamedTuple):
    """The most that a call can cost, if a `limit` on its tokens is added to it."""

    dollars: float
    limit: int | None


class Reservation(NamedTuple):
    day: str
    dollars: float


def quote(endpoint: Endpoint, request: Request, daily_budget: float, longest: int = 0) -> Quote:
    """Bound a call's cost. `longest` is the characters of another answer to the request."""
    price, body = endpoint.price, request.body
    assert price is not None
    n_attachments = len(request.chat.attachments) if request.chat else 0
    n_input = len(encode(body)) + _ADDED_TOKENS + n_attachments * _TOKENS_AN_ATTACHMENT
    n_choices = n if isinstance(n := body.get("n"), int) and n > 0 else 1
    limits = [n for n in map(body.get, request.protocol.limit_fields) if isinstance(n, int)]
    if limits and min(limits) > 0:
        return Quote(price.at_most(n_input, n_choices * max(limits)), None)
    if not price.output and request.protocol.name != "messages":
        return Quote(price.at_most(n_input, 0), None)
    affordable = daily_budget / 2 / price.at_most(0, n_choices) if price.output else math.inf
    limit = int(max(min(max(endpoint.max_output, longest // 2), affordable), _LEAST_LIMIT))
    return Quote(price.at_most(n_input, n_choices * limit), limit)


def reserve(ledger: GatewayLedger, dollars: float, daily_budget: float) -> Reservation | None:
    """Set dollars aside before a call, if today has them. After a crash they stay set aside."""
    day = today()
    if dollars and ledger.budget_used(day) + dollars > daily_budget:
        return None
    with ledger.transaction():
        ledger.use_budget(day, dollars)
    return Reservation(day, dollars)
