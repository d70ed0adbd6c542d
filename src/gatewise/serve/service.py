"""The server without HTTP: every change of state is in the ledger before anyone hears of it."""

import logging
import math
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from gatewise.core.errors import InputError
from gatewise.monitor.feedback import Report
from gatewise.runtime.policy import Policy
from gatewise.serve.files import WatchedFile
from gatewise.serve.ledger import Columns, Entry, Ledger, Note, Stamp
from gatewise.serve.messages import (
    Decision,
    Feedback,
    FileStatus,
    HttpError,
    IntervalDecision,
    Receipt,
    Row,
    SetDecision,
    Status,
)
from gatewise.serve.retention import RetentionClock
from gatewise.serve.served import Kind, ServedFile
from gatewise.serve.served_intervals import ServedIntervals
from gatewise.serve.served_policy import SURROGATE_FAILED, ServedPolicy
from gatewise.serve.served_sets import ServedSets
from gatewise.serve.settings import Settings

# Recovery replays at most about this many decisions and labels.
CHECKPOINT_EVERY = 50_000
# After a failed write, requests are refused for this many seconds without another try.
PAUSE = 1.0

T = TypeVar("T")
log = logging.getLogger("gatewise")


class Service:
    """One thread at a time may use it. `counts` are since the start, for the metrics."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.files: dict[Kind, WatchedFile] = {}
        self.served: dict[Kind, Any] = {}
        self.counts: Counter[tuple[str, str]] = Counter()
        self.ledger_problem: str | None = None
        loaded = []
        for file in map(WatchedFile, settings.files):
            loaded.append(served := file.load())
            if self.files.setdefault(served.kind, file) is not file:
                raise InputError(
                    "A server takes one router and one file of sets or intervals; got two alike."
                )
            self._check_fit(served)
            served.warm_up()
        if settings.chat is not None and "router" not in self.files:
            raise InputError("The chat proxy needs a router, and the file holds none.")
        if settings.review_budget is not None and "sets" not in self.files:
            raise InputError("`review_budget` is for prediction sets, and none are served.")
        self.ledger = Ledger(settings.ledger, write=True)
        self._run, self._last = secrets.randbits(40), self.ledger.last_decision()
        self._unsaved = self._forgotten = 0
        self._clock = RetentionClock(self.ledger.latest_time())
        self._paused_until, self._stale = 0.0, False
        try:
            for served in loaded:
                self.switch_to(served)
        except (HttpError, ValueError) as error:
            self.ledger.close()
            raise InputError(f"{settings.ledger}: {error}") from error

    @property
    def policy(self) -> Policy:
        policy: Policy = self._served("router").policy
        return policy

    @property
    def reads_chats(self) -> bool:
        """Whether a router is served that was fitted on chat requests."""
        return "router" in self.served and bool(self.policy.schema.chat_names)

    def close(self) -> None:
        self.ledger.close()

    def switch_to(self, served: ServedFile) -> None:
        """Serve this file from now on. One that was served before gets its state back."""
        self._check_fit(served)
        with self._writing(durable=True):
            self._checkpoint()
            known = self.ledger.find_model(served.checksum)
            served.model = known or self.ledger.add_model(served.checksum, served.statement)
            served.recover(self.ledger)
            served.configure(self.settings)
            self.ledger.checkpoint(served.model, served.snapshot())
        self.served[served.kind] = served

    def route(self, rows: list[Row], answer: bool = False, chat: bool = False) -> list[Decision]:
        served = self._served("router")
        made: list[Decision] = self._decide(
            served, lambda stamp: served.decide(rows, stamp, answer, chat)
        )
        n_routed = [decision.routed for decision in made].count(True)
        self.counts["decisions", "surrogate"] += n_routed
        self.counts["decisions", "reference"] += len(made) - n_routed
        return made

    def sets(self, rows: list[Any]) -> list[SetDecision]:
        return self._issue(ServedSets, "set", rows)

    def intervals(self, rows: list[Any]) -> list[IntervalDecision]:
        return self._issue(ServedIntervals, "interval", rows)

    def bypass(self, why: str) -> Decision:
        """Note a chat that goes to the reference without a score."""
        served = self._served("router")

        def decide(stamp: Stamp) -> tuple[list[Decision], Columns]:
            decision = Decision(stamp.ids(1)[0], False, False, None, served.certificate)
            return [decision], Columns([math.nan], [0], chat=[why])

        return self._decide(served, decide)[0]

    def escalate(self, decision: Decision) -> None:
        """Note that the reference answers a routed chat, because the surrogate failed."""
        with self._writing():
            number = int(decision.id.partition("-")[2])
            self.ledger.escalate(number, SURROGATE_FAILED, self.policy.task.reference)

    def feedback(self, items: list[Feedback]) -> list[Receipt]:
        """Take all of the items, or none. What this returns is on the disk."""
        now, receipts = time.time(), []
        known: dict[int, Report] = {}
        with self._writing(durable=True):
            checked = [self._check_feedback(item, known) for item in items]
            for item, (served, entry, report) in zip(items, checked, strict=True):
                if report is None:
                    receipts.append(Receipt(item.id, "repeated"))
                    continue
                counted = served is not None and served.learn(entry, report, now)
                note = Note(entry, msgspec.json.encode(report).decode(), now)
                self.ledger.add_feedback(note, self._last, counted)
                receipts.append(Receipt(item.id, "counted" if counted else "stored"))
            self._count(len(items))
        self.counts.update(("feedback", receipt.status) for receipt in receipts)
        if "router" in self.served:
            self.served["router"].supervisor.announce()
        return receipts

    def status(self) -> Status:
        files = [
            FileStatus(file.path.name, self.served[kind].certificate, file.problem)
            for kind, file in self.files.items()
        ]
        router, sets = self.served.get("router"), self.served.get("sets")
        return Status(
            files, router and router.status(), sets and sets.status(), self.ledger_problem
        )

    def prune(self) -> Iterator[None]:
        """Delete what is past the retention limit, a step at a time."""
        oldest = self._clock.now() - 86_400 * self.settings.keep_days
        below = self.ledger.overdue(oldest, time.time() + 3600, self.settings.keep_rows)
        ends = []
        for end in self.ledger.deletions(below, self.ledger.excess(self.settings.keep_bytes)):
            ends.append(end)
            yield
        if not ends:
            return
        with self._writing():
            self._checkpoint()
        self._forgotten = ends[-1]  # recovery could not replay feedback on these any more
        for end in ends:
            with self._writing():
                self.ledger.forget(end)
            yield

    def probe(self) -> None:
        """Look after the ledger, so that a server without traffic notices a fault and its end."""
        try:
            self.ledger.maintain()
        except (sqlite3.Error, OSError) as error:
            raise self._pause(error) from error
        if self.ledger_problem:
            with self._writing():
                pass

    def _issue(self, kind: type[ServedFile], what: str, rows: list[Any]) -> list[Any]:
        """Issue a set or an interval for each row, if the file that is served gives those."""
        if not isinstance(self.served.get("sets"), kind):
            raise HttpError(404, f"This server has no {what}s. Name such a file when you start it.")
        served = self.served["sets"]
        made: list[Any] = self._decide(served, lambda stamp: served.decide(rows, stamp))
        self.counts["decisions", what] += len(made)
        return made

    def _decide(
        self, served: ServedFile, work: Callable[[Stamp], tuple[list[T], Columns]]
    ) -> list[T]:
        with self._writing():
            stamp = Stamp(self._last + 1, self._run, time.time())
            decisions, columns = work(stamp)
            self.ledger.add_decisions(stamp, served.model, columns)
            self._last += len(decisions)
            self._count(len(decisions))
        return decisions

    def _check_feedback(
        self, item: Feedback, known: dict[int, Report]
    ) -> tuple[ServedFile | None, Entry, Report | None]:
        """Return the decision's file if it is still served, and all that is now known, if more."""
        digits = item.id.partition("-")[2]
        number = int(digits) if digits.isdecimal() else 0
        entry = self.ledger.decision(number) if self._forgotten <= number <= self._last else None
        if entry is None or item.id != f"{entry.run:x}-{entry.number}":
            raise HttpError(404, f"The ledger has no decision {item.id!r}, or no longer.")
        served = next(
            (served for served in self.served.values() if served.model == entry.model), None
        )
        if number not in known:
            known[number] = msgspec.json.decode(self.ledger.report_on(number) or "{}", type=Report)
        earlier = _given(known[number])
        given = _given(
            Report(item.safe, item.label, item.reference, item.degradation, item.quality)
        )
        if not given:
            raise InputError(f"Feedback on {item.id!r} must give safe, label or reference.")
        report = Report(**earlier | given)
        try:
            report = report if served is None else served.check(entry, report, item.compared)
        except InputError as error:
            raise InputError(f"Feedback on {item.id!r}: {error}") from None
        for name, value in earlier.items():
            if getattr(report, name) != value:
                raise HttpError(
                    409, f"Decision {item.id!r} already has {name}={value!r}; it stands."
                )
        is_new, known[number] = report != known[number], report
        return served, entry, report if is_new else None

    @contextmanager
    def _writing(self, *, durable: bool = False) -> Iterator[None]:
        """Commit the block, or else bring the state back to what the ledger holds."""
        if self.ledger_problem and time.monotonic() < self._paused_until:
            raise HttpError(503, self.ledger_problem)
        has_begun = False
        try:
            with self.ledger.transaction(durable=durable):
                if self._stale:
                    self._recover()
                if self.ledger_problem:
                    self.ledger.touch()
                has_begun = True
                yield
        except (InputError, HttpError):
            raise
        except Exception as error:
            if has_begun:
                self._undo()
            if isinstance(error, sqlite3.Error | OSError):
                raise self._pause(error) from error
            raise
        self.ledger_problem = None

    def _pause(self, error: Exception) -> HttpError:
        """Refuse writes for a while, and return the error to answer with."""
        problem = f"The ledger cannot be written, so nothing was taken: {error}."
        if problem != self.ledger_problem:
            log.error("The ledger cannot be written: %s", error)
        self.ledger_problem, self._paused_until = problem, time.monotonic() + PAUSE
        return HttpError(503, problem)

    def _undo(self) -> None:
        self._stale = True
        try:
            self._recover()
        except (sqlite3.Error, OSError) as error:  # it is tried again before the next write
            log.error("The state cannot be read back yet: %s", error)

    def _recover(self) -> None:
        for served in self.served.values():
            served.recover(self.ledger)
        self._last, self._stale = self.ledger.last_decision(), False
        self._unsaved = CHECKPOINT_EVERY  # so that a fault that recurs has little to replay

    def _count(self, n_events: int) -> None:
        self._unsaved += n_events
        if self._unsaved >= CHECKPOINT_EVERY:
            self._checkpoint()

    def _checkpoint(self) -> None:
        for served in self.served.values():
            self.ledger.checkpoint(served.model, served.snapshot())
        self._unsaved = 0

    def _served(self, kind: Kind) -> Any:
        if kind not in self.served:
            raise HttpError(404, f"This server has no {kind}. Name such a file when you start it.")
        return self.served[kind]

    def _check_fit(self, served: ServedFile) -> None:
        if self.settings.chat and isinstance(served, ServedPolicy):
            self.settings.chat.check(served.policy)
        if self.settings.review_budget is not None and isinstance(served, ServedIntervals):
            raise InputError("`review_budget` is for prediction sets, and the file has intervals.")


def _given(report: Report) -> dict[str, Any]:
    return {k: v for k, v in msgspec.structs.asdict(report).items() if v is not None}
