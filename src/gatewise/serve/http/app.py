"""The HTTP paths."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar, MediaType, Request, get, post
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from msgspec import UNSET
from prometheus_client import generate_latest

from gatewise.serve.http import page
from gatewise.serve.http.access import AuthMiddleware
from gatewise.serve.http.batching import Batcher
from gatewise.serve.http.errors import error_handlers
from gatewise.serve.http.metrics import registry_of
from gatewise.serve.http.openapi import describe_bodies
from gatewise.serve.maintenance import Maintenance
from gatewise.serve.messages import (
    Ask,
    ChatRowsRequest,
    ChatStepRequest,
    Decision,
    Decisions,
    Feedback,
    FeedbackRequest,
    Health,
    HttpError,
    IntervalDecision,
    IntervalDecisions,
    IntervalsRequest,
    Receipt,
    RowsRequest,
    SetDecision,
    SetDecisions,
    SetsRequest,
    Status,
    StepRequest,
    decode,
    rows_of,
)
from gatewise.serve.service import Service

AnyRequest = Request[Any, Any, Any]

# Handlers decode their own bodies, which is strict about types and quicker than Litestar's two
# passes. `opt={"body": ...}` tells the OpenAPI description what they take.
_ROWS = msgspec.json.Decoder(RowsRequest)
_STEP = msgspec.json.Decoder(StepRequest)
_CHAT_ROWS = msgspec.json.Decoder(ChatRowsRequest)
_CHAT_STEP = msgspec.json.Decoder(ChatStepRequest)
_INTERVALS = msgspec.json.Decoder(IntervalsRequest)
_SETS = msgspec.json.Decoder(SetsRequest)
_FEEDBACK: msgspec.json.Decoder[Feedback | list[Feedback]] = msgspec.json.Decoder(FeedbackRequest)


def make_app(service: Service) -> AuthMiddleware:
    """Return the ASGI application. It closes the service when it shuts down."""
    settings, maintenance = service.settings, Maintenance(service)
    proxy = settings.chat

    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        task = asyncio.create_task(maintenance.run())
        yield
        task.cancel()
        if proxy is not None:
            await proxy.close()
        service.close()

    handlers = [*_deciding(service), *_reporting(service, maintenance)]
    app = Litestar(
        handlers + (proxy.handlers(service) if proxy else []),
        lifespan=[lifespan],
        exception_handlers=error_handlers(service.counts, settings.access.max_body),
        request_max_body_size=settings.access.max_body,
        logging_config=None,
        openapi_config=OpenAPIConfig(
            "gatewise",
            version("gatewise"),
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
        ),
    )
    describe_bodies(app)
    return AuthMiddleware(app, settings.access.token, settings.access.max_body)


def _deciding(service: Service) -> list[Any]:
    routes: Batcher[Any, Decision] = Batcher(service.route)
    answers: Batcher[Any, Decision] = Batcher(partial(service.route, answer=True))
    make_sets, make_intervals = Batcher(service.sets), Batcher(service.intervals)
    take_feedback = Batcher(service.feedback)

    def read_rows(body: bytes) -> RowsRequest | ChatRowsRequest:
        return decode(_CHAT_ROWS, body) if service.reads_chats else decode(_ROWS, body)

    def read_step(body: bytes) -> StepRequest | ChatStepRequest:
        return decode(_CHAT_STEP, body) if service.reads_chats else decode(_STEP, body)

    @post("/v1/route", status_code=200, opt={"body": RowsRequest | ChatRowsRequest})
    async def route(request: AnyRequest) -> Decision | Decisions:
        """Say for each row whether the surrogate may answer."""
        asked = read_rows(await request.body())
        made = await routes(rows_of(asked))
        return made[0] if asked.rows is UNSET else Decisions(made)

    @post("/v1/predict", status_code=200, opt={"body": RowsRequest | ChatRowsRequest})
    async def predict(request: AnyRequest) -> Decision | Decisions:
        """Answer each row with the surrogate or the reference."""
        asked = read_rows(await request.body())
        made = await answers(rows_of(asked))
        return made[0] if asked.rows is UNSET else Decisions(made)

    @post("/v1/step", status_code=200, opt={"body": StepRequest | ChatStepRequest})
    async def step(request: AnyRequest) -> Ask | Decision:
        """Take one request through a cascade or ladder: name the model to ask next, or decide."""
        asked, policy = read_step(await request.body()), service.policy
        model, final = policy.step(asked.row, asked.confidences)
        return (
            (await routes([policy.row_with(asked.row, asked.confidences)]))[0]
            if final
            else Ask(model)
        )

    @post("/v1/sets", status_code=200, opt={"body": SetsRequest})
    async def sets(request: AnyRequest) -> SetDecision | SetDecisions:
        """Turn each row's class probabilities into a prediction set and a review decision."""
        asked = decode(_SETS, await request.body())
        made = await make_sets(rows_of(asked))
        return made[0] if asked.rows is UNSET else SetDecisions(made)

    @post("/v1/intervals", status_code=200, opt={"body": IntervalsRequest})
    async def intervals(request: AnyRequest) -> IntervalDecision | IntervalDecisions:
        """Turn each row's prediction into an interval."""
        asked = decode(_INTERVALS, await request.body())
        made = await make_intervals(rows_of(asked))
        return made[0] if asked.rows is UNSET else IntervalDecisions(made)

    @post("/v1/feedback", status_code=200, opt={"body": FeedbackRequest})
    async def feedback(request: AnyRequest) -> Receipt | list[Receipt]:
        """Report outcomes by decision id, in any order. It is safe to send them again."""
        given = decode(_FEEDBACK, await request.body())
        if isinstance(given, list):
            return await take_feedback(given)
        return (await take_feedback([given]))[0]

    return [route, predict, step, sets, intervals, feedback]


def _reporting(service: Service, maintenance: Maintenance) -> list[Any]:
    registry = registry_of(service)

    @get("/v1/status")
    async def status() -> Status:
        """Show the alarm, the warnings and the counts behind them."""
        return service.status()

    @post("/v1/reload", status_code=200)
    async def reload() -> Status:
        """Swap in changed files now. The server also does that by itself, within a second."""
        await maintenance.swap()
        for file in service.files.values():
            if file.problem:
                raise HttpError(409, file.problem)
        return service.status()

    @get("/health")
    async def health() -> Health:
        """Give 200 while the ledger can be written. An alarm is no fault of the server's."""
        if service.ledger_problem:
            raise HttpError(503, service.ledger_problem)
        return Health("ok")

    @get("/metrics", media_type="text/plain; version=0.0.4")
    async def metrics() -> str:
        """Give the figures in Prometheus's text format."""
        return generate_latest(registry).decode()

    @get("/openapi.json", include_in_schema=False)
    async def openapi(request: AnyRequest) -> dict[str, Any]:
        return request.app.openapi_schema.to_schema()

    @get("/", media_type=MediaType.HTML, include_in_schema=False)
    async def home() -> str:
        return page.render(service.status())

    return [status, reload, health, metrics, openapi, home]
