"""The OpenAI-compatible paths: each chat goes to the surrogate or to the reference."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from litestar import Request, Response, get, post
from litestar.response import Stream
from msgspec import Meta, Raw, Struct

from gatewise.core.errors import InputError
from gatewise.serve.chat_rows import row_of
from gatewise.serve.http.batching import Batcher
from gatewise.serve.http.upstream import Answer, Upstream
from gatewise.serve.messages import Decision, HttpError, decode
from gatewise.serve.served_policy import ALARM, BELOW_THRESHOLD, ROUTED, SURROGATE_FAILED
from gatewise.serve.service import Service, log
from gatewise.serve.settings import ChatSettings


class ChatPart(Struct):
    type: str = ""


class ChatMessage(Struct):
    role: str
    content: str | list[ChatPart] | None = None


class ChatRequest(Struct):
    """A chat completion's request. All fields but `model` reach the upstream as they are."""

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]


class ChatModel(Struct):
    id: str
    created: int
    object: str = "model"
    owned_by: str = "gatewise"


class ChatModels(Struct):
    data: list[ChatModel]
    object: str = "list"


_REQUEST = msgspec.json.Decoder(ChatRequest)
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


class Proxy:
    """If anything fails before the first byte is sent, the reference answers."""

    def __init__(self, service: Service, settings: ChatSettings) -> None:
        self._service, self._also_route = service, settings.also_route
        self._surrogate, self._reference = map(Upstream, (settings.surrogate, settings.reference))
        self._decide: Batcher[Any, tuple[Decision, str]] = Batcher(self._route)
        names = dict.fromkeys(["gatewise", self._reference.model, self._surrogate.model])
        self._models = [ChatModel(name, int(time.time())) for name in names]

    async def close(self) -> None:
        await self._surrogate.close()
        await self._reference.close()

    def handlers(self) -> list[Any]:
        @post("/v1/chat/completions", status_code=200, opt={"body": ChatRequest})
        async def chat(request: Request[Any, Any, Any]) -> Response[Any]:
            """Create a chat completion, as OpenAI's API does."""
            return await self._chat(
                await request.body(), request.headers.get("x-gatewise-upstream")
            )

        @get("/v1/models")
        async def models() -> ChatModels:
            """List the models. A chat is routed whichever one it names."""
            return ChatModels(self._models)

        @get("/v1/models/{name:path}")
        async def model(request: Request[Any, Any, Any]) -> ChatModel:
            """Describe one model."""
            name = request.path_params["name"].removeprefix("/")
            for known in self._models:
                if known.id == name:
                    return known
            raise HttpError(404, f"There is no model {name!r}.")

        return [chat, models, model]

    async def _chat(self, body: bytes, chosen: str | None) -> Response[Any]:
        decode(_REQUEST, body)  # refuses what is no chat
        fields = decode(_FIELDS, body)
        if chosen is not None:
            for upstream in (self._surrogate, self._reference):
                if upstream.side == chosen:
                    return self._relay(upstream, await upstream.ask(fields), None, "requested")
            raise InputError(f"X-Gatewise-Upstream must be surrogate or reference; got {chosen!r}.")
        decision, why = await self._choose(body)
        if decision is not None and decision.routed:
            answer = await self._surrogate.ask(fields)
            if answer.is_good:
                return self._relay(self._surrogate, answer, decision, why)
            if answer.rest is not None:
                await answer.rest.aclose()
            why = SURROGATE_FAILED
            log.warning(
                "The surrogate failed (status %d), so the reference answers.", answer.status
            )
            with suppress(HttpError):
                self._service.escalate(decision)
        return self._relay(self._reference, await self._reference.ask(fields), decision, why)

    async def _choose(self, body: bytes) -> tuple[Decision | None, str]:
        try:
            try:
                row = row_of(json.loads(body), self._service.policy, self._also_route)
                if row is None:
                    return self._service.bypass("uncalibrated-kind"), "uncalibrated-kind"
                return (await self._decide([row]))[0]
            except HttpError:
                raise
            except Exception as error:  # its message could quote the prompt
                log.error("The gate failed (%s), so the reference answers.", type(error).__name__)
                return self._service.bypass("gate-failed"), "gate-failed"
        except HttpError:
            return None, "ledger-failed"

    def _route(self, rows: list[Any]) -> list[tuple[Decision, str]]:
        otherwise = ALARM if self._service.served["router"].supervisor.alarm else BELOW_THRESHOLD
        decisions = self._service.route(rows, chat=True)
        return [(decision, ROUTED if decision.routed else otherwise) for decision in decisions]

    def _relay(
        self, upstream: Upstream, answer: Answer, decision: Decision | None, why: str
    ) -> Response[Any]:
        self._service.counts["chats", why] += 1
        headers = answer.headers | {
            "x-gatewise-upstream": upstream.side,
            "x-gatewise-model": quote(upstream.model, safe="/:@+"),
            "x-gatewise-reason": why,
        }
        if decision is not None:
            headers["x-gatewise-decision-id"] = decision.id
            headers["x-gatewise-audit"] = "true" if decision.audit else "false"
        kind: dict[str, Any] = {"status_code": answer.status, "media_type": answer.media_type}
        if answer.rest is None:
            return Response(answer.body, headers=headers, **kind)
        return Stream(_joined(answer), headers=headers | {"cache-control": "no-cache"}, **kind)


async def _joined(answer: Answer) -> AsyncIterator[bytes]:
    assert answer.rest is not None
    async with aclosing(answer.rest) as rest:
        yield answer.body
        async for events in rest:
            yield events
