"""The fields that the gateway adds to a request, as far as an upstream takes them."""

import time
from collections import defaultdict
from collections.abc import Set

from gatewise.gateway.protocols.base import Json, Protocol

CONFIDENCE = "confidence"  # noted like a field: a server may take `logprobs`, and send none
LEAST_LIMIT = 64
_SECONDS_LEFT_OUT = 300


class Dialect:
    """What one upstream has taken and refused, for one kind of request.

    A field that it has ever taken is always tried, so one odd request costs the others nothing.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._refused_at: defaultdict[str, float] = defaultdict(lambda: -float("inf"))

    def refuses(self, field: str) -> bool:
        is_recent = time.monotonic() - self._refused_at[field] < _SECONDS_LEFT_OUT
        return is_recent and field not in self._taken

    def note(self, wanted: Set[str], taken: Set[str]) -> None:
        self._taken |= taken
        self._refused_at.update(dict.fromkeys(wanted - taken, time.monotonic()))


def limit_field(protocol: Protocol, dialect: Dialect) -> str:
    *usual, last = protocol.limit_fields
    return next((name for name in usual if not dialect.refuses(name)), last)


def amended(added: Json, protocol: Protocol, error: bytes) -> Json:
    """Return the fields for another try, by those that an upstream's `error` names."""
    kept = {}
    for field, value in added.items():
        if field not in protocol.limit_fields:
            if (b"logprobs" if field == "include" else field.encode()) not in error:
                kept[field] = value
        elif field != (newest := protocol.limit_fields[-1]) and newest.encode() in error:
            kept[newest] = value
        elif field.encode() in error or b"context length" in error:
            kept[field] = min(max(value // 4, LEAST_LIMIT), value)
        else:
            kept[field] = value
    return kept
