"""What the gateway needs to know of an API, and the answer that it reads from each."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from gatewise.gateway.prices import Usage
from gatewise.serve.messages import failure

Json = dict[str, Any]
ProtocolName = Literal["chat", "responses", "messages"]


@dataclass
class ToolCall:
    """`arguments` are JSON text, unless the tool takes free text."""

    name: str = ""
    arguments: str = ""


@dataclass
class Answer:
    """What a model said, from a whole reply or from the events of a stream so far.

    Attributes:
        keeps_content: False for a stream that is only relayed, which then takes no memory.
        texts, endings, calls: By the number of the choice, and the last by that of the call.
        n_characters: Of text, thoughts and arguments, to estimate a `usage` that never comes.
        has_begun: Whether there is something that a client could show.
        is_cut_off: Whether a limit on tokens ended it.
        error, refusal: What the upstream said went wrong, or why the model gave no answer.
    """

    keeps_content: bool = True
    texts: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    endings: dict[int, str | None] = field(default_factory=dict)
    calls: defaultdict[Any, ToolCall] = field(default_factory=lambda: defaultdict(ToolCall))
    logprobs: list[float] = field(default_factory=list)
    usage: Usage | None = None
    n_characters: int = 0
    has_begun: bool = False
    is_finished: bool = False
    is_cut_off: bool = False
    error: str = ""
    refusal: str = ""

    @property
    def text(self) -> str:
        return "\n".join("".join(parts) for _, parts in sorted(self.texts.items()))

    def add_text(self, text: str | None, choice: int = 0) -> None:
        self.add_thought(text)
        if text and self.keeps_content:
            self.texts[choice].append(text)

    def add_thought(self, text: str | None) -> None:
        if text:
            self.n_characters += len(text)
            self.has_begun = self.has_begun or bool(text.strip())

    def add_call(self, number: Any, name: str | None, arguments: str | None) -> None:
        self.n_characters += len(arguments or "")
        if self.keeps_content:
            call = self.calls[number]
            call.name, call.arguments = name or call.name, call.arguments + (arguments or "")

    def add_logprobs(self, tokens: list[Json] | None) -> None:
        if tokens and self.keeps_content:
            self.logprobs += [float(t["logprob"]) for t in tokens if t["logprob"] is not None]

    def set_error(self, error: Any) -> None:
        if error:
            self.error = str(error.get("message") or error if isinstance(error, dict) else error)


class Protocol(ABC):
    """The readers may raise TypeError and the like on a reply of another shape.

    Attributes:
        path: What follows an upstream's base URL.
        limit_fields: The names of the limit on an answer's tokens, the oldest first.
    """

    name: ClassVar[ProtocolName]
    path: ClassVar[str]
    limit_fields: ClassVar[tuple[str, ...]]

    @abstractmethod
    def has_state(self, body: Json) -> bool:
        """Tell whether the request reads or changes anything at the provider."""

    @abstractmethod
    def question(self, system: str, text: str, attachments: Sequence[Json] = ()) -> Json:
        """Return a request of the gateway's own, with one user message."""

    @abstractmethod
    def read(self, reply: Json, answer: Answer) -> None:
        """Read a whole reply into `answer`."""

    @abstractmethod
    def read_event(self, event: Json, answer: Answer) -> None:
        """Add one event of a stream to `answer`."""

    def asking_for_logprobs(self, body: Json) -> Json:
        """Return the fields that get log-probabilities, unless the request has them."""
        return {}

    def asking_for_usage(self, body: Json) -> Json:
        """Return the fields that get a count of tokens, unless one comes anyway."""
        return {}

    def without(self, reply: Json, added: Collection[str]) -> Json | None:
        """Return a reply or an event less what the `added` fields brought; None if that was all."""
        return reply

    def error_event(self, message: str) -> bytes:
        """Return the event that makes this API's clients raise an error."""
        return b"data: %s\n\n" % failure(502, message)


def uses_built_in_tools(body: Json) -> bool:
    """Tell whether a request offers a tool that is not the application's own."""
    tools = body.get("tools")
    return isinstance(tools, list) and any(
        isinstance(tool, dict) and tool.get("type") not in (None, "function", "custom")
        for tool in tools
    )


def encode(value: Any) -> bytes:
    """Write JSON. Escaping all but ASCII lets half a surrogate pair through as it came."""
    return json.dumps(value, separators=(",", ":")).encode()
