"""The one thread that uses the ledger, so that no request waits for the disk."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gatewise.gateway.ledger import GatewayLedger
from gatewise.serve.messages import HttpError
from gatewise.serve.service import PAUSE, log

T = TypeVar("T")
_MOST_WAITING = 100_000


class LedgerThread:
    """Jobs run in the order in which they are given. `problem` says why writing fails, if so."""

    def __init__(self, ledger: GatewayLedger) -> None:
        self.ledger, self._executor = ledger, ThreadPoolExecutor(1, "ledger")
        self.problem: str | None = None
        self._waiting: deque[Callable[[], object]] = deque(maxlen=_MOST_WAITING)

    async def run(self, job: Callable[..., T], *arguments: Any) -> T:
        """Return a job's result, or raise `HttpError` if the ledger fails."""
        return await asyncio.wrap_future(self._executor.submit(self._run, job, *arguments))

    async def write(self, job: Callable[..., object], *arguments: Any) -> None:
        """Run a job in a transaction, and wait for as long as the ledger fails."""
        while True:
            with suppress(HttpError):
                return await self.run(self.in_transaction, job, *arguments)
            await asyncio.sleep(PAUSE)

    def submit(self, job: Callable[..., object], *arguments: Any) -> None:
        """Run a job without waiting for it. While the ledger fails, it is kept for later."""
        self._waiting.append(partial(job, *arguments))
        if self.problem is None:
            self._executor.submit(self._catch_up)

    async def maintain(self) -> None:
        """Look after the file, and notice when it can be written again."""
        await self.run(self._maintain)

    def in_transaction(self, job: Callable[..., object], *arguments: Any) -> None:
        with self.ledger.transaction():
            job(*arguments)

    def close(self) -> None:
        self._executor.shutdown()
        self.ledger.close()

    def _maintain(self) -> None:
        self.ledger.maintain()
        if self.problem is not None:
            self.in_transaction(self.ledger.touch)
            self.problem = None
            self._catch_up()

    def _catch_up(self) -> None:
        while self._waiting and self.problem is None:
            job = self._waiting.popleft()
            try:
                self._run(job)
            except HttpError:
                self._waiting.appendleft(job)
            except Exception:
                log.exception("Writing to the ledger failed")

    def _run(self, job: Callable[..., T], *arguments: Any) -> T:
        try:
            return job(*arguments)
        except (sqlite3.Error, OSError) as error:
            if self.problem is None:
                log.error("The ledger cannot be written: %s", error)
            self.problem = f"The ledger cannot be written: {error}."
            raise HttpError(503, self.problem) from error
