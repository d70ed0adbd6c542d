"""The one reader of chat requests: OpenAI's Chat Completions and Responses, Anthropic's Messages.

The same request reads the same in each form. The traits' names and values are part of the file
format.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

Json = Mapping[str, Any]

# Fields that say who asks, or how the answer is delivered and stored.
_BOOKKEEPING_FIELDS = frozenset(
    """model user metadata safety_identifier service_tier store background stream stream_options
    include logprobs top_logprobs prompt_cache_key prompt_cache_retention prompt_cache_options
    cache_control inference_geo seed""".split()  # noqa: SIM905
)
# Fields that shape the answer. Those for sampling, on the last two lines, make no new kind.
SHAPING_FIELDS = frozenset(
    """messages input system instructions tools functions tool_choice function_call response_format
    text output_config output_format reasoning_effort reasoning thinking verbosity n audio
    modalities web_search_options previous_response_id conversation
    temperature top_p top_k stop stop_sequences frequency_penalty presence_penalty max_tokens
    max_completion_tokens max_output_tokens max_tool_calls truncation parallel_tool_calls
    """.split()  # noqa: SIM905
)
_KNOWN_FIELDS = _BOOKKEEPING_FIELDS | SHAPING_FIELDS
_LISTS = (list, tuple, np.ndarray)
_TEXT_PARTS = ("text", "input_text", "output_text")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_MEDIA = {"image_url": "image", "input_image": "image", "input_audio": "audio"}
_MEDIA |= {"input_file": "file", "document": "file"}
_STARTS_AS_JSON = re.compile(r"\s*(\[\s*)?\{")
_MENTIONS_MESSAGES = re.compile(r"""["'](role|messages)["']\s*:""")


class Chat(NamedTuple):
    """A request, whichever form it came in.

    Attributes:
        prompt: The last user message.
        others: The text of each other turn, the latest first.
        attachments: The parts that are not text, as they came.
        traits: What kind of request it is, with its "system" prompt. A plain prompt has none.
        unknown_fields: The names of the fields that this reader does not know.
        max_tokens: The limit on the answer's length, or 0.
        turns: Of a whole request, the role and text of its system prompt and of each turn.
    """

    prompt: str
    others: tuple[str, ...] = ()
    attachments: tuple[Any, ...] = ()
    traits: Mapping[str, str] = {}
    unknown_fields: frozenset[str] = frozenset()
    temperature: float = 1.0
    max_tokens: float = 0.0
    turns: tuple[tuple[str, str], ...] = ()

    @property
    def length(self) -> int:
        """The characters of all turns, and one for each attachment."""
        return len(self.prompt) + sum(map(len, self.others)) + len(self.attachments)

    @property
    def content(self) -> str:
        """All that the model is shown. It is the same for copies of a request."""
        system, attachments = self.traits.get("system", ""), map(_canonical, self.attachments)
        return "\n".join([system, self.prompt, *self.others, *attachments])


def is_request(cell: Any) -> bool:
    """Tell whether a cell is a whole request or a list of messages, as it is or as JSON text."""
    return _as_body(cell) is not None


def read_chat(cell: Any) -> Chat | None:
    """Read a request, or any other text as one user message. Anything else gives None."""
    if (body := _as_body(cell)) is not None:
        return _read_body(body)
    if not isinstance(cell, str):
        return None
    is_damaged = _STARTS_AS_JSON.match(cell) and _MENTIONS_MESSAGES.search(cell)
    return Chat(cell, traits={"damaged": "yes"} if is_damaged else {})


def response_format(body: Json) -> tuple[Any, Any]:
    """Return the type of answer that a request asks for and its JSON schema, or None for each."""
    form = (
        body.get("response_format")
        or _field(body, "text", "format")
        or _field(body, "output_config", "format")
        or body.get("output_format")
    )
    schema = _field(form, "json_schema", "schema") or _field(form, "schema")
    return _field(form, "type") or form, schema


def _as_body(cell: Any) -> Json | None:
    if isinstance(cell, str):
        try:
            cell = json.loads(cell) if _STARTS_AS_JSON.match(cell) else None
        except (ValueError, RecursionError):
            return None
    if not isinstance(cell, dict):
        return {"messages": cell} if _are_messages(cell) else None
    if _are_messages(cell.get("messages")) or _are_messages(cell.get("input")):
        return cell
    # Many a record that is no request has an "input" too.
    is_a_call = "model" in cell or cell.keys() <= _KNOWN_FIELDS
    return cell if is_a_call and isinstance(cell.get("input"), str) else None


def _are_messages(value: Any) -> bool:
    items = _as_list(value)
    if not items or not all(isinstance(item, dict) for item in items):
        return False
    return any(
        ("role" in item and "content" in item) or "call_id" in item or "tool_calls" in item
        for item in items
    )


def _read_body(body: Json) -> Chat:
    items = body["messages"] if _are_messages(body.get("messages")) else body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    attachments: list[Any] = []
    system = [_text_of(body.get(field), attachments) for field in ("system", "instructions")]
    roles, texts = [], []
    for role, text in _turns(items, attachments):
        if role in ("system", "developer"):
            system.append(text)
        else:
            roles.append(role)
            texts.append(text)
    instructions = "\n".join(filter(None, system)).strip()
    turns = [("system", instructions)] * bool(instructions) + [*zip(roles, texts, strict=True)]
    asked = [position for position, role in enumerate(roles) if role == "user"]
    prompt = texts.pop(asked[-1]) if asked else ""
    last_role = roles[-1] if roles else "system"
    traits = {
        "system": instructions,
        "conversation": len(roles) > 1,
        "last_role": last_role != "user" and last_role,
        "media": sorted({_medium(part) for part in attachments}),
        **_tool_traits(body),
        **_answer_traits(body),
        "stored_turns": bool(body.get("previous_response_id") or body.get("conversation")),
    }
    limit = body.get("max_completion_tokens") or body.get("max_output_tokens")
    return Chat(
        prompt,
        tuple(reversed(texts)),
        tuple(attachments),
        {name: _canonical(value) for name, value in traits.items() if value},
        frozenset(str(name) for name in body.keys() - _KNOWN_FIELDS if body[name] is not None),
        _amount(body.get("temperature"), 1.0),
        _amount(limit or body.get("max_tokens"), 0.0),
        tuple(turns),
    )


def _turns(items: Any, attachments: list[Any]) -> Iterator[tuple[str, str]]:
    """Yield each turn's role and text, and collect what is not text."""
    for item in items:
        role, kind, content = item.get("role"), str(item.get("type")), item.get("content")
        if role is None:  # Responses has an item for each call of a tool, and for each result
            if kind.endswith("_output"):
                yield "tool", _text_of(item.get("output"), attachments)
            elif kind.endswith("_call"):
                yield "assistant", str(item.get("name") or kind)
            elif kind not in _THOUGHTS:
                attachments.append(item)
            continue
        if item.get("audio"):
            attachments.append({"type": "audio", "audio": item["audio"]})
        parts = _as_list(content)
        only_results = parts and all(_field(part, "type") == "tool_result" for part in parts)
        calls = [*_as_list(item.get("tool_calls")), item.get("function_call")]
        lines = [_text_of(content, attachments), *map(_tool_name, filter(None, calls))]
        role = "tool" if only_results or role == "function" else str(role)
        yield role, "\n".join(filter(None, lines))


def _text_of(content: Any, attachments: list[Any]) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    lines = []
    for part in _as_list(content) if isinstance(content, _LISTS) else [content]:
        kind = _field(part, "type")
        if kind in _TEXT_PARTS and isinstance(part.get("text"), str):
            lines.append(part["text"])
        elif kind == "tool_use":
            lines.append(_tool_name(part))
        elif kind == "tool_result":
            lines.append(_text_of(part.get("content"), attachments))
        elif kind not in _THOUGHTS:
            attachments.append(part)
    return "\n".join(lines)


def _medium(part: Any) -> str:
    kind = str(_field(part, "type"))
    return _MEDIA.get(kind, kind)


def _tool_traits(body: Json) -> Json:
    tools = [*_as_list(body.get("tools")), *_as_list(body.get("functions"))]
    choice = body.get("tool_choice") or body.get("function_call") or "auto"
    choice = _tool_name(choice)
    return {
        "tools": sorted(map(_tool_name, tools)),
        "tool_choice": tools and {"auto": "", "any": "required"}.get(choice, choice),
        "web_search": body.get("web_search_options") is not None,
    }


def _tool_name(tool: Any) -> str:
    """Name a tool, a call of one, or a choice of one. A built-in tool goes by its type."""
    kind = _field(tool, "type")
    return str(
        _field(tool, "name") or _field(tool, str(kind or "function"), "name") or kind or tool
    )


def _answer_traits(body: Json) -> Json:
    (kind, schema), thinking = response_format(body), _field(body, "thinking", "type")
    return {
        "response_format": kind != "text" and kind,
        "schema": schema,
        "reasoning_effort": body.get("reasoning_effort")
        or _field(body, "reasoning", "effort")
        or _field(body, "output_config", "effort"),
        "thinking": thinking != "disabled" and thinking,
        "verbosity": body.get("verbosity") or _field(body, "text", "verbosity"),
        "n": (n := _amount(body.get("n"), 1.0)) != 1 and n,
        "speech": bool(body.get("audio")) or "audio" in _as_list(body.get("modalities")),
    }


def _field(value: Any, *path: str) -> Any:
    """Follow a path into nested objects, and give None where it ends early."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):  # as pandas reads a list from Parquet
        return list(value) if value.dtype == object and value.ndim == 1 else []
    return list(value) if isinstance(value, list | tuple) else []


def _amount(value: Any, default: float) -> float:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e18 else default


def _canonical(value: Any) -> str:
    """Write equal values alike. Nulls are left out, since a frame fills absent fields with them."""
    if isinstance(value, dict):
        fields = (f"{k}:{_canonical(v)}" for k, v in value.items() if v is not None)
        return "{" + ",".join(sorted(fields)) + "}"
    if isinstance(value, _LISTS):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return str(value)
