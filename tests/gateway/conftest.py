"""A stand-in provider of all three protocols, and gateways in front of it, all on loopback."""

import asyncio
import json
import socket
import ssl
import time
from contextlib import ExitStack, closing, contextmanager
from threading import Thread

import httpx
import pytest
import uvicorn
from aiohttp import web

from gatewise.gateway import service
from gatewise.gateway.config import read_config
from gatewise.gateway.demo.stand_in import Said, StandIn, chunks, completion, stream, words
from gatewise.gateway.http.app import make_app
from gatewise.gateway.learning import comparer, training
from gatewise.gateway.ledger import GatewayLedger
from gatewise.gateway.prices import Price, Usage
from gatewise.runtime.features.chat import read_chat
from gatewise.serve.settings import Access

PRICES = {"large": Price(2.5, 10), "medium": Price(0.5, 2), "small": Price(0.1, 0.4)}
PRICES["arbiter"] = Price(1, 1)
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return result


def as_response(body, said):
    listed = [{"token": t, "logprob": said.logprob, "top_logprobs": []} for t in words(said.text)]
    logprobs = listed if body.get("include") and said.logprob is not None else []
    part = {"type": "output_text", "text": said.text, "annotations": [], "logprobs": logprobs}
    item = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    usage = {"input_tokens": said.usage.input, "output_tokens": said.usage.output}
    whole = {"id": "r", "model": body["model"], "status": "completed", "output": [item]}
    at = {"item_id": "m", "output_index": 0, "content_index": 0}
    return whole | {"usage": usage}, [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "item": item | {"content": []}, **at},
        {"type": "response.content_part.added", "part": part | {"text": "", "logprobs": []}, **at},
        *(
            {
                "type": "response.output_text.delta",
                "delta": t,
                "logprobs": logprobs[n : n + 1],
                **at,
            }
            for n, t in enumerate(words(said.text))
        ),
        {"type": "response.output_item.done", "item": item, **at},
        {"type": "response.completed", "response": whole | {"usage": usage}},
    ]


def as_message(body, said):
    usage = {"input_tokens": said.usage.input, "output_tokens": said.usage.output}
    frame = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
    block, ending = {"type": "text", "text": said.text}, {"stop_reason": "end_turn"}
    start = frame | {"content": [], "usage": usage | {"output_tokens": 1}}
    return frame | ending | {"content": [block], "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in words(said.text)
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": said.usage.output}},
        {"type": "message_stop"},
    ]


def as_chat(body, said):
    return completion(body, said), chunks(body, said)


class Provider(StandIn):
    """The small model is wrong on proofs, and the medium one on long proofs. The arbiter knows.

    `override(request, body)` may return a reply of its own, or a list of events.
    """

    def __init__(self):
        super().__init__(self.usual, PRICES)
        self.seen, self.override, self.is_broken, self.is_sure = [], None, False, False

    def usual(self, body):
        prompt, model = read_chat(body).prompt, body["model"]
        if model == "arbiter":
            shown = json.loads(prompt)
            better = next((side for side in "AB" if "right" in shown[side]), "tie")
            better = "tie" if all("right" in shown[side] for side in "AB") else better
            return Said(json.dumps({"reason": "So it is.", "better": better}), Usage(50, 10))
        is_hard = {"small": "rove" in prompt, "medium": "long" in prompt}.get(model)
        is_wrong = is_hard or (self.is_broken and model == "small")
        usage = Usage(len(prompt), (30 if model == "large" else 20) + len(prompt) % 7)
        logprob = (-3.0 if is_wrong else -0.1) if self.is_sure else None
        return Said("It is wrong" if is_wrong else "It is right", usage, logprob)

    async def handle(self, request):
        content = await request.read()
        body = json.loads(content) if request.content_type == "application/json" else content
        self.seen.append((request, body))
        reply = self.override and self.override(request, body)
        if asyncio.iscoroutine(reply):
            reply = await reply
        forms = {"completions": as_chat, "responses": as_response, "messages": as_message}
        if reply is None and (form := forms.get(request.path.rpartition("/")[2])):
            reply = form(body, self.answer(body))[bool(body.get("stream"))]
        if reply is None:
            return web.Response(body=content or b"nothing", status=201)
        if isinstance(reply, web.StreamResponse):
            return reply
        if isinstance(reply, dict):
            return web.json_response(reply)
        return await stream(request, reply)

    def calls(self, model):
        return [body for _, body in self.seen if isinstance(body, dict) and body["model"] == model]


@contextmanager
def providing():
    provider, loop = Provider(), asyncio.new_event_loop()
    serving = provider.serving()
    provider.url = loop.run_until_complete(serving.__aenter__())
    (thread := Thread(target=loop.run_forever, daemon=True)).start()
    yield provider
    asyncio.run_coroutine_threadsafe(serving.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


@pytest.fixture
def provider():
    with providing() as running:
        yield running


@pytest.fixture
def other_provider():
    with providing() as running:
        yield running


def table(name, **values):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in values.items() if value is not None)
    return f"[{name}]\n{''.join(lines)}"


@pytest.fixture
def write_config(tmp_path, provider):
    """Keywords change the route. `learning=None` leaves that table out."""

    def write(learning={}, models={}, more="", **route):  # noqa: B006
        text = more
        for name, price in PRICES.items():
            given = {"url": provider.url, "model": name} | models.get(name, {})
            rates = given.pop("price", f"{{ input = {price.input}, output = {price.output} }}")
            text += table(f"models.{name}", **given) + f"price = {rates}\n"
        usual = {"reference": "large", "cheap": ["small"], "max_drop": 0.1, "judge": "exact"}
        text += table("routes.large", **usual | route)
        if learning is not None:
            text += table("learning", **{"sample": 1.0, "audit": 1.0} | learning)
        (path := tmp_path / "gateway.toml").write_text(text)
        return path

    return write


class Client:
    """Of a gateway at `url`."""

    wait_for = staticmethod(wait_for)

    def __init__(self, url, config):
        self.url, self.config, self.ledger = url, config, config.with_suffix(".ledger")
        self.http = httpx.Client(base_url=url, trust_env=False, verify=NO_TLS, timeout=30)
        self.n_sent = 0

    def ask(self, text="List item 7", headers=None, before=(), **fields):
        body = {"model": "large", "messages": [*before, {"role": "user", "content": text}]}
        content = json.dumps(body | fields)
        return self.http.post("/v1/chat/completions", content=content, headers=headers)

    def reason(self, *arguments, **fields):
        return self.ask(*arguments, **fields).headers["x-gatewise-reason"]

    def traffic(self, count, **fields):
        """Send requests of which a third are proofs, and half of those long."""
        kinds = (
            "List item",
            "Name item",
            "Prove item",
            "List item",
            "Name item",
            "Prove long item",
        )
        self.n_sent += count
        numbers = range(self.n_sent - count, self.n_sent)
        return [self.ask(f"{kinds[n % 6]} {n}", **fields) for n in numbers]

    def status(self):
        return self.http.get("/v1/status").raise_for_status().json()

    def settled(self):
        """Wait for all verdicts and attempts, and return the first route's standing."""

        def standing():
            routes = self.status()["routes"]
            busy = any(
                r["waiting"] or r["is_training"] or r["judged"] >= r["needed"] for r in routes
            )
            return None if busy else routes[0]

        return wait_for(standing)

    def learn(self, **fields):
        self.traffic(150, **fields)
        standing = self.settled()
        assert standing["state"] == "routing", standing
        return standing

    def rows(self, query):
        with closing(GatewayLedger(self.ledger, write=False)) as ledger:
            return ledger.rows(query)


@pytest.fixture
def connect():
    return Client


@pytest.fixture
def start(write_config, monkeypatch):
    """Start a gateway in a thread, after stopping any other. It trains there too, to be quick."""

    def run(job):
        with closing(GatewayLedger(job.config.ledger, write=False)) as ledger:
            return training.run(job, ledger)

    monkeypatch.setattr(service, "train", lambda job: asyncio.to_thread(run, job))
    monkeypatch.setattr(service, "INTERVAL", 0.05)
    monkeypatch.setattr(comparer, "WAITS", (0, 0))
    monkeypatch.setattr(comparer, "CHEAP_WAITS", (0,))

    def begin(token="", **settings):
        stack.close()
        config = write_config(**settings)
        gateway = service.Gateway(read_config(config))
        gateway.routes["large"].shared.rng.seed(0)
        app = make_app(gateway, Access(token=token))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        (thread := Thread(target=server.run, args=[[listener]], daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return Client(f"http://127.0.0.1:{listener.getsockname()[1]}", config)

    with ExitStack() as stack:
        yield begin


@pytest.fixture(scope="session")
def routers(tmp_path_factory):
    """Files that route all but proofs: from the prompt, and as a cascade."""
    import pandas as pd

    import gatewise as gw

    folder = tmp_path_factory.mktemp("routers")
    prompts = [f"{'Prove' if n % 3 == 0 else 'List'} item {n}" for n in range(900)]
    safe, models = [n % 3 > 0 for n in range(900)], ["small", "large"]
    gw.save(gw.Router(0.02, models=models).fit(prompts, safe), folder / "prompts.gw")
    log = pd.DataFrame({"prompt": [f"Do item {n}" for n in range(900)]})
    log["sure"] = [-0.1 if each else -3.0 for each in safe]
    cascade = gw.Router(0.02, models=models, confidence={"small": "sure"}, text="prompt")
    gw.save(cascade.fit(log, safe), folder / "cascade.gw")
    return folder


@pytest.fixture
def from_file(start, routers):
    """Start a gateway that routes at once, and by default does not learn."""

    def begin(name="prompts.gw", **settings):
        also = ["system", "tools", "conversations", "settings"]
        usual = {
            "file": str(routers / name),
            "also_route": also,
            "learning": None,
            "max_drop": None,
        }
        if name == "cascade.gw":
            usual["models"] = {"small": {"confidence": "mean"}}
        return start(**usual | settings)

    return begin
