"""Calls for comparisons and judging, within the daily budget."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gatewise.gateway.learning.records import charge_for
from gatewise.gateway.ledger import Account, Purpose, today
from gatewise.gateway.ledger_thread import LedgerThread
from gatewise.gateway.request import Request
from gatewise.gateway.upstream.added_fields import LEAST_LIMIT
from gatewise.gateway.upstream.client import Upstream
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.gateway.upstream.reply import Reply


class Quote(NamedTuple):
    """The most that the `request` can cost, with a `limit` on its tokens added to it."""

    dollars: float
    request: Request
    limit: int | None


class Budget:
    """The most that a call can cost is set aside before it is made, and stays so after a crash."""

    def __init__(self, thread: LedgerThread, daily: float) -> None:
        self._thread, self._ledger, self._daily = thread, thread.ledger, daily
        self.has_changed = asyncio.Event()

    def allows(self, endpoint: Endpoint, request: Request) -> bool:
        """Tell whether a whole day's budget would pay for asking this model."""
        assert endpoint.price is not None
        return endpoint.price.at_most(request.most_tokens, LEAST_LIMIT) <= self._daily

    def quote(self, endpoint: Endpoint, request: Request, longest: int) -> Quote:
        """Bound a call's cost. `longest` is the characters of another answer to the request."""
        price, body, fields = endpoint.price, request.body, request.protocol.limit_fields
        assert price is not None
        n_choices = n if isinstance(n := body.get("n"), int) and n > 0 else 1
        reading, writing = price.at_most(request.most_tokens, 0), price.at_most(0, n_choices)
        affordable = (
            max((self._daily - reading) / 2 / writing, LEAST_LIMIT) if writing else math.inf
        )
        own = max((n for n in map(body.get, fields) if isinstance(n, int)), default=0)
        if 0 < own <= affordable or not (writing or request.protocol.name == "messages"):
            return Quote(reading + own * writing, request, None)
        limit = int(min(own if own > 0 else max(endpoint.max_output, longest // 2), affordable))
        unlimited = {name: value for name, value in body.items() if name not in fields}
        return Quote(reading + limit * writing, replace(request, body=unlimited), limit)

    async def call(
        self,
        upstream: Upstream,
        quote: Quote,
        account: Account,
        purpose: Purpose,
        save: Callable[[Reply], None],
        logprobs: bool,
    ) -> None:
        """Make a call, and `save` its reply with its charge. Without the money, wait a while."""
        self.has_changed.clear()
        if (day := await self._thread.run(self._reserve, quote.dollars)) is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.has_changed.wait(), 30)
            return

        def settle(reply: Reply) -> None:
            if not reply.is_estimated:  # or else only the bound is sure
                self._ledger.use_budget(day, reply.cost - quote.dollars)
            self._ledger.charge([charge_for(reply, account, purpose)])

        def settle_and_save() -> None:
            settle(reply)
            save(reply)

        request, started = quote.request, list[Reply]()
        try:
            reply = await upstream.ask(
                request.protocol,
                request.body,
                request.headers,
                logprobs=logprobs,
                limit=quote.limit,
                on_start=started.append,
            )
        except BaseException:
            for unfinished in started:
                self._thread.submit(self._thread.in_transaction, settle, unfinished)
            raise
        await self._thread.write(settle_and_save)
        self.has_changed.set()

    def _reserve(self, dollars: float) -> str | None:
        day = today()
        if dollars and self._ledger.budget_used(day) + dollars > self._daily:
            return None
        with self._ledger.transaction():
            self._ledger.use_budget(day, dollars)
        return day
