"""What `run_on` gives any application. Run as a script, this file serves one."""

import asyncio
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

TIMEOUT = 0.5
POST = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


async def app(scope, receive, send):
    async def dawdle(path):
        if scope["path"] == path:
            await asyncio.sleep(2 * TIMEOUT)

    if scope["type"] != "http":
        return
    await dawdle("/reads-late")
    while scope["path"] != "/refuses" and (await receive()).get("more_body"):
        pass
    await dawdle("/answers-late")
    await send({"type": "http.response.start", "status": 200})
    await dawdle("/streams")
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    await send({"type": "http.response.body", "body": b"done with %d files" % limit})


@pytest.fixture(scope="module")
def server():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as process:
        process.port = int(process.stdout.readline())
        yield process
        process.kill()


@contextmanager
def clients(server, requests):
    with ExitStack() as stack:
        connections = []
        for request in requests:
            connection = socket.create_connection(("127.0.0.1", server.port), 15)
            connections.append(stack.enter_context(connection))
            connection.sendall(request)
        yield connections


def read_to_the_end(connection):
    return b"".join(iter(lambda: connection.recv(1000), b""))


def test_a_low_limit_on_open_files_is_raised_and_named(server):
    with clients(server, [POST % (b"/", 0)]) as (connection,):
        assert b"done with 1024 files" in read_to_the_end(connection)
    assert "The limit on open files is 1024" in server.stderr.readline()


def test_clients_that_stall_are_cut_off(server):
    whole = POST % (b"/", 0)
    stalls = [b"", whole[:20], POST % (b"/", 10) + b"half", whole + whole[:20]]
    with clients(server, [*stalls, whole, POST % (b"/refuses", 10)]) as connections:
        for connection in connections[-2:]:  # a byte after the response ends uvicorn's own timer
            assert connection.recv(12) == b"HTTP/1.1 200"
            time.sleep(0.05)
            connection.sendall(b"\n")
        answers = [read_to_the_end(connection).count(b"done") for connection in connections]
    assert answers == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nLong: ", POST % (b"/", 10_000)])
def test_a_trickle_is_cut_off(server, start):
    n_sent = 0
    with clients(server, [start]) as (connection,), suppress(ConnectionError):
        while n_sent < 300:
            n_sent += connection.send(b"x")
            time.sleep(0.05)
    assert n_sent < 300


def test_slow_responses_and_steady_uploads_are_not(server):
    requests = [POST % (path, 0) for path in (b"/answers-late", b"/streams")]
    requests += [POST % (b"/reads-late", 100_000) + b"x" * 70_000, POST % (b"/", 30_000)]
    with clients(server, requests) as connections:
        for _ in range(30):
            time.sleep(TIMEOUT / 15)
            for uploading in connections[2:]:
                uploading.sendall(b"x" * 1000)
        assert [read_to_the_end(each).count(b"done") for each in connections] == [1] * 4


if __name__ == "__main__":
    from gatewise.serve.http import run, stalls

    stalls.REQUEST_TIMEOUT = stalls.KEEP_ALIVE = TIMEOUT
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))
    listener = run.listen("127.0.0.1", 0)
    print(listener.getsockname()[1], flush=True)
    run.run_on(listener, app)
