"""Running a gateway in a process of its own, and being its client."""

import asyncio
import os
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from gatewise.core.errors import InputError
from gatewise.gateway.figures.status import Status
from gatewise.gateway.protocols.base import Json

_AT_ONCE = 8


@dataclass(frozen=True)
class Driver:
    url: str
    pid: int
    session: aiohttp.ClientSession

    async def chat(self, bodies: Iterable[Json]) -> Counter[str]:
        """Send the requests, a few at a time, and count the reasons that come back."""
        remaining, reasons = iter(bodies), Counter[str]()

        async def send() -> None:
            for body in remaining:
                async with self.session.post("/v1/chat/completions", json=body) as response:
                    await response.read()
                    reasons[response.headers["x-gatewise-reason"]] += 1

        await asyncio.gather(*(send() for _ in range(_AT_ONCE)))
        return reasons

    async def status(self) -> Status:
        async with self.session.get("/v1/status") as response:
            return msgspec.json.decode(await response.read(), type=Status)

    async def settled(self) -> Status:
        """Wait until all comparisons are judged and no attempt is due or running."""
        while True:
            status = await self.status()
            if not any(r.waiting or r.is_training or r.judged >= r.needed for r in status.routes):
                return status
            await asyncio.sleep(0.1)


@asynccontextmanager
async def running(config: Path, port: int = 0) -> AsyncIterator[Driver]:
    """Run `gatewise gateway` on this file, with its log beside it."""
    command = sys.executable, "-m", "gatewise", "gateway", config, "--port", str(port)
    with (log := config.with_suffix(".log")).open("w") as written:
        environment = {k: v for k, v in os.environ.items() if k != "GATEWISE_TOKEN"}
        process = await asyncio.create_subprocess_exec(*command, stderr=written, env=environment)
    try:
        while not (url := re.search(r" at (http://\S+) ", log.read_text())):
            if process.returncode is not None:
                raise InputError(log.read_text().strip().removeprefix("error: "))
            await asyncio.sleep(0.05)
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            url[1], connector=connector, raise_for_status=True
        ) as session:
            yield Driver(url[1], process.pid, session)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
