import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import gatewise as gw

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # a default one takes 20 ms to load


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.01)
    return result


class Server:
    """`gatewise serve` in a process of its own, on a free port of 127.0.0.1."""

    def __init__(self, launcher, folder, arguments, environment):
        self._launcher, self._environment = launcher, environment
        self._arguments = ["serve", *map(str, arguments), "--port", "0"]
        self.model, self.log = Path(arguments[0]), folder / "server.log"
        self.ledger, self.pid = self.model.with_suffix(".ledger"), None

    def start(self):
        self.log.write_text("")
        request = json.dumps([self._arguments, self._environment, str(self.log)])
        print(request, file=self._launcher.stdin, flush=True)
        self.pid = int(self._launcher.stdout.readline())
        found = wait_for(lambda: re.search(r"(http://\S+) |^error|Traceback", self.log.read_text()))
        assert found[1], self.log.read_text()
        self.url = found[1]
        self.http = self.client()
        return self

    def client(self):
        return httpx.Client(base_url=self.url, trust_env=False, verify=NO_TLS, timeout=30)

    def kill(self, how=signal.SIGKILL):
        def is_gone():
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return True

        pid, self.pid = self.pid, None
        if pid is not None:
            with suppress(ProcessLookupError):
                os.kill(pid, how)
            wait_for(is_gone)

    def post(self, path, body=None):
        response = self.http.post(f"/v1/{path}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def status(self):
        return self.http.get("/v1/status").raise_for_status().json()

    wait_for = staticmethod(wait_for)


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """Files to serve. The router's rows are safe, mostly, where the first feature is over 0.5."""
    folder, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    X = rng.random((4000, 2))
    safe = rng.random(4000) > np.where(X[:, 0] > 0.5, 0.03, 0.6)
    gw.save(gw.Router(gate="linear").fit(X, safe), folder / "router.gw")
    gw.save(gw.Router(0.15, gate="linear").fit(X, safe), folder / "other.gw")

    table = pd.DataFrame(
        {
            "size": X[:1500, 0],
            "<b>town</b>": rng.choice(["NA", "Oslo"], 1500),
            "sold": pd.Timestamp("2026-01-01") + pd.to_timedelta(X[:1500, 1] * 300, "D"),
        }
    )
    y = 10 * table["size"] ** 4 + (table["<b>town</b>"] == "Oslo") + X[:1500, 1]
    forest = RandomForestRegressor(5, max_depth=7, random_state=0)
    model = gw.RoutedRegressor(forest, tolerance=0.7, surrogate="linear", synthetic_budget=0)
    with warnings.catch_warnings(action="ignore"):  # so small a forest is the faster of the two
        gw.save(model.fit(table, y), folder / "regressor.gw")

    gw.save(gw.compile(forest.fit(X[:200], X[:200, 0])), folder / "compiled.gw")

    tasks = rng.choice(["say hello", "tell a joke", "prove the lemma"], 900)
    safe = (tasks == "say hello") | ((tasks == "tell a joke") & (rng.random(900) < 0.5))
    prompts = [f"{task} {n}" for n, task in enumerate(tasks)]
    gw.save(gw.Router().fit(prompts, safe), folder / "prompts.gw")

    proba = rng.dirichlet([0.5] * 3, 500)
    labels = np.array(["cat", "dog", "owl"])[rng.multinomial(1, proba).argmax(axis=1)]
    for name, kind in (("online", gw.OnlineSets), ("fixed", gw.ConformalSets)):
        gw.save(kind(classes=["cat", "dog", "owl"]).fit(proba, labels), folder / f"{name}.gw")
    return folder


@pytest.fixture
def files(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "files")


@pytest.fixture(scope="session")
def launcher(originals):
    command = [sys.executable, Path(__file__).with_name("launcher.py"), *originals.iterdir()]
    clean = {k: v for k, v in os.environ.items() if not re.search("(?i)_proxy$|^GATEWISE_", k)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=clean, **pipes) as process:
        yield process


@pytest.fixture
def serve(launcher, files):
    """Start a server on one of the `files`. Keywords are environment variables."""
    servers = []

    def start(name, *options, **environment):
        servers.append(Server(launcher, files, [files / name, *options], environment))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()


class StandIn(BaseHTTPRequestHandler):
    """An upstream that misbehaves as its server's `mood` says."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers, body))
        mood, self.close_connection = self.server.mood, True
        frame = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
        with suppress(ConnectionError):
            if mood == "slow":
                self.server.release.wait(5)
            elif isinstance(mood, int):
                message = f"No, {self.headers['authorization']}"
                self.reply(mood, json.dumps({"error": {"message": message, "type": "requests"}}))
            elif mood == "nonsense":
                self.reply(200, "<html>")
            elif mood != "hangs up" and body.get("stream"):
                self.stream(frame | {"object": "chat.completion.chunk"}, mood)
            elif mood != "hangs up":
                message = {"role": "assistant", "content": f"from {body['model']}"}
                choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
                extra = {"object": "chat.completion", "choices": choices, "novelty": [1]}
                self.reply(200, json.dumps(frame | extra))

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close", "x_request_id": "req_1"}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, status, text):
        self.begin(status, content_type="application/json", content_length=len(text), retry_after=7)
        self.wfile.write(text.encode())

    def stream(self, frame, mood):
        def send(text):
            self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

        def event(delta, finish=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return f"data: {json.dumps(frame | {'choices': choices})}\n\n"

        self.begin(200, content_type="text/event-stream", transfer_encoding="chunked")
        send(": thinking\n\n")
        if mood == "errs first":
            send('data: {"error": {"message": "Overloaded", "type": "server_error"}}\n\n')
        if mood in ("errs first", "breaks first"):
            return
        send(event({"role": "assistant", "content": "from "}))
        if mood == "stalls":
            self.server.release.wait(5)
        if mood == "endless":
            try:
                for _ in range(500):
                    send(event({"content": "."}))
                    time.sleep(0.01)
            except ConnectionError:
                self.server.release.set()
        if mood in ("breaks", "ends early"):
            send(event({"content": "lost"})[:30])
        else:
            send(event({"content": frame["model"]}) + event({}, "stop") + "data: [DONE]\n\n")
        if mood != "breaks":
            send("")


@pytest.fixture
def upstreams():
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), StandIn) for _ in range(2)]
    for server in servers:
        server.seen, server.mood, server.release = [], "fine", Event()
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield servers
    for server in servers:
        server.release.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def upstream_options(upstreams):
    def options(timeouts=(20, 20)):
        sides = zip(("surrogate", "reference"), ("cheap", "dear"), upstreams, timeouts, strict=True)
        for side, model, upstream, timeout in sides:
            yield from (f"--{side}-url", f"http://127.0.0.1:{upstream.server_port}/v1/")
            yield from (f"--{side}-model", model, f"--{side}-timeout", timeout)

    return options
