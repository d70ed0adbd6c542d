"""Which chat requests the proxy puts before the gate, and as what."""

from collections.abc import Collection
from typing import Any

from gatewise.runtime.features.chat import read_chat
from gatewise.runtime.policy import Policy
from gatewise.serve.messages import ChatRow
from gatewise.serve.settings import ChatKind

# A log of plain prompts does not show what came with them, so the user says which traits did.
_ALWAYS_ROUTED = ("system",)
_TRAITS: dict[ChatKind, tuple[str, ...]] = {
    "tools": ("tools", "tool_choice"),
    "conversations": ("conversation",),
    "settings": ("response_format", "schema", "reasoning_effort", "thinking", "verbosity", "n"),
}


def row_of(
    body: dict[str, Any], policy: Policy, also_route: Collection[ChatKind]
) -> ChatRow | None:
    """Return the row that the gate scores, or None for a request unlike those of calibration."""
    chat, column = read_chat(body), policy.schema.columns[policy.schema.text_positions[0]]
    if chat is None:
        return None
    if column.chat is not None:
        return {column.name: body} if column.covers(chat) else None
    allowed = {*_ALWAYS_ROUTED, *(trait for kind in also_route for trait in _TRAITS[kind])}
    is_plain = chat.traits.keys() <= allowed and chat.prompt.strip()
    return chat.prompt if is_plain and column.covers_length(len(chat.prompt)) else None
