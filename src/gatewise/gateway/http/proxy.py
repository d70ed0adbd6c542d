"""The paths that go to upstreams, as an ASGI application."""

import asyncio
from collections.abc import AsyncIterable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp

from gatewise.core.errors import InputError
from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.protocols.base import Json, Protocol, encode
from gatewise.gateway.request import Request
from gatewise.gateway.route import Route
from gatewise.gateway.upstream.client import Upstream, why_unreachable
from gatewise.gateway.upstream.reply import relayed_headers, without_key
from gatewise.gateway.validation import parse_json
from gatewise.serve.http.access import too_large
from gatewise.serve.messages import HttpError, failure

PREFIX = "/v1"
_ROUTED_PATHS = {PREFIX + protocol.path: protocol for protocol in PROTOCOLS.values()}
# They say how a request is to be read. No other header of a client's reaches an upstream.
_DIALECT = ("anthropic-version", "anthropic-beta", "openai-beta")
_PASSED_THROUGH = (*_DIALECT, "content-type", "content-encoding", "accept", "idempotency-key")
_LONGEST_APP = 64


@dataclass(frozen=True)
class Proxy:
    """Routes the requests that name a route, and passes all others through.

    Attributes:
        route_for: Gives the route for a model's name, if it has one.
        upstream_for: Gives the upstream for any other request, or raises `HttpError`.
    """

    route_for: Callable[[str | None], Route | None]
    upstream_for: Callable[[str | None], Upstream]
    max_body: int

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            if (content := await self._read_body(receive)) is not None:
                await _unless_the_client_leaves(self._handle(scope, content, send), receive)
        except (HttpError, InputError) as error:
            status = getattr(error, "status", 400)
            await _respond(send, status, "application/json", {}, failure(status, str(error)))

    async def _read_body(self, receive: Any) -> bytes | None:
        content = bytearray()
        while (message := await receive())["type"] == "http.request":
            content += message.get("body", b"")
            if len(content) > self.max_body:
                raise HttpError(413, too_large(self.max_body))
            if not message.get("more_body"):
                return bytes(content)
        return None

    async def _handle(self, scope: Any, content: bytes, send: Any) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        path = scope["raw_path"].decode("latin-1").partition("?")[0]
        protocol = _ROUTED_PATHS.get(path.rstrip("/")) if scope["method"] == "POST" else None
        body = _as_json(content, is_required=protocol is not None)
        model = name if isinstance(name := body.get("model"), str) else None
        route = self.route_for(model)
        if route is not None and protocol is not None:
            await _answer(route, _request(protocol, body, headers), headers, send)
            return
        if protocol is not None:
            headers["content-type"] = "application/json"
        upstream = self.upstream_for(model) if route is None else route.reference
        if route is not None and model != upstream.endpoint.model:
            content = encode(body | {"model": upstream.endpoint.model})
        await _pass_through(upstream, scope, path, headers, content, send)


async def _answer(route: Route, request: Request, headers: Mapping[str, str], send: Any) -> None:
    chosen = route.chosen(request, headers.get("x-gatewise-upstream"))
    plan = route.plan(request)
    try:
        reply = await route.answer(plan, chosen)
        reply.answer.keeps_content = plan.is_compared
        is_reference = reply.endpoint is route.reference.endpoint
        own = plan.headers | {
            "x-gatewise-model": quote(reply.endpoint.model, safe="/:@+"),
            "x-gatewise-upstream": "reference" if is_reference else "surrogate",
            "x-gatewise-reason": plan.reason,
        }
        rest = reply.rest() if reply.is_stream else None
        relay = _respond(
            send, reply.status, reply.media_type, reply.headers | own, reply.body, rest
        )
        # Clients leave bad answers more often than good ones, and an audit must see them all.
        await (_to_its_end(relay) if plan.is_compared and not is_reference else relay)
    finally:
        for reply in plan.replies:
            reply.close()
        plan.finish()


async def _pass_through(
    upstream: Upstream, scope: Any, path: str, headers: Mapping[str, str], content: bytes, send: Any
) -> None:
    if not path.startswith(f"{PREFIX}/") or ".." in scope["path"].replace("\\", "/").split("/"):
        raise HttpError(404, f"There is no such path. Those of the upstreams begin with {PREFIX}/.")
    kept = {name: headers[name] for name in _PASSED_THROUGH if name in headers}
    path, query = path.removeprefix(PREFIX), scope["query_string"].decode("latin-1")
    try:
        response = await upstream.send(scope["method"], path, query, kept, content)
        error = await response.read() if response.status >= 400 else None
    except (TimeoutError, aiohttp.ClientError) as cause:
        status, what = why_unreachable(cause)
        raise HttpError(status, f"{upstream.endpoint.title} {what}.") from None
    async with response:
        media_type = response.headers.get("content-type", "application/json")
        own = relayed_headers(response) | {"x-gatewise-reason": "requested"}
        if "location" in response.headers:
            own["location"] = response.headers["location"]
        if error is not None:
            body, rest = without_key(error, upstream.endpoint), None
        else:
            body, rest = b"", response.content.iter_any()
        await _respond(send, response.status, media_type, own, body, rest)


def _as_json(content: bytes, is_required: bool) -> Json:
    """Return the fields of a body. One that need not be JSON may have none."""
    try:
        body = parse_json(content)
        if not isinstance(body, dict):
            raise ValueError("it is not an object")
    except ValueError as error:
        if is_required:
            raise InputError(f"The body is not the JSON that this path takes: {error}.") from None
        return {}
    return body


def _request(protocol: Protocol, body: Json, headers: Mapping[str, str]) -> Request:
    messages = body.get("messages")
    if protocol.name != "responses" and not (isinstance(messages, list) and messages):
        raise InputError("The body must have a list of messages, with at least one.")
    app = headers.get("x-gatewise-app", "")
    if len(app) > _LONGEST_APP or not (app.isascii() and app.isprintable()):
        raise InputError(f"X-Gatewise-App must be at most {_LONGEST_APP} characters of ASCII.")
    return Request(protocol, body, {n: headers[n] for n in _DIALECT if n in headers}, app)


async def _respond(
    send: Any,
    status: int,
    media_type: str,
    headers: Mapping[str, str],
    body: bytes,
    rest: AsyncIterable[bytes] | None = None,
) -> None:
    """Send a whole `body`, or a stream that goes on with the `rest`."""
    framing = {"cache-control": "no-cache"} if rest else {"content-length": str(len(body))}
    fields = {**headers, **framing, "content-type": media_type}
    encoded = [(name.encode(), text.encode("latin-1", "replace")) for name, text in fields.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    if rest is not None:
        await send({"type": "http.response.body", "body": body, "more_body": True})
        async for chunk in rest:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body", "body": b"" if rest else body})


async def _to_its_end(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


async def _unless_the_client_leaves(work: Coroutine[Any, Any, None], receive: Any) -> None:
    """Once its body is read, all that a client can still say is that it has gone."""
    working, leaving = asyncio.create_task(work), asyncio.create_task(receive())
    leaving.add_done_callback(lambda _: working.cancel())
    try:
        await working
    except asyncio.CancelledError:
        if not leaving.done():
            raise
    finally:
        leaving.cancel()
