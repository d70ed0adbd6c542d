"""Running the application on uvicorn."""

import gc
import logging
import socket
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn

from gatewise.serve.http.app import make_app
from gatewise.serve.http.open_files import raise_open_file_limit
from gatewise.serve.http.stalls import KEEP_ALIVE, TimedProtocol
from gatewise.serve.service import Service, log
from gatewise.serve.settings import Settings

# The seconds for which a client may take nothing of a response that is waiting for it.
SEND_TIMEOUT = 300


def run(settings: Settings) -> None:
    """Serve until the process is told to stop."""
    with listen(settings.access.host, settings.access.port) as listener:
        app = make_app(Service(settings))
        announce(
            listener, settings.access.host, " and ".join(map(str, settings.files)), settings.ledger
        )
        run_on(listener, app)


def listen(host: str, port: int) -> socket.socket:
    """Take the port before anything slow, so that a clash is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # only on Linux
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * SEND_TIMEOUT)
    return listener


def announce(listener: socket.socket, host: str, what: object, ledger: Path) -> None:
    """Start the log, and say where the server is."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    warnings.simplefilter("always", UserWarning)  # a second alarm reads like the first
    warnings.showwarning = lambda text, *_: log.warning("%s", text)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    log.info("Serving %s at %s with the ledger %s", what, url, ledger)


def run_on(listener: socket.socket, app: Any) -> None:
    """Run an ASGI application. On SIGTERM or Ctrl-C, requests under way get 30 s to finish."""
    raise_open_file_limit()
    config = uvicorn.Config(
        app,
        http=TimedProtocol,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=30,
    )
    gc.freeze()  # a full collection would otherwise walk every imported module, mid-request
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
