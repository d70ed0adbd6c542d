"""A policy and its supervisor behind the server."""

import json
from itertools import repeat

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.monitor.audits import Audit
from gatewise.monitor.detector import RiskMonitor
from gatewise.monitor.feedback import Report
from gatewise.monitor.supervisor import MonitorSettings, RouterStatus, Supervisor, SupervisorState
from gatewise.runtime.features.records import as_array
from gatewise.runtime.policy import Policy
from gatewise.runtime.programs.choice import eagerly
from gatewise.runtime.programs.masks import BLOCK
from gatewise.serve.ledger import Columns, Entry, Stamp
from gatewise.serve.messages import Cell, Decision, Row
from gatewise.serve.served import ServedFile
from gatewise.serve.settings import Settings

# What the ledger says of a chat that the gate scored; any other word means that it did not.
ROUTED, BELOW_THRESHOLD, ALARM, SURROGATE_FAILED = _SCORED = (
    "certified",
    "not-certified",
    "alarm",
    "surrogate-failed",
)


class ServedPolicy(ServedFile):
    kind = "router"

    def __init__(self, checksum: str, policy: Policy) -> None:
        super().__init__(checksum)
        policy.schema.refuse_opaque()
        for model in policy.predictors():
            if not model.is_at_hand and model.role != "reference":
                raise InputError(
                    f"The file does not hold its {model.role} ({model.description}), so it cannot "
                    "be served. Load it in Python, and put it under a MonitoredRouter."
                )
        self.policy, self.supervisor = policy, Supervisor(policy, MonitorSettings())
        self._store_inputs = False

    @property
    def statement(self) -> str:
        return (self.policy.certificate if self.policy.routes else self.policy).describe()

    def configure(self, settings: Settings) -> None:
        self._store_inputs = settings.store_inputs
        self.supervisor = Supervisor(self.policy, settings.monitor, self.supervisor.to_state())

    def warm_up(self) -> None:
        warm_up(self.policy)

    def decide(
        self, rows: list[Row], stamp: Stamp, answer: bool, chat: bool = False
    ) -> tuple[list[Decision], Columns]:
        """Return the decisions, and their rows for the ledger."""
        policy, supervisor = self.policy, self.supervisor
        if answer and not policy.task.predicts:
            raise InputError("The served file is a Router, which holds no models. Use /v1/route.")
        supervisor.next_id, escalated = stamp.first, ALARM if supervisor.alarm else BELOW_THRESHOLD
        table = as_array(policy.schema, rows, policy.unused_columns)
        made, audits = supervisor.decide(table, answer, stamp.time)
        scores, routed, count = made.score.tolist(), made.routed.tolist(), len(rows)
        columns = [stamp.ids(count), routed, made.audit.tolist(), scores, repeat(self.certificate)]
        columns.append(
            repeat(msgspec.UNSET) if made.prediction is None else made.prediction.tolist()
        )
        models = None if policy.task.reference is None else made.model.tolist()
        if models is not None:
            columns += [models, made.candidate.tolist()]
        details = [""] * count
        for audit in audits:
            details[audit.id - stamp.first] = json.dumps(msgspec.to_builtins(audit))
        noted = Columns(
            scores,
            made.routed.view(np.uint8).tolist(),
            details if audits else None,
            list(map(json.dumps, rows)) if self._store_inputs else None,
            [ROUTED if each else escalated for each in routed] if chat else None,
            models,
        )
        return list(map(Decision, *columns)), noted

    def check(self, entry: Entry, report: Report, compared: bool) -> Report:
        audit = self.supervisor.audits.waiting(entry.number)
        if audit is not None and entry.chat and not entry.routed and not compared:
            raise InputError(
                "The reference answered this chat, and the verdict must be on the surrogate's "
                "answer. Get that with the header X-Gatewise-Upstream: surrogate, then send the "
                'verdict with "compared": true.'
            )
        return self.supervisor.check(entry.number, report)

    def learn(self, entry: Entry, report: Report, now: float) -> bool:
        return self.supervisor.learn(entry.number, report, now)

    def status(self) -> RouterStatus:
        return self.supervisor.status()

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self.supervisor.to_state())

    def _restore(self, snapshot: bytes) -> None:
        state = msgspec.msgpack.decode(snapshot, type=SupervisorState)
        self.supervisor = Supervisor(self.policy, state.settings, state)

    def _replay(self, entries: list[Entry]) -> None:
        if entries := list(filter(_was_scored, entries)):
            scores = np.array([entry.score for entry in entries], np.float64)
            audits = [msgspec.convert(json.loads(e.detail), Audit) for e in entries if e.detail]
            self.supervisor.record(scores, audits, entries[0].time)


def _was_scored(entry: Entry) -> bool:
    """A cascade's surrogate can fail before the gate has seen the chat."""
    failed_first = entry.chat == SURROGATE_FAILED and entry.score is None
    return entry.chat in (None, *_SCORED) and not failed_first


def warm_up(policy: Policy) -> None:
    """Load the compiled code that a policy and its monitor use."""
    schema = policy.schema
    plain: dict[str, Cell] = {"date": "2000-01-01", "text": "a"}
    row = [c.levels[0] if c.levels else plain.get(c.kind, 0) for c in schema.columns]
    for n_rows in (1, 1 if schema.text_positions else BLOCK):
        rows = schema.read(as_array(schema, [row] * n_rows))
        rows.matrix[:, schema.text_positions] = 1.0  # the gate skips a request of a new kind
        with eagerly():
            policy.score(rows)
            for model in policy.models:
                if model.predictor is not None and model.predictor.is_at_hand:
                    model.predictor.answers(rows)
    RiskMonitor().update([False])
