"""OpenAI's Chat Completions."""

from collections.abc import Collection, Sequence

from gatewise.gateway.prices import Usage
from gatewise.gateway.protocols.base import Answer, Json, Protocol, uses_built_in_tools


class ChatCompletions(Protocol):
    name, path = "chat", "/chat/completions"
    # A server that wants the newer name says so. One that does not know it may ignore it.
    limit_fields = ("max_tokens", "max_completion_tokens")

    def has_state(self, body: Json) -> bool:
        searches = body.get("web_search_options") is not None
        return bool(body.get("store")) or searches or uses_built_in_tools(body)

    def question(self, system: str, text: str, attachments: Sequence[Json] = ()) -> Json:
        content = [{"type": "text", "text": text}, *attachments] if attachments else text
        instructions = [{"role": "system", "content": system}] if system else []
        return {"messages": [*instructions, {"role": "user", "content": content}]}

    def read(self, reply: Json, answer: Answer) -> None:
        self.read_event(reply, answer)
        answer.is_finished = True

    def read_event(self, event: Json, answer: Answer) -> None:
        answer.set_error(event.get("error"))
        for choice in event.get("choices") or ():
            _read_choice(choice, answer)
        if usage := event.get("usage"):
            answer.usage = Usage.of_openai(usage, "prompt_tokens", "completion_tokens")

    def asking_for_logprobs(self, body: Json) -> Json:
        return {} if body.get("logprobs") else {"logprobs": True}

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not body.get("stream") or not isinstance(options, dict) or options.get("include_usage"):
            return {}
        return {"stream_options": options | {"include_usage": True}}

    def without(self, reply: Json, added: Collection[str]) -> Json | None:
        if "stream_options" in added and reply.pop("usage", None) and not reply.get("choices"):
            return None
        if "logprobs" in added:
            for choice in reply.get("choices") or ():
                choice.pop("logprobs", None)
        return reply


def _read_choice(choice: Json, answer: Answer) -> None:
    message, number = choice.get("message") or choice.get("delta") or {}, choice.get("index") or 0
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    answer.add_text(content or (message.get("audio") or {}).get("transcript"), number)
    answer.add_thought(message.get("reasoning_content") or message.get("reasoning"))
    answer.add_logprobs((choice.get("logprobs") or {}).get("content"))
    for position, call in enumerate(message.get("tool_calls") or ()):
        tool = call.get("function") or call.get("custom") or {}
        arguments = tool.get("arguments") or tool.get("input")
        answer.add_call((number, call.get("index", position)), tool.get("name"), arguments)
    if tool := message.get("function_call"):
        answer.add_call((number, 0), tool.get("name"), tool.get("arguments"))

    ending = choice.get("finish_reason")
    answer.endings[number] = answer.endings.get(number) or ending
    answer.is_finished = all(answer.endings.values())
    answer.is_cut_off |= ending == "length"
    answer.set_error(choice.get("error") or (ending == "error" and "The choice ended in an error."))
    if ending == "content_filter" or message.get("refusal"):
        answer.refusal = "was filtered" if ending == "content_filter" else "is a refusal"
