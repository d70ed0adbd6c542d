"""The chat proxy of `gatewise serve`: one route, beside the server's own paths."""

import time
from dataclasses import dataclass
from typing import Annotated, Any

from litestar import Request, get, post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gatewise.gateway.http.proxy import PREFIX, Proxy
from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.served_route import ServedRoute
from gatewise.runtime.policy import Policy
from gatewise.serve.messages import HttpError
from gatewise.serve.service import Service


class ChatMessage(Struct):
    role: str
    content: str | list[dict[str, Any]] | None = None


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


@dataclass(frozen=True)
class ServedChat:
    """The `ChatProxy` that the server takes."""

    route: ServedRoute

    def check(self, policy: Policy) -> None:
        self.route.check(policy)

    async def close(self) -> None:
        await self.route.close()

    def handlers(self, service: Service) -> list[Any]:
        self.route.attach(service)
        route, names = self.route, [u.endpoint.model for u in self.route.upstreams.values()]
        listed = [ChatModel(n, int(time.time())) for n in dict.fromkeys(["gatewise", *names[::-1]])]
        proxy = Proxy(lambda _: route, lambda _: route.reference, service.settings.access.max_body)
        chat, *others = (PREFIX + protocol.path for protocol in PROTOCOLS.values())

        @post(chat, status_code=200, opt={"body": ChatRequest, "relays": True})
        async def complete() -> ASGIApp:
            """Create a chat completion, as OpenAI's API does."""
            return proxy

        @post(others, status_code=200, include_in_schema=False)
        async def respond() -> ASGIApp:
            return proxy

        @get("/v1/models")
        async def models() -> ChatModels:
            """List the models. A chat is routed unless it names the surrogate."""
            return ChatModels(listed)

        @get("/v1/models/{name:path}")
        async def model(request: Request[Any, Any, Any]) -> ChatModel:
            """Describe one model."""
            name = request.path_params["name"].removeprefix("/")
            for known in listed:
                if known.id == name:
                    return known
            raise HttpError(404, f"There is no model {name!r}.")

        return [complete, respond, models, model]
