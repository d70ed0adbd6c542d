"""Closing the connections of clients that stall, which uvicorn would hold for ever."""

import asyncio
from time import monotonic

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# The seconds that a client has for a request's headers, and for each part of its body.
REQUEST_TIMEOUT = 20.0
# The seconds between a response and the next request. Load balancers commonly allow 60.
KEEP_ALIVE = 75
_LEAST_BYTES_A_SECOND = 500


class TimedProtocol(HttpToolsProtocol):
    """HTTP with a deadline for the client. It does not run while a response is owed."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._responses_owed, self._due = 0, monotonic() + REQUEST_TIMEOUT
        self._check_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._due = monotonic() + REQUEST_TIMEOUT
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        earned = len(body) / _LEAST_BYTES_A_SECOND  # so that a trickle does not count as progress
        self._due = min(self._due + earned, monotonic() + REQUEST_TIMEOUT)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._responses_owed += 1
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._responses_owed -= 1
        self._due = monotonic() + KEEP_ALIVE
        super().on_response_complete()

    def _check_deadline(self) -> None:
        loop = asyncio.get_running_loop()
        self._next_check = loop.call_later(REQUEST_TIMEOUT / 10, self._check_deadline)
        if self._responses_owed > 0 or not self.transport.is_reading():  # the server's turn
            self._due = monotonic() + REQUEST_TIMEOUT
        elif monotonic() > self._due:
            self.transport.close()
