"""Running an attempt in another process, so that requests never wait for it."""

import asyncio
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from gatewise.gateway.chat_policy import ChatPolicy
from gatewise.gateway.config import Config
from gatewise.gateway.learning.schedule import Attempt
from gatewise.gateway.upstream.endpoint import ChatKind
from gatewise.io import gwfile

_MOST_RUNS, _SECONDS_BETWEEN_RUNS = 3, 45  # a stop of the whole service takes less
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")


class Incumbent(NamedTuple):
    """The policy in force, as it crosses to the other process."""

    content: bytes
    names: Mapping[str, str]
    also_route: tuple[ChatKind, ...]
    reach: float

    @classmethod
    def of(cls, held: ChatPolicy) -> Self:
        return cls(gwfile.to_bytes(held.policy), held.names, tuple(held.also_route), held.reach)

    def load(self) -> ChatPolicy:
        return ChatPolicy(gwfile.from_bytes(self.content), *self[1:])


class Job(NamedTuple):
    config: Config
    route: str
    app: str
    attempt: Attempt
    incumbent: Incumbent | None


class Result(NamedTuple):
    """`summary` says what came of it. A `policy` is a .gw file, for turns up to its `reach`."""

    summary: str
    reach: int = 0
    policy: bytes | None = None


async def train(job: Job) -> Result:
    """Run the job. If the process fails, or keeps being killed, that is the attempt's result."""
    for _ in range(_MOST_RUNS):
        status, output = await _run(job)
        if status >= 0:
            break
        await asyncio.sleep(_SECONDS_BETWEEN_RUNS)
    if status:
        return Result(f"Training failed with exit status {status}; see the log.")
    result: Result = pickle.loads(output)
    return result


async def _run(job: Job) -> tuple[int, bytes]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "gatewise.gateway.learning.training"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | _ONE_THREAD,
        start_new_session=True,  # or Ctrl-C would fail the attempt, rather than interrupt it
    )
    try:
        output, _ = await process.communicate(pickle.dumps(job))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return await process.wait(), output
