"""Completing comparisons off the requests' path: the missing answers, and then the verdicts."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from gatewise.gateway.config import EXACT, FEEDBACK, Config, LearningConfig, RouteConfig
from gatewise.gateway.learning import judges
from gatewise.gateway.learning.budget import Budget
from gatewise.gateway.learning.feedback import verdict_from
from gatewise.gateway.learning.judges import Content
from gatewise.gateway.learning.records import outcome_of
from gatewise.gateway.ledger import Account, Comparison, GatewayLedger, Outcome, Purpose
from gatewise.gateway.ledger_thread import LedgerThread
from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.request import Request
from gatewise.gateway.upstream.client import Upstream
from gatewise.gateway.upstream.reply import REJECTED, Reply
from gatewise.serve.messages import HttpError
from gatewise.serve.service import PAUSE, log

# Seconds before each further try. An outage of the reference or the judge is waited out longer.
WAITS, CHEAP_WAITS = (1, 4, 16, 64, 256, 1024), (1, 4)
_DELIVERY = ("stream", "stream_options")
_SECONDS_TO_STOP, _SECONDS_IF_TOO_DEAR = 10, 3600


class Comparer:
    """Works through the ledger's waiting comparisons. Each paid reply is stored as it comes.

    `on_verdicts` gets each finished comparison, on the ledger's thread.
    """

    def __init__(
        self,
        config: Config,
        thread: LedgerThread,
        budget: Budget,
        upstreams: Mapping[str, Upstream],
        on_verdicts: Callable[[Comparison], None],
    ) -> None:
        self._config, self._budget, self._upstreams = config, budget, upstreams
        self._learning = config.learning or LearningConfig()
        self._thread, self._on_verdicts = thread, on_verdicts
        self._ledger: GatewayLedger = thread.ledger
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running: dict[int, asyncio.Task[None]] = {}
        self._has_work = asyncio.Event()

    def wake(self) -> None:
        """Say that there is work, from any thread."""
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._has_work.set)

    async def run(self) -> None:
        """Go on until cancelled, and then give the calls under way a moment to finish."""
        most, self._loop = self._learning.concurrency, asyncio.get_running_loop()
        try:
            while True:
                self._has_work.clear()
                with suppress(HttpError):
                    for id in await self._thread.run(self._ledger.due, 2 * most):
                        if id not in self._running and len(self._running) < most:
                            self._running[id] = asyncio.create_task(self._work_on(id))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_work.wait(), 0.5)
        finally:
            self._loop = None
            self._budget.has_changed.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*self._running.values()), _SECONDS_TO_STOP)

    async def _work_on(self, id: int) -> None:
        try:
            while self._loop is not None:
                row = await self._thread.run(self._ledger.comparison, id)
                if row is None or row.due is None or row.due > time.time():
                    break
                await self._next_step(row)
        except HttpError:  # the ledger's fault, and not this comparison's
            await asyncio.sleep(PAUSE)
        except Exception as error:  # its message could quote the prompt
            log.error("A comparison failed (%s), and will be tried again.", type(error).__name__)
            await self._thread.write(self._after_a_fault, id)
        finally:
            del self._running[id]
            self._has_work.set()

    async def _next_step(self, row: Comparison) -> None:
        route = self._config.routes[row.route]
        if missing := [name for name in route.models if name not in row.outcomes]:
            await self._shadow(row, route, missing[0])
        elif unjudged := [name for name in route.cheap if row.outcomes[name].degradation is None]:
            await self._judge(row, route, unjudged[0])
        else:
            await self._thread.run(self._finish, row)

    async def _shadow(self, row: Comparison, route: RouteConfig, model: str) -> None:
        body = {name: value for name, value in row.request.body.items() if name not in _DELIVERY}
        request, is_cheap = replace(row.request, body=body), model != route.reference

        def save(reply: Reply) -> None:
            self._ledger.add_outcome(row.id, model, outcome_of(reply, request, is_cheap))
            self._ledger.add_text(row.id, "answer", model, Content.of(reply.answer))

        await self._call(row, model, request, "shadow", save, is_cheap)

    async def _judge(self, row: Comparison, route: RouteConfig, model: str) -> None:
        def record(verdict: float, why: str, problem: str = "") -> None:
            outcome = row.outcomes[model]
            outcome = outcome._replace(degradation=verdict, problem=outcome.problem or problem)
            self._ledger.add_outcome(row.id, model, outcome)
            self._ledger.add_text(row.id, "explanation", model, why)

        if settled := self._verdict_for_free(row, route, model):
            await self._thread.write(record, *settled)
        elif route.judge == FEEDBACK:
            await self._thread.write(self._await_feedback, row)
        else:
            await self._ask_judge(row, route, model, record)

    def _verdict_for_free(
        self, row: Comparison, route: RouteConfig, model: str
    ) -> tuple[float, str] | None:
        """Return the verdict and its reason, unless a judge has yet to give one."""
        for name in (model, route.reference):
            if problem := row.outcomes[name].problem:
                return 1.0, f"The reply of {name} {problem}."
        ours, theirs = (Content(*row.texts["answer", name]) for name in (model, route.reference))
        if ours == theirs or (route.judge == EXACT and judges.are_equal(ours, theirs)):
            return 0.0, "The answers are the same."
        if route.judge == EXACT:
            return 1.0, "The answers differ."
        if route.judge != FEEDBACK:
            return None
        if (verdict := verdict_from(row, model, route.reference)) is not None:
            return verdict, "By the application's feedback."
        is_late = time.time() >= row.time + self._learning.max_wait
        return (1.0, "No feedback came in time.") if is_late else None

    async def _ask_judge(
        self, row: Comparison, route: RouteConfig, model: str, record: Callable[..., None]
    ) -> None:
        judge, asked = self._upstreams[str(route.judge)].endpoint, row.request
        protocol = asked.protocol
        if not (judge.speaks(protocol.name) and (judge.protocols or judge.name in route.models)):
            protocol = PROTOCOLS[judge.protocols[0] if judge.protocols else "chat"]
        if protocol is not asked.protocol and asked.chat and asked.chat.attachments:
            await self._thread.write(record, 1.0, "The judge cannot be shown the attachments.")
            return
        cheap_is_a = random.random() < 0.5
        order = (model, route.reference) if cheap_is_a else (route.reference, model)
        a, b = (Content(*row.texts["answer", name]) for name in order)
        request = Request(protocol, judges.question(protocol, asked, a, b, route.rubric))

        def save(reply: Reply) -> None:
            if reply.problem:
                problem = f"got no verdict, as the judge's {reply.problem}"
                record(1.0, f"It {problem}.", problem)
            elif (verdict := judges.read_verdict(reply.answer.text, cheap_is_a)) is None:
                record(1.0, f"The judge said: {reply.answer.text}", "got an unreadable verdict")
            else:
                record(verdict[0], f"(A is {order[0]}.) {verdict[1]}")

        await self._call(row, judge.name, request, "judge", save)

    async def _call(
        self,
        row: Comparison,
        model: str,
        request: Request,
        purpose: Purpose,
        save: Callable[[Reply], None],
        is_cheap: bool = False,
    ) -> None:
        """Make a call and `save` its reply, unless the budget or a failure puts it off."""
        upstream, waits = self._upstreams[model], CHEAP_WAITS if is_cheap else WAITS
        answers = [text[0] for (kind, _), text in row.texts.items() if kind == "answer"]
        quote = self._budget.quote(upstream.endpoint, request, max(map(len, answers), default=0))

        def take(reply: Reply) -> None:
            if reply.status not in (200, *REJECTED) and row.tries < len(waits):
                self._put_off(row.id, waits[row.tries], row.tries + 1)
            else:
                self._ledger.update(row.id, tries=0)
                save(reply)

        if quote.dollars > self._learning.daily_budget:  # it waits for a larger one
            await self._thread.write(self._put_off, row.id, _SECONDS_IF_TOO_DEAR, row.tries)
        else:
            account = Account(row.route, row.app, row.setup)
            await self._budget.call(upstream, quote, account, purpose, take, logprobs=is_cheap)

    def _put_off(self, id: int, seconds: float, tries: int) -> None:
        self._ledger.update(id, due=time.time() + seconds, tries=tries)

    def _await_feedback(self, row: Comparison) -> None:
        """Put a comparison off, unless feedback has come since it was read."""
        if (now := self._ledger.comparison(row.id)) is not None and now.texts == row.texts:
            self._ledger.update(row.id, due=row.time + self._learning.max_wait)

    def _finish(self, row: Comparison) -> None:
        """A request that every model rejects has no answer to lose, and leaves the sample."""
        is_invalid = all(outcome.status in REJECTED for outcome in row.outcomes.values())
        with self._ledger.transaction(durable=True):
            if is_invalid:
                self._ledger.erase([row.id])
            else:
                self._ledger.update(row.id, state="judged", due=None)
        if not is_invalid:
            self._on_verdicts(row)

    def _after_a_fault(self, id: int) -> None:
        """A comparison that keeps failing counts against the cheap models, rather than block."""
        if (row := self._ledger.comparison(id)) is None:
            return
        self._put_off(id, WAITS[min(row.tries, len(WAITS) - 1)], row.tries + 1)
        for name in self._config.routes[row.route].models if row.tries >= len(WAITS) else ():
            outcome = row.outcomes.get(name, Outcome())
            if outcome.degradation is None:
                self._ledger.add_outcome(id, name, outcome._replace(problem="could not be handled"))
