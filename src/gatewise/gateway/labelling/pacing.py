"""When the next request of a batch job may go out: under a rate limit, and after a failure."""

import asyncio
import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

FIRST_BACKOFF, LONGEST_BACKOFF = 0.5, 60.0


class Pace:
    """Spaces requests out evenly, and holds all of them back when the upstream asks for that."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next = -math.inf

    async def turn(self) -> None:
        """Return once a request may be sent."""
        while (wait := self._next - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        self._next = time.monotonic() + self._gap

    def hold(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that an upstream asks a client to wait, if it says.

    >>> retry_after({"retry-after": "2"}), retry_after({"retry-after": "soon"})
    (2.0, None)
    """
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def backoff(n_failures: int) -> float:
    """Return a wait that doubles with each failure, with jitter."""
    longest = FIRST_BACKOFF * 2.0 ** min(n_failures - 1, 20)
    return min(longest, LONGEST_BACKOFF) * random.uniform(0.5, 1)
