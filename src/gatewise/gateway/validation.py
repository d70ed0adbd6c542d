"""Whether a cheap model's reply has the form that the request asked for."""

import json
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

from gatewise.gateway.protocols.base import Json, ToolCall
from gatewise.gateway.request import Request
from gatewise.gateway.upstream.reply import Reply
from gatewise.runtime.features.chat import response_format

# The values of a request's `tool_choice` that allow a call of any tool, and an answer without one.
_ANY_TOOL, _NO_TOOL = ("", "required", "allowed_tools"), ("", "none", "allowed_tools")


def is_checked_whole(request: Request) -> bool:
    """Tell whether an answer that begins as text may yet turn out to have the wrong form."""
    return _wants_json(request.body) or _tool_choice(request) not in _NO_TOOL


def problem_with(reply: Reply, request: Request) -> str:
    """Say why a reply must not stand, or "". Of a stream, only what has been read is checked."""
    answer, body = reply.answer, request.body
    if reply.problem or not answer.is_finished:
        return reply.problem
    if body.get("stream") and not reply.is_stream:
        return "is not a stream"
    choice = _tool_choice(request)
    if answer.calls:
        calls = answer.calls.values()
        is_chosen = choice in _ANY_TOOL or all(call.name == choice for call in calls)
        is_valid = is_chosen and all(_is_valid_call(call, body) for call in calls)
        return "" if is_valid and not answer.is_cut_off else "calls a tool wrongly"
    if choice not in _NO_TOOL:
        return "calls no tool"
    if not answer.text.strip():
        return "is empty"
    if _wants_json(body):
        texts, schema = map("".join, answer.texts.values()), response_format(body)[1]
        if not all(_fits(text, schema) for text in texts):
            return "is not the JSON that was asked for"
    return ""


def parse_json(text: str | bytes, **options: Any) -> Any:
    """Read JSON as other languages do, without NaN and Infinity, or raise ValueError."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, parse_constant=refuse, **options)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _wants_json(body: Json) -> bool:
    return response_format(body)[0] in ("json_object", "json_schema")


def _tool_choice(request: Request) -> str:
    return request.chat.traits.get("tool_choice", "") if request.chat else ""


def _is_valid_call(call: ToolCall, body: Json) -> bool:
    for tool in [*(body.get("tools") or ()), *(body.get("functions") or ())]:
        kind = tool.get("type")
        described = tool.get(kind) or tool
        if described.get("name") == call.name:
            schema = described.get("parameters") or described.get("input_schema")
            return (kind == "custom" and not schema) or _fits(call.arguments or "{}", schema)
    return False


def _fits(text: str, schema: Any) -> bool:
    try:
        value = parse_json(text)
        return not schema or _validator(json.dumps(schema)).is_valid(value)
    except Exception:  # a schema that cannot be applied vouches for nothing
        return False


@lru_cache(maxsize=256)
def _validator(schema_text: str) -> Validator:
    """With a registry of its own, a validator fetches no `$ref` from elsewhere."""
    schema = json.loads(schema_text)
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())
