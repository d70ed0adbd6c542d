"""Each tool's export of the same five calls gives the same requests."""

import json
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

import gatewise as gw
from gatewise.core.errors import InputError

MODELS = ["gpt-4o-mini", "gpt-4o"]
SNAPSHOTS = {"gpt-4o-mini": "gpt-4o-mini-2024-07-18", "gpt-4o": "gpt-4o-2024-08-06"}


class Call(NamedTuple):
    id: str
    model: str
    prompt: str
    score: float | None  # None if it failed
    second: int

    @property
    def messages(self):
        return [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": self.prompt},
        ]


CALLS = [
    Call("c1", "gpt-4o", "Add", 1, 1),
    Call("c2", "gpt-4o-mini", "Add", 0.5, 2),
    Call("c3", "gpt-4o", "Prove", 0.9, 3),
    Call("c5", "gpt-4o-mini", "Prove", 1, 5),  # a retry, listed before the failure
    Call("c4", "gpt-4o-mini", "Prove", None, 4),
]


@pytest.fixture(autouse=True)
def in_a_folder_with_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(CALLS, orient="row").select("id", "score").write_csv("scores.csv")


def write(name, records):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def check(path, format, **options):
    options = {"quality": "score", "scores": "scores.csv"} | options
    log = gw.read_log(path, MODELS, format=format, **options)
    requests = [{"messages": CALLS[n].messages, "temperature": 0.5} for n in (0, 2)]
    assert [json.loads(cell) for cell in log.X["request"]] == requests
    assert log.quality.rows() == [(0.5, 1), (0, 0.9)]
    assert log.cost.rows() == [pytest.approx((0.00021, 0.0035))] * 2
    assert (log.summary.n_calls, log.summary.failed) == (5, {"gpt-4o-mini": 1})


def litellm(call):
    answered = call.score is not None
    return {
        "id": call.id,
        "trace_id": f"trace-{call.id}",
        "call_type": "acompletion",
        "status": "success" if answered else "failure",
        "model": f"deployment-of-{call.model}" if answered else call.model,
        "model_group": call.model,
        "startTime": 1735725600.25 + call.second,
        "response_cost": 0.0035 if call.model == "gpt-4o" else 0.0,
        "prompt_tokens": 1000 * answered,
        "completion_tokens": 100 * answered,
        "messages": call.messages,
        "model_parameters": {"temperature": 0.5, "stream": answered, "extra_body": {}},
        "metadata": {"spend_logs_metadata": {"score": call.score}},
    }


def test_litellm():
    check(write("log.jsonl", map(litellm, CALLS)), "litellm")
    check("log.jsonl", "litellm", quality="metadata.spend_logs_metadata.score", scores=None)
    for call in CALLS:
        write(f"bucket/{call.id}.json", [litellm(call)])
    check("bucket", "litellm")


def test_redacted_requests_are_not_taken_for_one_request():
    hidden = {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    with pytest.raises(InputError, match="5 calls with neither a request nor its id"):
        check(write("log.jsonl", (litellm(call) | hidden for call in CALLS)), "litellm")


def observation(call):
    answered = call.score is not None
    return {
        "id": call.id,
        "trace_id": f"trace-{call.id}",
        "type": "GENERATION",
        "start_time": f"2025-01-01 10:00:0{call.second}.963000",
        "level": "DEFAULT" if answered else "ERROR",
        "input": json.dumps(call.messages),
        "provided_model_name": SNAPSHOTS[call.model] if answered else call.model,
        "model_parameters": '{"temperature":0.5}',
        "usage_details": {"input": 600, "input_cached_tokens": 400, "output": 100, "total": 1100}
        if answered
        else {},
        "total_cost": 0,
    }


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.csv", "log.parquet"])
def test_langfuse(name):
    rows = [*map(observation, CALLS), observation(CALLS[0]) | {"id": "s", "type": "SPAN"}]
    write("log.jsonl", rows)
    Path("log.json").write_text(json.dumps(rows))
    pl.read_ndjson("log.jsonl").write_parquet("log.parquet")
    flat = [row | {"usage_details": json.dumps(row["usage_details"])} for row in rows]
    pl.DataFrame(flat).write_csv("log.csv")
    scores = [
        {"observation_id": call.id, "name": name, "value": value, "data_type": kind}
        for call in CALLS
        for name, value, kind in (("accuracy", call.score, "NUMERIC"), ("tone", 0, "CATEGORICAL"))
    ]
    write("scores/1.jsonl", scores)
    check(name, "langfuse", quality="accuracy", scores="scores")
    with pytest.raises(InputError, match="may be one of 'accuracy', 'tone'"):
        check(name, "langfuse", quality="value", scores="scores")
    with pytest.raises(InputError, match="must be NUMERIC or BOOLEAN"):
        check(name, "langfuse", quality="tone", scores="scores")


def typed(value):
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": k, "value": typed(v)} for k, v in value.items()]}
        }
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(item) for item in value]}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def text(content):
    return {"type": "text", "content": content}


def trace(call, encode=json.dumps, **more):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": call.model,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.system_instructions": encode([text("Be brief.")]),
        "gen_ai.input.messages": encode([{"role": "user", "parts": [text(call.prompt)]}]),
    }
    if call.score is not None:
        attributes |= {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
        attributes["app.score"] = call.score
    span = {
        "spanId": call.id,
        "startTimeUnixNano": f"173572560{call.second}000000000",
        "status": {"code": 2} if call.score is None else {},
        "attributes": typed(attributes | more)["kvlistValue"]["values"],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.mark.parametrize("encode", [json.dumps, list])
def test_opentelemetry(encode):
    agent = trace(CALLS[0], **{"gen_ai.operation.name": "invoke_agent"})
    check(write("log.jsonl", [agent, *(trace(call, encode) for call in CALLS)]), "otel")
    check("log.jsonl", "otel", quality="app.score", scores=None)


def test_opentelemetrys_tools_and_images_are_written_as_chat_completions():
    image = {"type": "uri", "modality": "image", "uri": "file:///cat.png"}
    asked = {"type": "tool_call", "id": "t", "name": "look", "arguments": {"at": "cat"}}
    turns = [
        {"role": "user", "parts": [text("What?"), image]},
        {"role": "assistant", "parts": [asked]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t", "response": "A cat"}]},
    ]
    tools = [{"type": "function", "name": "look"}]
    more = {"gen_ai.input.messages": turns, "gen_ai.tool.definitions": tools}
    path = write("log.jsonl", (trace(call, **more) for call in CALLS[:2]))
    request = json.loads(gw.read_log(path, MODELS, format="otel", quality="app.score").X.item())
    _, user, assistant, tool = request["messages"]
    assert user["content"][1] == {"type": "image_url", "image_url": {"url": "file:///cat.png"}}
    assert assistant["tool_calls"][0]["function"] == {"name": "look", "arguments": '{"at": "cat"}'}
    assert tool == {"role": "tool", "tool_call_id": "t", "content": "A cat"}
    assert request["tools"] == [{"type": "function", "function": {"name": "look"}}]


def write_batches(custom_id):
    for call in CALLS:
        body = {"model": call.model, "messages": call.messages, "temperature": 0.5}
        line = {"custom_id": custom_id(call), "method": "POST", "url": "/v1/chat/completions"}
        write(f"batches/{call.id}-input.jsonl", [line | {"body": body}])
        usage = {"prompt_tokens": 1000, "completion_tokens": 100}
        answer = {"model": SNAPSHOTS[call.model], "created": call.second, "usage": usage}
        result = {"response": {"status_code": 200, "body": answer}, "error": None}
        if call.score is None:
            result = {"response": None, "error": {"code": "batch_expired"}}
        line = {"id": call.id, "custom_id": custom_id(call)}
        write(f"batches/{call.id}-output.jsonl", [line | result])


@pytest.mark.parametrize("custom_id", [lambda call: call.prompt, lambda call: call.id])
def test_openai_batch(custom_id):
    write_batches(custom_id)
    check("batches", "openai-batch")


def test_a_batchs_answers_must_lead_to_their_requests():
    write_batches(lambda call: "request-1")
    with pytest.raises(InputError, match="stands for several requests"):
        check("batches", "openai-batch")
    with pytest.raises(InputError, match="has no request"):
        check("batches/c1-output.jsonl", "openai-batch")
