"""LiteLLM's StandardLoggingPayload, which its logging callbacks write for each call."""

from collections.abc import Iterable, Iterator, Sequence

from gatewise.io.logs.requests import request_text
from gatewise.io.model_names import match_model
from gatewise.io.tables.nested import Record, dig

# What LiteLLM logs as the user's message when it is told to keep messages out of the log.
_REDACTED = "redacted-by-litellm"


def calls(records: Iterable[Record], models: Sequence[str]) -> Iterator[Record]:
    for record in records:
        if "call_type" not in record:
            continue
        model, group = record.get("model"), record.get("model_group")
        if group and not match_model(str(model), tuple(models)) and group in models:
            model = group
        messages = record.get("messages")
        hidden = _REDACTED in (messages, dig(messages, "0.content"))
        yield record | {
            "model": model,
            "request": None if hidden else request_text(messages, record.get("model_parameters")),
            "time": record.get("startTime"),
            "error": record.get("status") == "failure",
            "cost": record.get("response_cost"),
            "input_tokens": record.get("prompt_tokens"),
            "output_tokens": record.get("completion_tokens"),
        }
