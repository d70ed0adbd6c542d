import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from aiohttp import web

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "count", "parameters": SCHEMA}}]
AS_JSON = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}


def choice(finish="stop", key="message", **message):
    return {"choices": [{"index": 0, key: message, "finish_reason": finish}]}


def call(name, arguments):
    return [{"index": 0, "type": "function", "function": {"name": name, "arguments": arguments}}]


def only(model, reply):
    return lambda _, body: reply if body["model"] == model else None


def official_calls(gateway, key="key-of-client"):
    """Return a function for each protocol, whole and streamed, that gives model and text."""
    http = openai.DefaultHttpxClient(trust_env=False)
    ours = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key, max_retries=0, http_client=http)
    http = anthropic.DefaultHttpxClient(trust_env=False)
    theirs = anthropic.Anthropic(base_url=gateway.url, api_key=key, max_retries=0, http_client=http)

    def asking(text, **more):
        return {"model": "large", "messages": [{"role": "user", "content": text}], **more}

    def chat(text):
        reply = ours.chat.completions.create(**asking(text))
        return reply.model, reply.choices[0].message.content

    def chat_stream(text):
        with ours.chat.completions.stream(**asking(text)) as events:
            reply = events.get_final_completion()
        return reply.model, reply.choices[0].message.content

    def response(text):
        reply = ours.responses.create(model="large", input=text, store=False)
        return reply.model, reply.output_text

    def response_stream(text):
        with ours.responses.stream(model="large", input=text, store=False) as events:
            reply = events.get_final_response()
        return reply.model, reply.output_text

    def message(text):
        reply = theirs.messages.create(**asking(text, max_tokens=99))
        return reply.model, reply.content[0].text

    def message_stream(text):
        with theirs.messages.stream(**asking(text, max_tokens=99)) as events:
            reply = events.get_final_message()
        return reply.model, reply.content[0].text

    return chat, chat_stream, response, response_stream, message, message_stream


def test_the_official_clients_are_routed_and_billed_exactly(from_file, provider, monkeypatch):
    monkeypatch.setenv("SMALL_KEY", "key-of-small")
    gateway = from_file(token="key-of-client", models={"small": {"key_env": "SMALL_KEY"}})
    gateway.http.headers["authorization"] = "Bearer key-of-client"
    for ask in official_calls(gateway):
        assert ask("List item 7") == ("small", "It is right")
        assert ask("Prove item 7") == ("large", "It is right")
    for request, body in provider.seen:
        header = "x-api-key" if request.path == "/v1/messages" else "authorization"
        assert ("key-of-small" in request.headers.get(header, "")) == (body["model"] == "small")
        assert "of-client" not in str(request.headers)
    status = gateway.status()
    assert status["spent"] == pytest.approx(provider.bills.total())
    assert (status["requests"], status["routed"], status["estimated_calls"]) == (12, 6, 0)
    assert b"item 7" not in b"".join(
        f.read_bytes() for f in gateway.ledger.parent.glob("*.ledger*")
    )


def test_a_broken_stream_raises_in_each_official_client(from_file, provider):
    provider.override = lambda *_: []
    for ask in official_calls(from_file())[1::2]:
        with pytest.raises((openai.APIError, anthropic.APIError), match="broke off"):
            ask("List item 7")


def test_a_cascade_serves_streams_and_shows_no_field_that_was_not_asked_for(from_file, provider):
    gateway, provider.is_sure = from_file("cascade.gw"), True
    for ask in official_calls(gateway)[:4]:
        assert (ask("Do item 7")[0], ask("Prove item 7")[0]) == ("small", "large")
    assert gateway.status()["spent"] == pytest.approx(provider.bills.total())
    assert gateway.status()["spent_on"]["escalation"] > 0
    for streams in (False, True):
        text = gateway.ask("Do item 7", stream=streams).text
        assert ("logprob" in text, "usage" in text, "small" in text) == (False, not streams, True)
        body = {"model": "large", "input": "Do item 7", "store": False, "stream": streams}
        assert '"logprob"' not in gateway.http.post("/v1/responses", json=body).text
    asked = {"logprobs": True, "stream_options": {"include_usage": True}}
    text = gateway.ask("Do item 7", stream=True, **asked).text
    assert ('"logprob"' in text, '"usage"' in text) == (True, True)


def test_a_field_that_an_upstream_refuses_is_left_out(from_file, provider):
    refusal = {"error": {"message": "Unknown field stream_options"}}
    provider.override = lambda _, body: (
        web.json_response(refusal, status=400) if "stream_options" in body else None
    )
    gateway = from_file()
    assert [gateway.reason(stream=True) for _ in range(2)] == ["certified"] * 2
    assert (len(provider.seen), gateway.status()["estimated_calls"]) == (3, 2)


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_that_is_no_answer_escalates(from_file, provider, streams):
    gateway, key = from_file(), "delta" if streams else "message"

    def reason(reply, **fields):
        provider.override = only("small", [reply, "[DONE]"] if streams else reply)
        return gateway.reason(stream=streams, **fields)

    linked = {"type": "json_schema", "json_schema": {"schema": {"$ref": f"{provider.url}/n.json"}}}
    for reply, fields in (
        ({"choices": []}, {}),
        (choice("stop", key, content="No tool"), {"tools": TOOLS, "tool_choice": "required"}),
        ({"choices": "none"}, {}),
        ({"error": {"message": "busy"}}, {}),
        (choice("error", key, content=""), {}),
        (choice("content_filter", key, content=None), {}),
        (choice("stop", key, refusal="No."), {}),
        (choice("stop", key, content=" "), {}),
        (choice("length", key, content='{"n": '), {"response_format": {"type": "json_object"}}),
        (choice("stop", key, content='{"n": "one"}'), {"response_format": AS_JSON}),
        (choice("stop", key, content='{"n": 1}'), {"response_format": linked}),
        (choice("tool_calls", key, tool_calls=call("count", '{"n": 1')), {"tools": TOOLS}),
        (choice("tool_calls", key, tool_calls=call("count", "{}")), {"tools": TOOLS}),
        (choice("tool_calls", key, tool_calls=call("other", '{"n": 1}')), {"tools": TOOLS}),
    ):
        assert reason(reply, **fields) == "surrogate-failed", reply
    assert {request.method for request, _ in provider.seen} == {"POST"}, "no schema is fetched"
    for reply, fields in (
        (choice("length", key, content="As long as"), {}),
        (choice("stop", key, content='{"n": 1}'), {"response_format": AS_JSON}),
        (choice("tool_calls", key, tool_calls=call("count", '{"n": 1}')), {"tools": TOOLS}),
    ):
        assert reason(reply, **fields) == "certified", reply


def test_the_references_error_keeps_its_message(from_file, provider):
    provider.override = only("large", {"error": {"message": "Out of credit"}})
    response = from_file().ask("Prove item 7")
    assert (response.status_code, "Out of credit" in response.text) == (502, True)


def test_azure_gets_its_version_and_its_header(from_file, provider, monkeypatch):
    monkeypatch.setenv("KEY", "key-of-azure")
    azure = {"url": f"{provider.url}/deployments/a?api-version=2024-10-21", "key_env": "KEY"}
    assert from_file(models={"small": azure}).reason() == "certified"
    ((request, _),) = provider.seen
    assert request.path_qs == "/v1/deployments/a/chat/completions?api-version=2024-10-21"
    assert (request.headers["api-key"], "authorization" in request.headers) == (
        "key-of-azure",
        False,
    )


def test_half_an_emoji_is_passed_on_and_compared(from_file, provider):
    gateway = from_file(learning={}, judge="arbiter")
    assert gateway.reason("Prove item \ud83d") == "not-certified"
    assert gateway.settled()["judged"] == 1
    assert provider.calls("large")[0]["messages"][0]["content"] == "Prove item \ud83d"


def test_a_client_that_leaves_cancels_the_call(from_file, provider):
    async def hang(*_):
        try:
            await asyncio.sleep(30)
        finally:
            provider.seen.append((None, "hung up"))

    gateway, provider.override = from_file(), hang
    gateway.http.timeout = 0.3
    with pytest.raises(httpx.TimeoutException):
        gateway.ask()
    gateway.http.timeout = 30
    gateway.wait_for(lambda: (None, "hung up") in provider.seen, 10)
    assert (gateway.status()["estimated_calls"], provider.calls("large")) == (1, [])


def test_connections_are_reused(from_file, provider):
    async def slowly(request, _):
        ports.add(request.transport.get_extra_info("peername"))
        await asyncio.sleep(0.02)

    gateway, ports, provider.override = from_file(), set(), slowly
    with ThreadPoolExecutor(40) as pool:
        reasons = set(pool.map(lambda n: gateway.reason(stream=bool(n % 2)), range(240)))
    assert (reasons, len(ports) <= 40) == ({"certified"}, True)


def test_other_models_and_endpoints_pass_through_untouched(start, provider, other_provider):
    gateway = start(models={"small": {"url": other_provider.url}})
    embedding = {"model": "embedder", "input": "Ünchanged"}
    sent = gateway.http.post("/v1/embeddings?a=%2F&b", json=embedding)
    assert (sent.status_code, sent.content) == (201, sent.request.content)
    sent = gateway.http.post("/v1/files", files={"file": b"\0\xff"})
    assert sent.content == sent.request.read()
    assert gateway.http.delete("/v1/files/a%2Fb").text == "nothing"
    assert [(r.method, r.raw_path) for r, _ in provider.seen] == [
        ("POST", "/v1/embeddings?a=%2F&b"),
        ("POST", "/v1/files"),
        ("DELETE", "/v1/files/a%2Fb"),
    ]
    assert "small" in gateway.ask("Prove item 7", model="small", stream=True).text
    assert "stream_options" not in other_provider.calls("small")[0]
    assert gateway.http.get("/v1/%2e%2e/admin").status_code == 404
    assert (len(provider.seen), gateway.rows("SELECT * FROM comparisons")) == (3, [])


def test_the_upstream_of_other_requests_is_never_guessed(start, provider, other_provider):
    second = '[routes.other]\nreference = "medium"\ncheap = ["small"]\njudge = "exact"\n'
    models = {"medium": {"url": other_provider.url}}
    response = start(models=models, more=second).http.get("/v1/models")
    assert (response.status_code, "passthrough" in response.text) == (404, True)
    gateway = start(models=models, more=f'passthrough = "medium"\n{second}')
    gateway.http.get("/v1/models")
    assert gateway.ask(model="other").json()["model"] == "medium"
    assert other_provider.seen[0][0].path == "/v1/models"
    assert not provider.calls("large")


def test_requests_with_state_are_neither_rerouted_nor_shadowed(from_file, provider):
    gateway = from_file(learning={})
    said = [{"role": "user", "content": "List item 7"}]
    file = [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]
    cases = [
        ("chat/completions", {"messages": said, "store": True}),
        ("chat/completions", {"messages": said, "web_search_options": {}}),
        ("chat/completions", {"messages": file}),
        ("responses", {"input": said}),
        ("responses", {"input": said, "store": False, "previous_response_id": "r"}),
        ("responses", {"input": said, "store": False, "tools": [{"type": "code_interpreter"}]}),
        ("messages", {"messages": said, "tools": [{"type": "web_search_20250305", "name": "s"}]}),
        ("messages", {"messages": said, "mcp_servers": [{"name": "s"}]}),
    ]
    for path, body in cases:
        response = gateway.http.post(f"/v1/{path}", json={"model": "large"} | body)
        assert response.headers["x-gatewise-reason"] == "stateful", body
    gateway.settled()
    assert [body for _, body in provider.seen] == [{"model": "large"} | b for _, b in cases]
    assert gateway.rows("SELECT * FROM texts") == []


def test_a_protocol_that_a_cheap_model_lacks_goes_to_the_reference(from_file, provider):
    message = official_calls(from_file(models={"small": {"protocols": ["chat"]}}))[4]
    assert (message("List item 7")[0], provider.calls("small")) == ("large", [])


def test_bad_requests_get_a_clear_refusal(from_file, provider):
    gateway = from_file()
    for content in (b"", b"\xff", b"[1]", b"[" * 10**5, b'{"model": "large", "messages": NaN}'):
        assert gateway.http.post("/v1/chat/completions", content=content).status_code == 400
    assert "messages" in gateway.ask(messages=[]).json()["error"]["message"]
    assert gateway.ask(headers={"X-Gatewise-App": "a" * 65}).status_code == 400
    assert gateway.ask(headers={"X-Gatewise-Upstream": "tiny"}).status_code == 400
    assert not provider.seen
    provider.say = lambda _: provider.usual({"model": "large", "input": "a"})
    for odd in ({"messages": [5]}, {"tools": 5}, {"tools": [5]}, {"stream_options": 5, "n": "x"}):
        assert json.loads(gateway.ask(**odd).text)["choices"], odd


def test_one_odd_request_does_not_end_a_cascade(from_file, provider):
    gateway, provider.is_sure = from_file("cascade.gw"), True
    provider.override = lambda _, body: (
        web.Response(text="No logprobs here", status=400) if {"n", "logprobs"} <= {*body} else None
    )
    reasons = [gateway.reason("Do item 7", **fields) for fields in ({}, {"n": 2}, {})]
    assert reasons == ["certified", "not-certified", "certified"]


def test_replies_of_an_unexpected_shape(from_file, provider):
    gateway, odd = from_file(), choice(tool_calls=call("count", {"n": 1}))
    provider.override = lambda *_: odd
    assert (gateway.reason(), gateway.ask().json()) == ("surrogate-failed", odd)
    provider.override = only("small", choice(content="Not a stream"))
    assert gateway.reason(stream=True) == "surrogate-failed"
    second = {"choices": [{"index": 1, "delta": {"content": "Unfinished"}}]}
    provider.override = only("small", [second, choice(key="delta", content="Finished")])
    assert "broke off" in gateway.ask(stream=True, n=2).text


def test_a_cascade_is_not_paid_for_where_it_gets_no_confidence(from_file, provider):
    gateway, provider.is_sure = from_file("cascade.gw"), True
    chat, *_, message, _ = official_calls(gateway)
    assert [message("Do item 7")[0] for _ in range(5)] == ["large"] * 5
    assert (len(provider.calls("small")), chat("Do item 7")[0]) == (1, "small")
