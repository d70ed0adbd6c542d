"""Following conversations, so that each keeps its model and is sampled at most once."""

import random
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from gatewise.runtime.features.chat import Chat

REMEMBERED = 100_000
# Sampling reaches as deep into conversations as this share of the requests go.
_COVERED, _MOST_REACH = 0.95, 100


@dataclass(slots=True)
class Turn:
    """One request of a conversation.

    Attributes:
        number: From 1.
        lot: Uniform from 0 to 1 at first, and less by each earlier turn's chance of being drawn.
        is_with_reference: Whether the reference answers it, or answered the turn before.
    """

    number: int
    lot: float
    is_with_reference: bool = False

    def draw(self, chance: float) -> bool:
        """Draw each turn with this `chance`, as long as the chances add up to 1 at most.

        No two turns of a conversation are drawn. So those that are form independent draws from
        all requests, and the early turns get no more weight than they have in the traffic.
        """
        is_drawn, self.lot = 0 <= self.lot < chance, self.lot - chance
        return is_drawn


def reach_of(chance: float) -> int:
    """Return how many turns of a conversation can each be drawn with this chance.

    >>> reach_of(0.2), reach_of(0.3), reach_of(1 / 93), reach_of(0)
    (5, 3, 93, 0)
    """
    return int(min(round(1 / chance, 9), 1e9)) if chance else 0


class Conversations:
    """A request goes on from an earlier one if it is that one, an answer, and something more.

    Examples in a prompt are thus no turns, since no request ever ended with them. A request has
    one successor, and any other that goes on from it begins a conversation: they could otherwise
    all share one lot. Only hashes are kept, and only in memory.
    """

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._turns: OrderedDict[int, Turn] = OrderedDict()

    def follow(self, chat: Chat, owner: tuple[str, str]) -> Turn:
        """Return the turn that this request is, among those of one route and application."""
        before = list(chat.turns)
        while before and before[-1][0] != "assistant":
            before.pop()
        while before and before[-1][0] == "assistant":
            before.pop()
        if before and (earlier := self._turns.pop(hash((owner, *before)), None)) is not None:
            turn = Turn(earlier.number + 1, earlier.lot, earlier.is_with_reference)
        else:
            turn = Turn(1, self._rng.random())
        key = hash((owner, *chat.turns))
        self._turns[key] = turn
        self._turns.move_to_end(key)
        if len(self._turns) > REMEMBERED:
            self._turns.popitem(last=False)
        return turn


class Depth:
    """How many turns of a conversation the sample has to reach, by the latest requests."""

    def __init__(self, earlier: Iterable[int]) -> None:
        self._numbers, self._n_seen, self._turns = deque(earlier, maxlen=2000), 0, 1

    def see(self, turn: Turn) -> int:
        """Take one more request, and return the depth by the earlier ones."""
        if self._numbers and self._n_seen % 20 == 0:
            self._turns = sorted(self._numbers)[int(_COVERED * len(self._numbers))]
        self._numbers.append(turn.number)
        self._n_seen += 1
        return min(self._turns, _MOST_REACH)
