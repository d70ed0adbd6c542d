"""OpenAI's Responses."""

from collections.abc import Collection, Sequence
from typing import Any

from gatewise.gateway.prices import Usage
from gatewise.gateway.protocols.base import Answer, Json, Protocol, encode, uses_built_in_tools

_STATE = ("previous_response_id", "conversation", "background", "prompt")
_LOGPROBS = "message.output_text.logprobs"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Protocol):
    name, path = "responses", "/responses"
    limit_fields = ("max_output_tokens",)

    def has_state(self, body: Json) -> bool:
        is_stored = body.get("store") is not False  # as the API has it by default
        return is_stored or any(map(body.get, _STATE)) or uses_built_in_tools(body)

    def question(self, system: str, text: str, attachments: Sequence[Json] = ()) -> Json:
        content = [{"type": "input_text", "text": text}, *attachments]
        turns = {"input": [{"role": "user", "content": content}], "store": False}
        return turns | ({"instructions": system} if system else {})

    def read(self, reply: Json, answer: Answer) -> None:
        for item in reply.get("output") or ():
            for part in _parts(item):
                answer.add_text(part.get("text"))
                answer.add_logprobs(part.get("logprobs"))
            _read_all_but_text(item, answer)
        _read_ending(reply, answer)

    def read_event(self, event: Json, answer: Answer) -> None:
        kind = event.get("type") or ""
        if kind == "response.output_text.delta":
            answer.add_text(event.get("delta"))
            answer.add_logprobs(event.get("logprobs"))
        elif kind.startswith("response.reasoning") and kind.endswith(".delta"):
            answer.add_thought(event.get("delta"))
        elif kind == "response.output_item.done":
            _read_all_but_text(event["item"], answer)
        elif kind in _ENDINGS:
            _read_ending(event["response"], answer)
        else:
            answer.set_error(event.get("error") or (kind == "error" and event))

    def asking_for_logprobs(self, body: Json) -> Json:
        included = body.get("include") or []
        is_wanted = isinstance(included, list) and _LOGPROBS not in included
        return {"include": [*included, _LOGPROBS]} if is_wanted else {}

    def without(self, reply: Json, added: Collection[str]) -> Json | None:
        if "include" in added:
            _empty_logprobs(reply)
        return reply

    def error_event(self, message: str) -> bytes:
        error = {"type": "server_error", "code": "server_error", "message": message, "param": None}
        return b"event: error\ndata: %s\n\n" % encode(error | {"type": "error", "error": error})


def _parts(item: Json) -> list[Json]:
    return item.get("content") or [] if item.get("type") == "message" else []


def _read_all_but_text(item: Json, answer: Answer) -> None:
    if item.get("type") in ("function_call", "custom_tool_call"):
        answer.add_call(len(answer.calls), item["name"], item.get("arguments") or item.get("input"))
    if any(part.get("type") == "refusal" for part in _parts(item)):
        answer.refusal = "is a refusal"


def _read_ending(response: Json, answer: Answer) -> None:
    status = response.get("status")
    answer.is_finished, answer.is_cut_off = True, status == "incomplete"
    answer.set_error(response.get("error") or (status == "failed" and "The response failed."))
    if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
        answer.refusal = "was filtered"
    if usage := response.get("usage"):
        answer.usage = Usage.of_openai(usage, "input_tokens", "output_tokens")


def _empty_logprobs(value: Any) -> None:
    """The API gives an empty list where none were asked for, and its clients expect one."""
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict):
            if each.get("logprobs"):
                each["logprobs"] = []
            for name in ("response", "output", "item", "content", "part"):
                _empty_logprobs(each.get(name))
