"""A request for an answer from a model."""

from dataclasses import dataclass, field
from functools import cached_property

from gatewise.gateway.protocols.base import Json, Protocol
from gatewise.runtime.features.chat import Chat, read_chat


@dataclass(frozen=True)
class Request:
    """`headers` are those that go on to the upstream, and `app` is "" if the client names none."""

    protocol: Protocol
    body: Json
    headers: dict[str, str] = field(default_factory=dict)
    app: str = ""

    @cached_property
    def chat(self) -> Chat | None:
        return read_chat(self.body)

    @property
    def has_state(self) -> bool:
        """Whether it reads or changes anything at the provider, such as an uploaded file."""
        parts = self.chat.attachments if self.chat else ()
        return self.protocol.has_state(self.body) or any(map(_is_stored, parts))


def _is_stored(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    if part.get("file_id") or part.get("type") in ("item_reference", "container_upload"):
        return True
    return any(_is_stored(part.get(name)) for name in ("file", "source"))
