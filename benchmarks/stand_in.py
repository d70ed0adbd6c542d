"""A local stand-in for an OpenAI-compatible endpoint, for benchmarks and tests of labelling."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 100, 2


class Said(NamedTuple):
    """An answer, or with another `status` the message of an error."""

    text: str
    logprob: float | None = None
    status: int = 200
    retry_after: float | None = None
    finish_reason: str = "stop"


class Request(NamedTuple):
    body: dict
    authorization: str | None

    @property
    def prompt(self) -> str:
        return next(turn["content"] for turn in self.body["messages"] if turn["role"] == "user")


@contextmanager
def serving(answer: Callable[[Request], Said | str]) -> Iterator[tuple[str, list[Request]]]:
    """Yield the base URL, and the list of the requests that have arrived."""
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle(self) -> None:
            with suppress(ConnectionError, json.JSONDecodeError):  # a client was killed
                super().handle()

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append(request := Request(body, self.headers["authorization"]))
            said = answer(request)
            said = Said(said) if isinstance(said, str) else said
            content = json.dumps(_body(said)).encode()
            self.send_response(said.status)
            if said.retry_after is not None:
                self.send_header("retry-after", str(said.retry_after))
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def _body(said: Said) -> dict:
    if said.status != 200:
        return {"error": {"message": said.text}}
    choice = {"message": {"content": said.text}, "finish_reason": said.finish_reason}
    if said.logprob is not None:
        choice["logprobs"] = {"content": [{"logprob": said.logprob}]}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return {"choices": [choice], "usage": usage}
