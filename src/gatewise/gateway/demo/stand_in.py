"""A local server that speaks Chat Completions, says what it is told to, and keeps a bill."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from gatewise.gateway.prices import Price, Usage
from gatewise.gateway.protocols.base import Json


class Said(NamedTuple):
    """An answer. Each of its words is a token with this `logprob`."""

    text: str
    usage: Usage
    logprob: float | None = None


class StandIn:
    """`say` gives the answer to a request's body. `bills` are in dollars, by model."""

    def __init__(self, say: Callable[[Json], Said], prices: Mapping[str, Price]) -> None:
        self.say, self._prices = say, prices
        self.bills: Counter[str] = Counter()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Serve on a free port of this machine, and yield the base URL."""
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self.handle)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        said = self.answer(body)
        if body.get("stream"):
            return await stream(request, chunks(body, said))
        return web.json_response(completion(body, said))

    def answer(self, body: Json) -> Said:
        said = self.say(body)
        self.bills[body["model"]] += self._prices[body["model"]].of(said.usage)  # type: ignore[assignment]
        return said


def words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def completion(body: Json, said: Said) -> Json:
    message = {"role": "assistant", "content": said.text}
    choice = _choice(body, said, words(said.text), message=message, finish_reason="stop")
    return _frame(body, "chat.completion", [choice]) | {"usage": _usage(said)}


def chunks(body: Json, said: Said) -> Iterator[Json | str]:
    def chunk(tokens: list[str], delta: Json, ending: str | None = None) -> Json:
        choice = _choice(body, said, tokens, delta=delta, finish_reason=ending)
        return _frame(body, "chat.completion.chunk", [choice])

    yield chunk([], {"role": "assistant", "content": ""})
    yield from (chunk([word], {"content": word}) for word in words(said.text))
    yield chunk([], {}, "stop")
    if body.get("stream_options", {}).get("include_usage"):
        yield _frame(body, "chat.completion.chunk", []) | {"usage": _usage(said)}
    yield "[DONE]"


async def stream(
    request: web.Request,
    events: Iterator[Json | str],
    pause: Callable[[], Awaitable[object]] = lambda: asyncio.sleep(0),
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event)
        await response.write(f"{name}data: {data}\n\n".encode())
        await pause()
    return response


def _frame(body: Json, kind: str, choices: list[Json]) -> Json:
    return {
        "id": "stand-in",
        "object": kind,
        "created": 0,
        "model": body["model"],
        "choices": choices,
    }


def _choice(body: Json, said: Said, tokens: list[str], **fields: object) -> Json:
    if body.get("logprobs") and said.logprob is not None:
        listed = [{"token": t, "logprob": said.logprob, "top_logprobs": []} for t in tokens]
        fields["logprobs"] = {"content": listed}
    return {"index": 0, **fields}


def _usage(said: Said) -> Json:
    n_read, n_written = said.usage.input, said.usage.output
    return {
        "prompt_tokens": n_read,
        "completion_tokens": n_written,
        "total_tokens": n_read + n_written,
    }
