"""Which comparisons each attempt certifies on, and at what part of δ.

Attempt k takes the next so many comparisons that no model and no attempt has seen, a number that
is fixed before they are, and tests at δ/(k(k + 1)). Those levels add up to δ however long the
route runs. Its comparisons then become training rows.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from gatewise.gateway.config import Config
from gatewise.gateway.ledger import GatewayLedger

# The first block has this many times the rows that a model without a fault would need.
_MARGIN = 5 / 3
_LEAST_BLOCK, _LARGEST_DOUBLED = 100, 16_000
_OWN = "route = ? AND app = ?"


class Attempt(NamedTuple):
    """It certifies on the `size` comparisons from id `first` to `last`."""

    number: int
    first: int
    last: int
    size: int
    delta: float


class Certified(NamedTuple):
    """A certificate's name in the ledger, its statement, and its attempt unless it is a file's."""

    certificate: str
    statement: str
    attempt: int | None


class Progress(NamedTuple):
    """How many comparisons the next attempt has, and how many it takes."""

    judged: int
    needed: int


class _Block(NamedTuple):
    """The next attempt's new rows: `n_training` to train on, and then `size` to certify on."""

    number: int
    n_training: int
    size: int
    ids: list[int]
    n_judged: int


@dataclass(frozen=True)
class Schedule:
    """Of one route and application. All of its state is in the ledger."""

    ledger: GatewayLedger
    config: Config
    route: str
    app: str

    @property
    def since(self) -> int:
        """The last comparison from before the latest alarm. Only later ones count."""
        return self.ledger.value(f"SELECT max(last) FROM alarms WHERE {_OWN}", *self._own) or 0

    @property
    def n_attempts(self) -> int:
        """How many attempts there have been since then, on today's terms."""
        query = f"SELECT count(*) FROM attempts WHERE {_OWN} AND terms = ? AND first > ?"
        return int(self.ledger.value(query, *self._own, self._terms, self.since))

    def in_force(self) -> Certified | None:
        """Return the best certificate since the latest alarm, or else that of the route's file."""
        learned = f"""SELECT 'attempt ' || number, result, number FROM attempts
                      WHERE {_OWN} AND terms = ? AND first > ? AND policy IS NOT NULL
                      ORDER BY number DESC LIMIT 1"""
        of_file = f"""SELECT certificate, statement, NULL FROM files WHERE route = ?
                      AND certificate NOT IN (SELECT certificate FROM alarms WHERE {_OWN})"""
        found = self.ledger.rows(learned, *self._own, self._terms, self.since)
        found = found or self.ledger.rows(of_file, self.route, *self._own)
        return Certified(*found[0]) if found else None

    def progress(self) -> Progress:
        block = self._next_block()
        return Progress(block.n_judged, block.n_training + block.size)

    def unfinished(self) -> Attempt | None:
        """Return the attempt that is running, or that was when the gateway stopped."""
        query = f"""SELECT number, first, last, size, delta FROM attempts
                    WHERE {_OWN} AND terms = ? AND first > ? AND result IS NULL"""
        for row in self.ledger.rows(query, *self._own, self._terms, self.since):
            return Attempt(*row)
        return None

    def start(self) -> Attempt | None:
        """Return the attempt to run, if one is ready. A new one is on the disk before it starts.

        One that a stop interrupted is run again as it was. Nobody has seen its result, so that
        takes no more of δ.
        """
        if (interrupted := self.unfinished()) is not None:
            return interrupted
        number, n_training, size, ids, n_judged = self._next_block()
        if n_judged < n_training + size:
            return None
        attempt = Attempt(number, ids[n_training], ids[-1], size, self._delta(number))
        with self.ledger.transaction(durable=True):
            query = "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)"
            self.ledger.rows(query, *self._own, number, self._terms, *attempt[1:], time.time())
        return attempt

    def end(self, attempt: Attempt, result: str, reach: int, policy: bytes | None) -> None:
        """Store what came of an attempt. With a `policy`, that is now in force."""
        query = f"UPDATE attempts SET result = ?, reach = ?, policy = ? WHERE {_OWN} AND number = ?"
        with self.ledger.transaction(durable=True):
            self.ledger.rows(query, result, reach, policy, *self._own, attempt.number)

    def rows_of(self, attempt: Attempt, most_training: int) -> tuple[list[int], list[int]]:
        """Return the ids of an attempt's training rows, the latest first, and of its block."""
        query = f"""SELECT id FROM comparisons WHERE {_OWN} AND setup = ? AND id BETWEEN ? AND ?
                    AND state = 'judged' ORDER BY id DESC LIMIT ?"""
        own = *self._own, self._setup
        training = self.ledger.rows(query, *own, self.since + 1, attempt.first - 1, most_training)
        block = self.ledger.rows(query, *own, attempt.first, attempt.last, attempt.size)
        return [id for (id,) in training], [id for (id,) in block]

    def _next_block(self) -> _Block:
        query = f"SELECT ifnull(max(number), 0) + 1, max(last) FROM attempts WHERE {_OWN}"
        ((number, last),), since = self.ledger.rows(query, *self._own), self.since
        seen, n_earlier = max(since, last or 0), self.n_attempts
        first_size = self._first_size(number - n_earlier)
        size = min(first_size * 2**n_earlier, max(first_size, _LARGEST_DOUBLED))
        query = f"""SELECT id, state FROM comparisons WHERE {_OWN} AND setup = ? AND id > ?
                    AND id <= ? AND state IN ('waiting', 'judged') ORDER BY id LIMIT ?"""
        own, least_training = (*self._own, self._setup), first_size // 2
        known = self.ledger.rows(query, *own, since, seen, least_training)
        n_training = least_training - [state for _, state in known].count("judged")
        states = dict(self.ledger.rows(query, *own, seen, 2**62, n_training + size))
        return _Block(number, n_training, size, [*states], [*states.values()].count("judged"))

    def _first_size(self, number: int) -> int:
        strictest = min(self.config.routes[self.route].levels.values())
        return max(math.ceil(_MARGIN * -math.log(self._delta(number)) / strictest), _LEAST_BLOCK)

    def _delta(self, number: int) -> float:
        return self.config.routes[self.route].delta / (number * (number + 1))

    @property
    def _own(self) -> tuple[str, str]:
        return self.route, self.app

    @property
    def _setup(self) -> str:
        return self.config.setup_of(self.route)

    @property
    def _terms(self) -> str:
        return self.config.terms_of(self.route)
