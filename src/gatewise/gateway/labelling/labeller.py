"""An OpenAI-compatible endpoint as a labeller: concurrent calls, retries, and a hard budget."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from gatewise.core.checks import check_count, check_number
from gatewise.core.errors import UpstreamError
from gatewise.gateway.labelling.pacing import Pace, backoff, retry_after
from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.protocols.base import Json, encode
from gatewise.gateway.upstream.client import Upstream
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.gateway.upstream.reply import REJECTED
from gatewise.gateway.upstream.reply import Reply as Response
from gatewise.jobs.label import Questions
from gatewise.labelling.items import key_of
from gatewise.labelling.journal import Journal, Reply
from gatewise.labelling.labellers import BudgetSpent, Labeller, Progress
from gatewise.stats.arrays import Ints

LONGEST_WAIT = 900.0
FEWEST_TO_JUDGE = 20  # replies, before a prompt counts as one that the model does not follow
QUOTED_CHARACTERS = 300

_CHAT = PROTOCOLS["chat"]
_TRANSIENT = (408, 409, 429)
_TEMPLATE_TOKENS = 100  # what a server may add to a request's own text


@dataclass(frozen=True)
class Traffic:
    """How an endpoint is called.

    Attributes:
        retries: How often a failed call is tried again before the job stops.
        temperature: None leaves it to the endpoint.
    """

    concurrency: int
    requests_per_minute: float | None
    retries: int
    temperature: float | None

    def __post_init__(self) -> None:
        check_count("`concurrency`", self.concurrency, 1)
        check_count("`retries`", self.retries)
        check_number("`requests_per_minute`", self.requests_per_minute or 0)
        check_number("`temperature`", self.temperature or 0)


class EndpointLabeller(Labeller):
    """Asks a model about each item. An unreadable reply is asked for once more, and then stands.

    A call starts only if the most that it can cost fits `max_dollars` and `max_calls`, beside
    those in flight. The journal knows a reply by all that was asked, so another model or prompt
    never reuses it.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        traffic: Traffic,
        questions: Questions,
        journal: Journal,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        setup = key_of(
            [endpoint.name, endpoint.model, questions.allowed.labels, traffic.temperature]
        )
        super().__init__(
            [key_of(setup + key) for key in questions.items.keys], journal, on_progress
        )
        self._endpoint, self._traffic, self._questions = endpoint, traffic, questions
        self.max_calls = self.max_dollars = math.inf
        self._pace = Pace(traffic.requests_per_minute)
        self._in_flight: dict[int, float] = {}  # the most that each item's call can cost
        self._n_settled, self._unreadable = 0, list[int]()  # in this run
        self._error: Exception | None = None

    def _fetch(self, items: Ints) -> None:
        asyncio.run(self._fetch_all(items))

    async def _fetch_all(self, items: Ints) -> None:
        upstream = Upstream(self._endpoint)
        try:
            # An item is left over if its call did not fit the budget beside those in flight.
            while len(items := self.unanswered(items)):
                calls_before, queue = self.calls, iter(items.tolist())
                n_workers = min(self._traffic.concurrency, len(items))
                await asyncio.gather(*(self._work(upstream, queue) for _ in range(n_workers)))
                if self._error is not None:
                    raise self._error
                if self.calls == calls_before:
                    raise BudgetSpent
        finally:
            await upstream.close()

    async def _work(self, upstream: Upstream, queue: Iterator[int]) -> None:
        """After an error no call starts, but those in flight are paid for and so may finish."""
        try:
            for item in queue:
                await self._settle(upstream, item)
        except BudgetSpent:
            return
        except (UpstreamError, OSError) as error:
            self._error = self._error or error

    async def _settle(self, upstream: Upstream, item: int) -> None:
        """Call until the item has a final reply."""
        while (earlier := self.reply_about(item)) is None or not earlier.final:
            unreadable = None if earlier is None else earlier.text
            response = await self._call(upstream, item, self._request(item, unreadable))
            if response.status == 200:
                reply = self._read(response, is_last_try=unreadable is not None)
            else:
                reply = await self._rejected(upstream, item, response)
            self.record([(item, reply)])
            self._watch(item, reply)

    async def _call(self, upstream: Upstream, item: int, request: Json) -> Response:
        """Return an answer or a rejection of this request, trying again after other failures."""
        n_failures, endpoint = 0, self._endpoint
        while True:
            await self._pace.turn()
            self._reserve(item, request)
            try:
                response = await upstream.ask(
                    _CHAT, request, logprobs=True, limit=endpoint.max_output
                )
            finally:
                del self._in_flight[item]
            if response.status == 200 or response.status in REJECTED:
                return response
            if response.may_be_billed:
                self._record_cost(item, response)
            n_failures += 1
            asked_wait = retry_after(response.headers)
            wait = backoff(n_failures) if asked_wait is None else asked_wait
            if n_failures > self._retries_after(response) or wait > LONGEST_WAIT:
                raise self._failure(response)
            if response.status == 429 or asked_wait is not None:
                self._pace.hold(wait)
            else:
                await asyncio.sleep(wait)

    def _retries_after(self, response: Response) -> int:
        if response.status < 500 and response.status not in _TRANSIENT:
            return 0
        may_be_wrong_url = response.status == 502 and self.calls == self.earlier_calls
        return min(self._traffic.retries, 2) if may_be_wrong_url else self._traffic.retries

    def _reserve(self, item: int, request: Json) -> None:
        """Count a call as in flight, if it may start. A token has at least one byte."""
        if self._error is not None:
            raise self._error
        price, n_bytes = self._endpoint.price, len(encode(request)) + _TEMPLATE_TOKENS
        most = price.at_most(n_bytes, self._endpoint.max_output) if price else 0.0
        dollars = self.dollars + sum(self._in_flight.values()) + most
        if dollars > self.max_dollars or self.calls + len(self._in_flight) >= self.max_calls:
            raise BudgetSpent
        self._in_flight[item] = most

    def _request(self, item: int, unreadable: str | None) -> Json:
        instruction = self._questions.allowed.instruction
        request = self._question(instruction, self._questions.prompt(item))
        if unreadable:
            turns = ("assistant", unreadable), ("user", instruction)
            request["messages"] += [{"role": role, "content": text} for role, text in turns]
        return request

    def _question(self, system: str, text: str) -> Json:
        temperature = self._traffic.temperature
        settings = {} if temperature is None else {"temperature": temperature}
        return _CHAT.question(system, text) | settings

    def _read(self, response: Response, is_last_try: bool) -> Reply:
        answer, text = response.answer, _storable(response.answer.text)
        is_whole = not (answer.is_cut_off or answer.refusal)
        label = self._questions.allowed.read(text) if is_whole else None
        if label is None:
            quoted = text.strip()[:QUOTED_CHARACTERS]
            return Reply(None, text=quoted, cost=response.cost, final=is_last_try)
        return Reply(label, response.confidence, cost=response.cost)

    async def _rejected(self, upstream: Upstream, item: int, response: Response) -> Reply:
        """A row that is too long, say, gets no label. But an endpoint may reject every request,
        as some do for want of credit, so a trivial one has to pass first."""
        probe = await self._call(upstream, item, self._question("Reply with one word.", "Say OK."))
        if probe.status != 200:
            raise self._failure(probe)
        return Reply(None, text=_complaint(response), cost=probe.cost)

    def _record_cost(self, item: int, response: Response) -> None:
        earlier = self.reply_about(item)
        text = None if earlier is None else earlier.text
        self.record([(item, Reply(None, text=text, cost=response.cost, final=False))])

    def _watch(self, item: int, reply: Reply) -> None:
        """Stop before a prompt that the model does not follow has cost much.

        The fault is then not the rows', so the next run asks about them again.
        """
        self._n_settled += reply.final
        if not reply.final or reply.label is not None:
            return
        self._unreadable.append(item)
        if self._n_settled >= FEWEST_TO_JUDGE and 2 * len(self._unreadable) > self._n_settled:
            self.record((each, Reply(None, calls=0, final=False)) for each in self._unreadable)
            raise UpstreamError(
                f"{self._endpoint.title} gave no label for {len(self._unreadable)} of "
                f"{self._n_settled} rows. Its last reply was {reply.text!r}. Change `prompt` or "
                "`labels`, or raise `max_tokens`."
            )

    def _failure(self, response: Response) -> UpstreamError:
        return UpstreamError(
            f"{self._endpoint.title} failed with {_complaint(response)!r}. The replies so far "
            "are kept, and the same command goes on from them."
        )


def _complaint(response: Response) -> str:
    """Return the status and the message of an error, which never holds the key."""
    message = response.body.decode(errors="replace")
    with suppress(msgspec.DecodeError, TypeError, KeyError):
        message = str(msgspec.json.decode(message)["error"]["message"])
    return f"status {response.status}: {message}"[:QUOTED_CHARACTERS]


def _storable(text: str) -> str:
    """Replace half a surrogate pair, which no file can hold."""
    return text.encode(errors="replace").decode()
