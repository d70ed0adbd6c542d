"""OpenTelemetry traces in OTLP's JSON encoding, with the GenAI conventions of v1.37 and later."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gatewise.io.logs.requests import request_text
from gatewise.io.tables.nested import Record, dig, unpacked

_OPERATIONS = ("chat", "generate_content", "text_completion")
_ERROR = (2, "STATUS_CODE_ERROR")
# Each setting's name in Chat Completions, and its attribute.
_SETTINGS = {
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "max_tokens": "gen_ai.request.max_tokens",
    "n": "gen_ai.request.choice.count",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "stop": "gen_ai.request.stop_sequences",
    "temperature": "gen_ai.request.temperature",
    "top_k": "gen_ai.request.top_k",
    "top_p": "gen_ai.request.top_p",
}


def calls(records: Iterable[Record], models: Sequence[str]) -> Iterator[Record]:
    for span in _spans(records):
        fields = _attributes(span.get("attributes"))
        if fields.get("gen_ai.operation.name") in _OPERATIONS:
            call = {
                "id": span.get("spanId"),
                "model": fields.get("gen_ai.request.model") or fields.get("gen_ai.response.model"),
                "request": _request(fields),
                "time": span.get("startTimeUnixNano"),
                "error": "error.type" in fields or dig(span, "status.code") in _ERROR,
                "input_tokens": fields.get("gen_ai.usage.input_tokens"),
                "output_tokens": fields.get("gen_ai.usage.output_tokens"),
            }
            yield span | fields | call


def _spans(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        for resource in _objects(record.get("resourceSpans")):
            for scope in _objects(resource.get("scopeSpans")):
                yield from _objects(scope.get("spans"))


def _objects(value: Any) -> list[Record]:
    value = unpacked(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _attributes(pairs: Any) -> Record:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in _objects(pairs)}


def _value(typed: Any) -> Any:
    """Unwrap a value such as {"intValue": "7"}."""
    match typed:
        case {"stringValue": value} | {"doubleValue": value} | {"boolValue": value}:
            return value
        case {"intValue": value}:
            return int(value) if str(value).removeprefix("-").isdecimal() else value
        case {"arrayValue": array}:
            return [_value(item) for item in _objects(dig(array, "values"))]
        case {"kvlistValue": pairs}:
            return _attributes(dig(pairs, "values"))
    return None


def _request(fields: Record) -> str | None:
    """Write the request as Chat Completions would, since no API takes the conventions' form."""
    turns = _objects(fields.get("gen_ai.input.messages"))
    if turns and (system := fields.get("gen_ai.system_instructions")):
        parts = _objects(system) or [{"type": "text", "content": system}]
        turns = [{"role": "system", "parts": parts}, *turns]
    settings = {name: fields.get(attribute) for name, attribute in _SETTINGS.items()}
    settings["tools"] = [_tool(tool) for tool in _objects(fields.get("gen_ai.tool.definitions"))]
    if fields.get("gen_ai.output.type") == "json":
        settings["response_format"] = {"type": "json_object"}
    return request_text([message for turn in turns for message in _messages(turn)], settings)


def _tool(tool: Record) -> Record:
    if tool.get("type") != "function" or "function" in tool:
        return tool
    return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}


def _messages(turn: Record) -> Iterator[Record]:
    content, tool_calls = [], []
    for part in _objects(turn.get("parts")):
        if part.get("type") == "tool_call_response":
            result = _text(part.get("response", part.get("result")))
            yield {"role": "tool", "tool_call_id": part.get("id"), "content": result}
        elif part.get("type") == "tool_call":
            function = {"name": part.get("name"), "arguments": _text(part.get("arguments"))}
            tool_calls.append({"id": part.get("id"), "type": "function", "function": function})
        else:
            content.append(_content(part))
    if content or tool_calls:
        is_plain = len(content) == 1 and "text" in content[0]
        message = {"role": turn.get("role"), "content": content[0]["text"] if is_plain else content}
        yield message | ({"tool_calls": tool_calls} if tool_calls else {})


def _content(part: Record) -> Record:
    match part:
        case {"type": "text", "content": text}:
            return {"type": "text", "text": text}
        case {"modality": "image", "uri": url}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"modality": "image", "content": data}:
            url = f"data:{part.get('mime_type')};base64,{data}"
            return {"type": "image_url", "image_url": {"url": url}}
    return part


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
