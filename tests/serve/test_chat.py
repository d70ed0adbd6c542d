import asyncio
import json
import os
import sqlite3
from contextlib import closing
from unittest import mock

import httpx
import openai
import pandas as pd
import pytest
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.shared import ErrorObject

import gatewise as gw
from gatewise.cli import main
from gatewise.gateway.chat_policy import ChatPolicy
from gatewise.gateway.http.served_chat import ServedChat
from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.request import Request
from gatewise.gateway.served_route import ServedRoute
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.serve.http.app import make_app
from gatewise.serve.service import Service
from gatewise.serve.settings import Settings

EASY = [{"role": "user", "content": "say hello 7"}]
HARD = [{"role": "user", "content": "prove the lemma 7"}]
KEYS = {"GATEWISE_SURROGATE_KEY": "key-of-cheap", "GATEWISE_REFERENCE_KEY": "key-of-dear"}


@pytest.fixture
def proxy(serve, upstream_options):
    def start(*more, **timeouts):
        options = "--audit-rate", 1, *upstream_options(**timeouts), *more
        server = serve("prompts.gw", *options, **KEYS)
        server.openai = openai.OpenAI(
            base_url=f"{server.url}/v1",
            api_key="key-of-client",
            organization="org-of-client",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        return server

    return start


def ask(server, messages=EASY, **options):
    """Return the text and the headers, after checking the reply against OpenAI's own types."""
    create = server.openai.chat.completions.with_raw_response.create
    raw = create(model="whatever", messages=messages, **options)
    if not options.get("stream"):
        return ChatCompletion.model_validate_json(raw.text).choices[0].message.content, raw.headers
    chunks = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in raw.parse()]
    assert raw.headers["content-type"].startswith("text/event-stream")
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), raw.headers


def test_prompts_are_routed_and_each_key_stays_with_its_upstream(proxy, upstreams):
    server = proxy()
    for stream in (False, True):
        for messages, model, side in ((EASY, "cheap", "surrogate"), (HARD, "dear", "reference")):
            text, headers = ask(server, messages, stream=stream)
            assert text == f"from {model}"
            assert (headers["x-gatewise-model"], headers["x-gatewise-upstream"]) == (model, side)
            assert headers["x-gatewise-decision-id"]
            assert headers["x-request-id"] == "req_1"
    for upstream, key in zip(upstreams, KEYS.values(), strict=True):
        assert {(path, h["authorization"]) for path, h, _ in upstream.seen} == {
            ("/v1/chat/completions", f"Bearer {key}")
        }
        assert not any("of-client" in str(headers) for _, headers, _ in upstream.seen)
    listed = [Model.model_validate(model.to_dict()).id for model in server.openai.models.list()]
    assert listed == ["gatewise", "dear", "cheap"]
    assert server.openai.models.retrieve("dear").id == "dear"
    with pytest.raises(openai.BadRequestError) as caught:
        ask(server, [])
    assert "messages" in ErrorObject.model_validate(caught.value.body).message


@pytest.mark.parametrize(("options", "side"), [((), 1), (("--also-route", "tools"), 0)])
def test_tools_and_unknown_fields_pass_through(proxy, upstreams, options, side):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    unknown = {"future": {"n": 10**30, "é": [None, 0.1]}}
    create = proxy(*options).openai.chat.completions.create
    assert create(model="m", messages=EASY, tools=tools, extra_body=unknown).novelty == [1]
    ((_, _, body),) = upstreams[side].seen
    assert body == {"model": ("cheap", "dear")[side], "messages": EASY, "tools": tools} | unknown


def test_only_requests_like_those_of_calibration_are_scored(files):
    policy = gw.load_policy(files / "prompts.gw")

    def prompt(messages, also=(), **fields):
        request = Request(PROTOCOLS["chat"], {"messages": messages} | fields)
        return (ChatPolicy(policy, {}, also).row_of(request) or {}).get("text")

    text, system = {"type": "text", "text": "a"}, {"role": "system", "content": "Be brief."}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    talk = [*HARD, {"role": "assistant", "content": "No."}, *EASY]
    assert prompt(EASY, tools=[]) == prompt(talk, ["conversations"]) == "say hello 7"
    assert (prompt([system, *EASY]), prompt([system, *EASY], ["system"])) == (None, "say hello 7")
    assert prompt([{"role": "user", "content": [text, text]}]) == "a\na"
    assert prompt([{"role": "user", "content": [text, image]}], ["conversations", "tools"]) is None
    assert prompt(talk) is prompt([system]) is prompt([{"role": "user", "content": " "}]) is None
    assert prompt(EASY, audio={"voice": "a"}) is prompt(EASY, web_search_options={}) is None
    for field in (
        {"n": 2},
        {"reasoning_effort": "low"},
        {"response_format": {"type": "json_object"}},
    ):
        assert (prompt(EASY, **field), prompt(EASY, ["settings"], **field)) == (None, "say hello 7")
    assert prompt(EASY, temperature=0, max_tokens=5, future=1) == "say hello 7"
    assert prompt([{"role": "user", "content": "say hello 7 " * 100}]) is None


def test_a_router_fitted_on_requests_reads_them_on_every_path(proxy, files):
    def request(system, n=7, **fields):
        turns = [("system", system), ("user", "Hi"), ("assistant", "Hi"), ("user", f"Item {n}")]
        return {"messages": [{"role": role, "content": text} for role, text in turns], **fields}

    log = [request("Be brief." if n % 3 else "Prove it.", n) for n in range(900)]
    router = gw.Router().fit(pd.Series(log, name="messages"), [n % 3 > 0 for n in range(900)])
    gw.save(router, files / "prompts.gw")
    server = proxy()
    for body, reason in (
        (request("Be brief."), "certified"),
        (request("Be new."), "uncalibrated-kind"),
        (request("Be brief.", response_format={"type": "json_object"}), "uncalibrated-kind"),
    ):
        assert ask(server, **body)[1]["x-gatewise-reason"] == reason
        rows = [body, [body], {"messages": body}, json.dumps(body)]
        made = [
            *server.post("route", {"rows": rows})["decisions"],
            server.post("step", {"row": body}),
        ]
        assert {decision["routed"] for decision in made} == {reason == "certified"}
    listed = server.post(
        "route", {"rows": [request(s)["messages"] for s in ("Be brief.", "Prove it.")]}
    )
    assert listed["decisions"][0]["score"] > listed["decisions"][1]["score"]
    for row in ({"messages": 5}, {"text": "a"}, [[]], []):
        assert server.http.post("/v1/route", json={"row": row}).status_code == 400


def test_the_reference_answers_when_the_surrogate_fails(proxy, upstreams):
    server = proxy()
    moods = [429, 500, 401, 400, 307, "nonsense", "hangs up"]
    cases = [(mood, stream) for mood in moods for stream in (False, True)]
    for upstreams[0].mood, stream in [*cases, ("errs first", True), ("breaks first", True)]:
        text, headers = ask(server, stream=stream)
        assert (text, headers["x-gatewise-reason"]) == ("from dear", "surrogate-failed")
    with closing(sqlite3.connect(server.ledger)) as db:
        assert set(db.execute("SELECT routed, chat FROM decisions")) == {(0, "surrogate-failed")}
    assert "key-of" not in server.log.read_text()


@pytest.mark.parametrize("broken", ["gate", "ledger"])
def test_the_reference_answers_when_the_gate_or_the_ledger_fails(files, upstreams, broken, caplog):
    def fail(*_):
        raise RuntimeError("say hello 7") if broken == "gate" else sqlite3.OperationalError("full")

    sides = zip(("surrogate", "reference"), upstreams, strict=True)
    endpoints = (Endpoint(s, "{}", f"http://127.0.0.1:{u.server_port}", s, 20) for s, u in sides)
    chat = ServedChat(ServedRoute(*endpoints, ()))
    with mock.patch.dict(os.environ, NO_PROXY="127.0.0.1"):
        service = Service(Settings((files / "prompts.gw",), files / "ledger", chat=chat))
        app = make_app(service)
    if broken == "gate":
        service.served["router"].supervisor.decide = fail
    else:
        service.ledger.add_decisions = fail

    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            reply = await http.post("http://localhost/v1/chat/completions", json={"messages": EASY})
        await chat.close()
        return reply

    with closing(service):
        response = asyncio.run(send())
    assert response.json()["model"] == "reference"
    assert response.headers["x-gatewise-reason"] == f"{broken}-failed"
    assert ("x-gatewise-decision-id" in response.headers) == (broken == "gate")
    assert "say hello" not in caplog.text


def test_time_outs(proxy, upstreams):
    server, (cheap, dear) = proxy(timeouts=(0.3, 1)), upstreams
    cheap.mood = "stalls"
    with pytest.raises(openai.APIError, match="broke off"):
        ask(server, stream=True)
    cheap.mood = "slow"
    assert ask(server)[0] == "from dear"
    dear.mood = "slow"
    with pytest.raises(openai.InternalServerError, match="did not answer in time") as caught:
        ask(server, HARD)
    assert caught.value.status_code == 504


def test_the_references_errors_reach_the_client_without_its_key(proxy, upstreams):
    server, upstreams[1].mood = proxy(), 429
    for stream in (False, True):
        with pytest.raises(openai.RateLimitError) as caught:
            ask(server, HARD, stream=stream)
        assert caught.value.response.headers["retry-after"] == "7"
        assert caught.value.body["message"] == "No, Bearer [key]"
    upstreams[1].mood = "hangs up"
    with pytest.raises(openai.InternalServerError, match="could not be reached"):
        ask(server, HARD)
    assert not upstreams[0].seen


def test_streams_flow_at_once_and_never_end_quietly(proxy, upstreams):
    create, (cheap, dear) = proxy().openai.chat.completions.create, upstreams
    for cheap.mood in ("breaks", "ends early"):
        stream = create(model="m", messages=EASY, stream=True)
        assert next(stream).choices[0].delta.content == "from "
        with pytest.raises(openai.APIError, match="surrogate's stream broke off"):
            next(stream)
    assert not dear.seen

    cheap.mood = "endless"
    with create(model="m", messages=EASY, stream=True) as stream:
        assert next(stream).choices[0].delta.content == "from "
    assert cheap.release.wait(3), "a client that leaves must stop the upstream"


def test_verdicts_raise_the_alarm_and_end_it(proxy):
    server = proxy("--recalibration-rows", 50)

    def chat():
        headers = server.http.post("/v1/chat/completions", json={"messages": EASY}).headers
        assert headers["x-gatewise-audit"] == "true"
        return headers["x-gatewise-decision-id"], headers["x-gatewise-reason"]

    for _ in range(15):
        server.post("feedback", {"id": (last := chat())[0], "safe": False, "compared": True})
    assert last[1] == "alarm"
    response = server.http.post("/v1/feedback", json={"id": chat()[0], "safe": True})
    assert (response.status_code, "surrogate's answer" in response.text) == (400, True)
    text, headers = ask(server, extra_headers={"X-Gatewise-Upstream": "surrogate"})
    assert (text, "x-gatewise-decision-id" in headers) == ("from cheap", False)
    headers = ask(server, EASY * 2)[1]
    assert (headers["x-gatewise-reason"], headers["x-gatewise-audit"]) == (
        "uncalibrated-kind",
        "false",
    )

    server.post("feedback", [{"id": chat()[0], "safe": True, "compared": True} for _ in range(95)])
    before = server.status()
    server.kill()
    assert server.start().status() == before
    assert main(["recalibrate", str(server.model)]) == 0
    server.post("reload")
    assert chat()[1] == "certified"


def test_a_local_upstream_is_never_asked_through_a_proxy(serve, upstreams, upstream_options):
    cheap, posing_as_proxy = upstreams
    address = f"http://127.0.0.1:{posing_as_proxy.server_port}"
    server = serve("prompts.gw", *upstream_options(), HTTP_PROXY=address, **KEYS)
    server.post("chat/completions", {"messages": EASY})
    assert (len(cheap.seen), posing_as_proxy.seen) == (1, [])


def test_a_request_for_the_surrogate_gets_it(proxy, upstreams):
    response = proxy().http.post("/v1/chat/completions", json={"model": "cheap", "messages": HARD})
    assert (response.json()["model"], upstreams[1].seen) == ("cheap", [])


def test_a_cascade_is_served_only_on_its_own_models_and_confidence(
    files, upstreams, upstream_options, proxy, capsys
):
    log = pd.DataFrame({"prompt": [f"say hello {n}" for n in range(900)]})
    log["sure"] = [-(n % 10) / 5 for n in range(900)]
    router = gw.Router(models=["cheap", "large"], confidence={"cheap": "sure"}, text="prompt")
    gw.save(router.fit(log, log["sure"] > -1), files / "prompts.gw")
    command = ["serve", files / "prompts.gw", "--port", 0, *upstream_options()]
    same = "--reference-logged-as", "large"
    for options, advice in (((), "--reference-logged-as to 'large'"), (same, "-confidence how")):
        assert main([*map(str, command), *options]) == 2
        assert advice in capsys.readouterr().err
    server, upstreams[0].mood = proxy(*same, "--surrogate-confidence", "mean"), 500
    assert ask(server)[1]["x-gatewise-reason"] == "surrogate-failed"
    before, upstreams[0].mood = server.status(), "fine"
    server.kill()
    assert server.start().status() == before, "the gate never saw that chat"
    server.openai = server.openai.with_options(base_url=f"{server.url}/v1")
    text, headers = ask(server)
    assert (text, headers["x-gatewise-reason"]) == ("from dear", "not-certified"), "it gave none"
