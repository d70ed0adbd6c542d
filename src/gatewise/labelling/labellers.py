"""Models that cost money: each item is asked once, and its reply goes straight to the journal."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gatewise.core.labels import as_labels, is_missing, plain_labels
from gatewise.labelling.items import Items, take
from gatewise.labelling.journal import Journal, Reply
from gatewise.stats.arrays import Ints


class BudgetSpent(Exception):  # it never reaches a caller: the job stops with what it has
    """The next call would exceed the budget."""


class Progress(NamedTuple):
    """The calls and dollars so far, earlier runs included, and the calls expected in all."""

    calls: int
    dollars: float
    expected_calls: int

    def __str__(self) -> str:
        calls = f"{self.calls:,} of about {self.expected_calls:,} calls"
        if not self.dollars:
            return calls
        total = self.dollars * self.expected_calls / self.calls
        return f"{calls}, ${self.dollars:,.2f} of about ${total:,.2f}"


class Labeller(ABC):
    """Gets replies about the items that have these `keys` in the `journal`."""

    def __init__(
        self, keys: list[bytes], journal: Journal, on_progress: Callable[[Progress], object] | None
    ) -> None:
        self._keys, self.journal, self._on_progress = keys, journal, on_progress
        earlier = [reply for reply in map(journal.replies.get, keys) if reply is not None]
        self.calls = self.earlier_calls = sum(reply.calls for reply in earlier)
        self.dollars = sum(reply.cost for reply in earlier)
        self._expected_calls = 0.0

    def ask(self, items: Ints, expected_calls: float) -> list[Reply]:
        """Return a final reply about each item, paying only for those that have none."""
        self._expected_calls = expected_calls
        if len(unanswered := self.unanswered(items)):
            self._fetch(unanswered)
        return [self.journal.replies[self._keys[item]] for item in items.tolist()]

    def unanswered(self, items: Ints) -> Ints:
        replies = map(self.reply_about, items.tolist())
        return items[[reply is None or not reply.final for reply in replies]]

    def reply_about(self, item: int) -> Reply | None:
        return self.journal.replies.get(self._keys[item])

    def record(self, replies: Iterable[tuple[int, Reply]]) -> None:
        """Store replies, adding to each what its item has taken before."""
        entries = []
        for item, reply in replies:
            self.calls, self.dollars = self.calls + reply.calls, self.dollars + reply.cost
            entries.append((self._keys[item], reply.after(self.reply_about(item))))
        self.journal.add(entries)
        if self._on_progress is not None:
            expected = max(round(self._expected_calls), self.calls)
            self._on_progress(Progress(self.calls, self.dollars, expected))

    @abstractmethod
    def _fetch(self, items: Ints) -> None:
        """`record` a final reply about each item, or raise."""


class FunctionLabeller(Labeller):
    """A function from rows of X to their labels. Each row counts as a call."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        X: Any,
        items: Items,
        journal: Journal,
        batch_size: int,
        max_calls: int | None,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        super().__init__(items.keys, journal, on_progress)
        self._function, self._X, self._first = function, X, items.first
        self._batch_size, self._max_calls = batch_size, max_calls

    def _fetch(self, items: Ints) -> None:
        room = len(items) if self._max_calls is None else max(self._max_calls - self.calls, 0)
        affordable = items[:room]
        for start in range(0, len(affordable), self._batch_size):
            batch = affordable[start : start + self._batch_size]
            answers = self._function(take(self._X, self._first[batch]))
            self.record(zip(batch.tolist(), _replies(answers, len(batch)), strict=True))
        if len(affordable) < len(items):
            raise BudgetSpent


def _replies(answers: Any, n_rows: int) -> list[Reply]:
    name = "The reference's result"
    cells = as_labels(name, list(answers) if isinstance(answers, Iterator) else answers, n_rows)
    labels = iter(plain_labels(name, [cell for cell in cells if not is_missing(cell)]))
    return [Reply(None if is_missing(cell) else next(labels)) for cell in cells]
