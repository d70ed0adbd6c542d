"""The input, output and error files of OpenAI's Batch API, in any order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from gatewise.core.errors import InputError
from gatewise.io.logs.requests import request_text
from gatewise.io.model_names import match_model
from gatewise.io.tables.nested import Record, dig


def calls(records: Iterable[Record], models: Sequence[str]) -> Iterator[Record]:
    """A line of the error file names no model, so a request has failed if it has no answer."""
    inputs: defaultdict[str, list[Record]] = defaultdict(list)
    answers: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        if "body" in record:
            inputs[str(record.get("custom_id"))].append(record)
        elif dig(record, "response.status_code") == 200 and not record.get("error"):
            answers[str(record.get("custom_id"))].append(record)
    if strays := answers.keys() - inputs.keys():
        raise InputError(
            f"The answer to custom_id {min(strays)!r} has no request. Put the batches' input "
            "files and output files in one folder, and name that."
        )
    for custom_id, lines in inputs.items():
        yield from _calls_of(custom_id, lines, answers[custom_id])


def _calls_of(custom_id: str, lines: list[Record], answers: list[Record]) -> Iterator[Record]:
    asked = tuple(dict.fromkeys(str(dig(line, "body.model")) for line in lines))
    by_model: defaultdict[str, list[Record]] = defaultdict(list)
    for answer in answers:
        name = str(dig(answer, "response.body.model"))
        model = asked[0] if len(asked) == 1 else match_model(name, asked)
        if model is None:
            raise InputError(
                f"custom_id {custom_id!r} was sent to {list(asked)}, but {name!r} answered. Give "
                "each request a custom_id of its own."
            )
        by_model[model].append(answer)
    for model in asked:
        sent = [line for line in lines if str(dig(line, "body.model")) == model]
        request, *others = {request_text(line["body"]) for line in sent}
        if others:
            raise InputError(
                f"custom_id {custom_id!r} stands for several requests to {model!r}, whose answers "
                "cannot be told apart. Give each request a custom_id of its own."
            )
        for _, answer in zip_longest(sent, by_model[model]):
            usage = dig(answer, "response.body.usage")
            call = {
                "model": model,
                "request": request,
                "request_id": custom_id,
                "time": dig(answer, "response.body.created"),
                "error": answer is None,
                "input_tokens": dig(usage, "prompt_tokens") or dig(usage, "input_tokens"),
                "output_tokens": dig(usage, "completion_tokens") or dig(usage, "output_tokens"),
            }
            yield sent[0] | (answer or {}) | call
