"""An upstream's reply: read as far as a decision needs, and then relayed."""

import json
import math
import re
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress

from aiohttp import ClientError, ClientResponse

from gatewise.gateway.prices import Usage
from gatewise.gateway.protocols.base import Answer, Json, Protocol, encode
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.serve.messages import failure

# The statuses that blame the request itself, so that trying it again is of no use.
REJECTED = (400, 413, 422)
# Clients read these to retry and to report. No other header of an upstream's reaches them.
_RELAYED = (
    *("retry-after", "x-should-retry", "x-request-id", "request-id", "content-disposition"),
    *("x-ratelimit-", "anthropic-ratelimit-", "openai-processing-ms"),
)
_WHOLE_EVENTS = re.compile(rb".*(?:\n\r?\n|\r\r)", re.DOTALL)
_EVENT = re.compile(rb".*?(?:\n\r?\n|\r\r)", re.DOTALL)
_DATA = re.compile(rb"^data: ?([^\r\n]*)", re.MULTILINE)
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)
_CHARACTERS_A_TOKEN = 4
_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity


class Reply:
    """One call. A failure is a reply too, with a `status` of 400 or more and an error as `body`.

    Attributes:
        body: All of a whole reply, or the events of a stream that have been read.
        may_be_billed: False until the request is sent, and once the upstream has refused it.
    """

    def __init__(self, endpoint: Endpoint, protocol: Protocol) -> None:
        self.endpoint, self.protocol, self.answer = endpoint, protocol, Answer()
        self.status, self.media_type, self.body = 0, "application/json", b""
        self.headers: dict[str, str] = {}
        self.may_be_billed, self.n_bytes_sent = False, 0
        self._added: Collection[str] = ()
        self._response: ClientResponse | None = None
        self._events: AsyncIterator[bytes] | None = None

    @property
    def is_stream(self) -> bool:
        return self._events is not None

    @property
    def problem(self) -> str:
        """Why this is no answer, or "". It never quotes the upstream, which may quote a prompt."""
        answer = self.answer
        if self.status != 200:
            return f"failed with status {self.status}"
        if answer.error:
            return "ended in an error"
        if self.was_cut_short:
            return "is longer than max_output or the daily budget allows"
        return answer.refusal or ("" if answer.has_begun or answer.calls else "is empty")

    @property
    def was_cut_short(self) -> bool:
        """Whether a limit on tokens ended it that the client did not set."""
        return self.answer.is_cut_off and any(n in self._added for n in self.protocol.limit_fields)

    @property
    def usage(self) -> Usage:
        """The upstream's count of tokens, or for want of one an estimate from the text."""
        written = self.answer.n_characters // _CHARACTERS_A_TOKEN
        if (counted := self.answer.usage) is None:
            read = self.n_bytes_sent // _CHARACTERS_A_TOKEN
            return Usage(read, written) if self.may_be_billed else Usage()
        if self.answer.is_finished:
            return counted
        return counted._replace(output=max(counted.output, written))

    @property
    def is_estimated(self) -> bool:
        return self.may_be_billed and not (self.answer.usage and self.answer.is_finished)

    @property
    def cost(self) -> float:
        return self.endpoint.cost_of(self.usage)

    @property
    def confidence(self) -> float | None:
        """How sure the model was, if it said."""
        logprobs, measure = self.answer.logprobs, self.endpoint.confidence or "mean"
        if not logprobs or measure == "none":
            return None
        logprobs = [max(logprob, _LEAST_LOGPROB) for logprob in logprobs]
        mean = sum(logprobs) / len(logprobs)
        measures = {"mean": mean, "sum": sum(logprobs), "min": min(logprobs)}
        return measures.get(measure, math.exp(min(mean, 0)))

    async def receive(
        self, response: ClientResponse, added: Collection[str], enough: Callable[[Answer], bool]
    ) -> None:
        """Read a whole reply, or a stream until there is `enough`, less the `added` fields."""
        self._response, self._added, self.status = response, added, response.status
        self.media_type = response.headers.get("content-type", self.media_type).partition(";")[0]
        self.headers = relayed_headers(response)
        if self.status == 200 and self.media_type == "text/event-stream":
            self._events, held = self._read_events(response), []
            async for events in self._events:
                held.append(events)
                if enough(self.answer) or self.answer.error or self.answer.refusal:
                    break
            self.body = b"".join(held)
            return
        self.may_be_billed = self.status == 200
        self.body = await response.read()
        if self.status >= 400:
            self.body = without_key(self.body, self.endpoint)
            return
        self._read_whole()
        if self.status != 200 or not self.answer.is_finished:
            self.fail(502, f"gave no completion (status {self.status})")
        elif self.answer.error:
            self.may_be_billed = self.answer.usage is not None
            self.fail(502, f"gave an error: {self.answer.error}")

    async def rest(self) -> AsyncIterator[bytes]:
        """Yield the events of a stream that follow the `body`."""
        if self._events is not None:
            async for events in self._events:
                yield events

    def fail(self, status: int, what: str) -> None:
        self.close()
        self.status, self.media_type, self._events = status, "application/json", None
        self.body = without_key(failure(status, self._sentence(what)), self.endpoint)

    def close(self) -> None:
        """Hang up, unless the reply was read to its end: then its connection is used again."""
        if self._response is not None:
            self._response.release()

    def _read_whole(self) -> None:
        reply = None
        try:
            reply = json.loads(self.body)
            self.protocol.read(reply, self.answer)
            if self._added:
                self.body = encode(self.protocol.without(reply, self._added))
        except _MALFORMED:  # a client may make more of the reference's reply than we do
            self.answer.is_finished, self.answer.refusal = isinstance(reply, dict), "is malformed"

    async def _read_events(self, response: ClientResponse) -> AsyncIterator[bytes]:
        """Yield whole events only, so that an error can follow wherever the stream breaks off."""
        held = b""
        with suppress(ClientError, TimeoutError):
            async for chunk in response.content.iter_any():
                held += chunk
                if whole := _WHOLE_EVENTS.match(held):
                    held = held[whole.end() :]
                    yield b"".join(map(self._read_event, _EVENT.findall(whole[0])))
        if held.strip():  # a last event may lack its blank line
            last = self._read_event(held + b"\n\n")
            if self.answer.is_finished:
                yield last
        if not self.answer.is_finished and not self.answer.error:
            self.answer.error = f"{self.endpoint.title}'s stream broke off."
            yield self.protocol.error_event(self.answer.error)

    def _read_event(self, event: bytes) -> bytes:
        """Add an event to the answer, and return it as the client is to get it."""
        data = b"\n".join(_DATA.findall(event))
        if data.strip() == b"[DONE]":
            self.answer.is_finished = True
        elif data:
            with suppress(*_MALFORMED):
                payload: Json = json.loads(data)
                self.protocol.read_event(payload, self.answer)
                if self._added:
                    kept = self.protocol.without(payload, self._added)
                    start = event[: event.index(b"data:")]
                    event = b"" if kept is None else b"%sdata: %s\n\n" % (start, encode(kept))
        return without_key(event, self.endpoint) if self.answer.error else event

    def _sentence(self, what: str) -> str:
        text = f"{self.endpoint.title} {what.removesuffix('.')}."
        return text.encode(errors="replace").decode()


def relayed_headers(response: ClientResponse) -> dict[str, str]:
    named = ((name.lower(), text) for name, text in response.headers.items())
    return {name: text for name, text in named if name.startswith(_RELAYED)}


def without_key(text: bytes, endpoint: Endpoint) -> bytes:
    """Some upstreams quote the key in an error. A placeholder such as "x" is left alone."""
    return text.replace(endpoint.key.encode(), b"[key]") if len(endpoint.key) > 5 else text
