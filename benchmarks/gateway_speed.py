"""The delay that the gateway adds, also while it trains, and its memory under 1,000 streams.

It needs Linux. The upstream is a stand-in that answers at once, in a process of its own.
"""

import asyncio
import json
import os
import random
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts
import numpy as np
from aiohttp import web

from benchmarks.gateway_replay import CHEAP, DEAR, PRICES, write_config
from benchmarks.harness import print_table, race
from gatewise.gateway.demo.driver import Driver, running
from gatewise.gateway.demo.stand_in import Said, StandIn, chunks, stream
from gatewise.gateway.prices import Usage
from gatewise.serve.http.open_files import raise_open_file_limit

app, rng = cyclopts.App(), random.Random(0)
N_STREAMS, STREAM_SECONDS = 1000, 40
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM needs one


class Instant(StandIn):
    """The cheap model fails on proofs. A request for a story is streamed, four words a second."""

    def __init__(self) -> None:
        super().__init__(self.reply, PRICES)

    def reply(self, body: dict) -> Said:
        text = body["messages"][-1]["content"]
        if body["model"] == "judge":
            verdict = {"better": "A" if json.loads(text)["A"].startswith("Right") else "B"}
            return Said(json.dumps(verdict), Usage(300, 9))
        is_wrong = body["model"] == CHEAP and text.startswith("prove")
        return Said("Wrong, it is." if is_wrong else "Right, it is.", Usage(99, 9), -0.1 - is_wrong)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.method != "POST":
            raise web.HTTPNotFound
        if (body := await request.json()).get("user") != "story":
            return await super().handle(request)
        said = Said("word " * 4 * STREAM_SECONDS, Usage(99, 4 * STREAM_SECONDS))
        return await stream(request, chunks(body, said), lambda: asyncio.sleep(0.25))


@app.command(show=False)
async def upstream() -> None:
    raise_open_file_limit()
    async with Instant().serving() as url:
        print(url, flush=True)
        await asyncio.Event().wait()


@contextmanager
def process(*command: object, **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([*map(str, command)], text=True, **options) as started:
        try:
            yield started
        finally:
            started.terminate()


@contextmanager
def litellm_proxy(program: Path, url: str, folder: Path) -> Iterator[str]:
    """Run LiteLLM's proxy with one model, and no router, database or log."""
    model = {"model": f"openai/{DEAR}", "api_base": url, "api_key": "none"}
    config = {"model_list": [{"model_name": DEAR, "litellm_params": model}]}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port
    offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    offline["LITELLM_MASTER_KEY"] = KEY
    with process(program, *flags, env=offline, stdout=subprocess.DEVNULL) as started:
        while started.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"


def chat(kind: str = "", **fields: object) -> dict:
    words = " ".join(f"word{rng.randrange(3000)}" for _ in range(60))
    content = f"{kind or rng.choice(['greet', 'greet', 'prove'])} {words}"
    return {"model": DEAR, "messages": [{"role": "user", "content": content}], **fields}


def client(url: str):
    """Return a function that sends a request, and gives the seconds that it took."""
    connection = HTTPConnection("127.0.0.1", int(re.search(r":(\d+)", url)[1]))
    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}

    def post(body: dict) -> float:
        content, start = json.dumps(body).encode(), time.perf_counter()
        connection.request("POST", "/v1/chat/completions", content, headers)
        (response := connection.getresponse()).read()
        assert response.status == 200
        return time.perf_counter() - start

    return post


def delays(urls: dict[str, str]) -> None:
    posts, rows = {name: client(url) for name, url in urls.items()}, []
    long = chat("greet")
    long["messages"][0]["content"] *= 200
    for name, body in (
        ("Whole", chat("greet")),
        ("Streamed", chat("greet", stream=True)),
        ("Whole, 100 kB", long),
    ):
        seconds = race({n: lambda p=p, b=body: p(b) for n, p in posts.items()}, rounds=1000)
        direct = seconds.pop("direct")
        rows.append(
            [name, *(f"{1e3 * s:.2f}" for s in (direct, *(s - direct for s in seconds.values())))]
        )
    print_table(["Reply", "Direct, ms", *(f"Added: {name}" for name in list(urls)[1:])], rows)


def while_training(gateway: Driver, n_requests: int = 20_000) -> None:
    """One request follows another, and a fifth are compared throughout."""
    post, seconds = client(gateway.url), {False: [], True: []}
    children = Path(f"/proc/{gateway.pid}/task/{gateway.pid}/children")
    last_seen = 0.0
    for _ in range(n_requests):
        last_seen = time.monotonic() if children.read_text() else last_seen
        seconds[time.monotonic() < last_seen + 0.3].append(post(chat()))  # and while it adopts
        time.sleep(0.002)
    rows = [
        [name, f"{len(each):,}", *(f"{1e3 * s:.2f}" for s in np.quantile(each, [0.5, 0.99]))]
        for name, each in zip(("Not training", "Training"), seconds.values(), strict=True)
    ]
    print_table(["", "Requests", "Median, ms", "99th percentile, ms"], rows)


async def streams(gateway: Driver) -> None:
    def megabytes() -> str:
        status = Path(f"/proc/{gateway.pid}/status").read_text()
        return f"{int(status.split('VmRSS:')[1].split()[0]) / 1000:.0f}"

    async def listen() -> None:
        body = chat("greet", stream=True, user="story")
        async with gateway.session.post("/v1/chat/completions", json=body) as response:
            assert (await response.read()).endswith(b"[DONE]\n\n")

    rows = []
    for wave in range(1, 4):
        rows.append([wave, megabytes()])
        listening = asyncio.gather(*(listen() for _ in range(N_STREAMS)))
        for _ in range(3):
            await asyncio.sleep(0.3 * STREAM_SECONDS)
            rows[-1].append(megabytes())
        await listening
    print_table(["Wave", "MB before", "at 12 s", "at 24 s", "at 36 s"], rows)


async def learned(folder: Path, url: str) -> None:
    async with running(write_config(folder, url, 1, 1)) as gateway:
        await gateway.chat(chat() for _ in range(400))
        assert (await gateway.settled()).routes[0].state == "routing"


async def measure(folder: Path, url: str, litellm: Path | None) -> None:
    await learned(folder / "routing", url)
    learning = write_config(folder / "learning", url, 0.2, 0.02)
    learning.write_text(learning.read_text().replace("max_drop = 0.02", "max_drop = 0.0001"))
    async with (
        running(write_config(folder / "routing", url, 0.2, 0.02)) as routing,
        running(learning) as still_learning,
    ):
        urls = {"direct": url, "learning": still_learning.url, "routing": routing.url}
        with ExitStack() as stack:
            if litellm is not None:
                urls["LiteLLM"] = stack.enter_context(litellm_proxy(litellm, url, folder))
            delays(urls)
        await streams(still_learning)
    await learned(folder / "training", url)
    async with running(write_config(folder / "training", url, 0.2, 0.2)) as gateway:
        while_training(gateway)


@app.default
def main(litellm: Path | None = None) -> None:
    """`litellm` is that program, in an environment of its own."""
    raise_open_file_limit()
    os.environ["NO_PROXY"] = "127.0.0.1"
    command = sys.executable, "-m", "benchmarks.gateway_speed", "upstream"
    with TemporaryDirectory() as folder, process(*command, stdout=subprocess.PIPE) as models:
        asyncio.run(measure(Path(folder), models.stdout.readline().strip(), litellm))


if __name__ == "__main__":
    app()
