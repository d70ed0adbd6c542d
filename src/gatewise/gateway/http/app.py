"""The gateway's own paths, in front of the proxy."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

import msgspec
from litestar import Litestar, MediaType, Request, get, post

from gatewise.core.errors import FileFormatError
from gatewise.gateway.config import Config
from gatewise.gateway.figures.status import Status, read_status
from gatewise.gateway.http import metrics, page
from gatewise.gateway.http.proxy import PREFIX, Proxy
from gatewise.gateway.learning.feedback import Feedback, answers_of, take_feedback
from gatewise.gateway.service import Gateway
from gatewise.serve.http.access import AuthMiddleware
from gatewise.serve.http.errors import error_handlers
from gatewise.serve.http.run import announce, listen, run_on
from gatewise.serve.messages import Health, HttpError, Receipt, decode
from gatewise.serve.settings import MAX_ROWS, Access

_OWN = (f"{PREFIX}/status", f"{PREFIX}/feedback", f"{PREFIX}/comparisons")
_FEEDBACK: msgspec.json.Decoder[Feedback | list[Feedback]] = msgspec.json.Decoder(
    Feedback | Annotated[list[Feedback], msgspec.Meta(max_length=MAX_ROWS)]
)


def run(config: Config, access: Access) -> None:
    """Serve until the process is told to stop."""
    with listen(access.host, access.port) as listener:
        app = make_app(Gateway(config), access)
        announce(listener, access.host, config.path, config.ledger)
        run_on(listener, app)


def make_app(gateway: Gateway, access: Access) -> AuthMiddleware:
    """Return the ASGI application. It runs the gateway's background work while it serves."""

    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        task = asyncio.create_task(gateway.run())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    proxy = Proxy(gateway.route_for, gateway.upstream_for, access.max_body)
    own = Litestar(
        _handlers(gateway),
        lifespan=[lifespan],
        exception_handlers=error_handlers(Counter(), access.max_body),
        request_max_body_size=access.max_body,
        logging_config=None,
        openapi_config=None,
    )

    async def app(scope: Any, receive: Any, send: Any) -> None:
        path = scope.get("path", "")
        is_relayed = path.startswith(f"{PREFIX}/") and not path.startswith(_OWN)
        await (proxy if is_relayed else own)(scope, receive, send)

    return AuthMiddleware(app, access.token, access.max_body)


def _handlers(gateway: Gateway) -> list[Any]:
    thread = gateway.thread

    async def current() -> Status:
        await thread.run(lambda: None)  # so that all earlier requests are in it
        try:
            status = await asyncio.to_thread(read_status, gateway.config)
        except (OSError, sqlite3.Error, FileFormatError) as error:
            raise HttpError(503, thread.problem or f"The ledger cannot be read: {error}") from None
        return msgspec.structs.replace(status, ledger_problem=thread.problem)

    @get("/v1/status")
    async def status() -> Status:
        return await current()

    @get("/", media_type=MediaType.HTML)
    async def home() -> str:
        return page.render(await current())

    @get("/metrics", media_type="text/plain; version=0.0.4")
    async def figures() -> str:
        return metrics.render(await current())

    @get("/health")
    async def health() -> Health:
        if thread.problem:
            raise HttpError(503, thread.problem)
        return Health("ok")

    @post("/v1/feedback", status_code=200)
    async def feedback(request: Request[Any, Any, Any]) -> Receipt | list[Receipt]:
        given = decode(_FEEDBACK, await request.body())
        items = given if isinstance(given, list) else [given]
        receipts = await thread.run(take_feedback, gateway.ledger, gateway.config, items)
        return receipts if isinstance(given, list) else receipts[0]

    @get("/v1/comparisons/{id:str}", media_type=MediaType.JSON)
    async def comparison(request: Request[Any, Any, Any]) -> bytes:
        return await thread.run(
            answers_of, gateway.ledger, gateway.config, request.path_params["id"]
        )

    return [status, home, figures, health, feedback, comparison]
