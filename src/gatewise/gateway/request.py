"""A request for an answer from a model."""

from dataclasses import dataclass, field
from functools import cached_property

from gatewise.gateway.protocols.base import Json, Protocol, encode
from gatewise.runtime.features.chat import Chat, read_chat

# What a provider adds to a request, or fetches for it.
_FRAME_TOKENS, _TOOLS_TOKENS, _ATTACHMENT_TOKENS = 32, 512, 40_000
_IMAGES = ("image", "image_url", "input_image")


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

    @cached_property
    def most_tokens(self) -> int:
        """A bound on the input: no token is shorter than a byte, and an image's bytes are none."""
        parts = self.chat.attachments if self.chat else ()
        images = [part for part in parts if isinstance(part, dict) and part.get("type") in _IMAGES]
        n_bytes = len(encode(self.body)) - sum(len(encode(image)) for image in images)
        added = _FRAME_TOKENS + _TOOLS_TOKENS * bool(self.body.get("tools"))
        return n_bytes + added + _ATTACHMENT_TOKENS * len(parts)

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
