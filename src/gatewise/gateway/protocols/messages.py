"""Anthropic's Messages, which has no log-probabilities."""

import json
from collections.abc import Sequence

from gatewise.gateway.prices import Usage
from gatewise.gateway.protocols.base import Answer, Json, Protocol, encode, uses_built_in_tools

_COUNTS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class Messages(Protocol):
    name, path = "messages", "/messages"
    limit_fields = ("max_tokens",)

    def has_state(self, body: Json) -> bool:
        return bool(body.get("container") or body.get("mcp_servers")) or uses_built_in_tools(body)

    def question(self, system: str, text: str, attachments: Sequence[Json] = ()) -> Json:
        content = [{"type": "text", "text": text}, *attachments] if attachments else text
        turns: Json = {"messages": [{"role": "user", "content": content}]}
        return turns | ({"system": system} if system else {})

    def read(self, reply: Json, answer: Answer) -> None:
        answer.set_error(reply.get("error"))
        for number, block in enumerate(reply.get("content") or ()):
            _read_block(number, block, answer)
        _read_stop(reply.get("stop_reason"), answer)
        _read_usage(reply.get("usage"), answer)
        answer.is_finished = True

    def read_event(self, event: Json, answer: Answer) -> None:
        answer.set_error(event.get("error"))
        match event.get("type"):
            case "message_start":
                _read_usage(event["message"].get("usage"), answer)
            case "content_block_start":
                _read_block(event["index"], event["content_block"], answer)
            case "content_block_delta":
                _read_block(event["index"], event["delta"], answer)
            case "message_delta":
                _read_stop(event["delta"].get("stop_reason"), answer)
                _read_usage(event.get("usage"), answer)
            case "message_stop":
                answer.is_finished = True

    def error_event(self, message: str) -> bytes:
        event = {"type": "error", "error": {"type": "api_error", "message": message}}
        return b"event: error\ndata: %s\n\n" % encode(event)


def _read_block(number: int, block: Json, answer: Answer) -> None:
    answer.add_text(block.get("text"))
    answer.add_thought(block.get("thinking"))
    if block.get("type") in ("tool_use", "input_json_delta"):
        arguments = json.dumps(block["input"]) if block.get("input") else block.get("partial_json")
        answer.add_call(number, block.get("name"), arguments)


def _read_stop(reason: str | None, answer: Answer) -> None:
    answer.is_cut_off = reason in ("max_tokens", "model_context_window_exceeded")
    if reason == "refusal":
        answer.refusal = "is a refusal"


def _read_usage(usage: Json | None, answer: Answer) -> None:
    """A stream's counts are running totals, and a later event may leave some out."""
    if usage:
        counts = {ours: int(usage[theirs]) for ours, theirs in _COUNTS.items() if usage.get(theirs)}
        answer.usage = (answer.usage or Usage())._replace(**counts)
