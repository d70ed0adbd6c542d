"""The certificate in force for one route and application, and the watch on it."""

import sqlite3
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gatewise.gateway.chat_policy import ChatPolicy
from gatewise.gateway.learning.conversations import Depth
from gatewise.gateway.learning.schedule import Attempt, Certified, Schedule
from gatewise.io import gwfile
from gatewise.monitor.audits import Audit
from gatewise.monitor.feedback import Report
from gatewise.monitor.supervisor import MonitorSettings, Supervisor
from gatewise.serve.served_policy import warm_up
from gatewise.serve.service import log

# After this many attempts without a certificate, comparing goes on at the rate of audits.
PATIENT_ATTEMPTS = 5
MOST_REPLAYED = 50_000  # older audits add next to nothing to the evidence
_NO_SCORES = np.empty(0)


class InForce(NamedTuple):
    """A policy, and the name under which the ledger knows its certificate."""

    certificate: str
    policy: ChatPolicy


class Learner:
    """Its methods run on the ledger's thread. Requests only read its attributes.

    Attributes:
        in_force: The policy that decides, if any. At first it is the route's `file`.
        had_alarm: Whether an alarm is why there is none.
        rate: The share of requests that are compared.
    """

    def __init__(self, schedule: Schedule, file: InForce | None) -> None:
        self.schedule, self._ledger, self._file = schedule, schedule.ledger, file
        self._own = schedule.route, schedule.app
        self._route = schedule.config.routes[schedule.route]
        self.in_force: InForce | None = None
        self._supervisor: Supervisor | None = None
        self.had_alarm, self.rate = False, 0.0
        self._unstored_alarm: str | None = None
        query = (
            "SELECT turn FROM comparisons WHERE route = ? AND app = ? ORDER BY id DESC LIMIT 100"
        )
        self.depth = Depth(turn for (turn,) in self._ledger.rows(query, *self._own))
        self.restore()

    def restore(self, rewatch: bool = False) -> None:
        """Take up what the ledger says is in force. With `rewatch`, rebuild the monitor anyway."""
        self.store_alarm()
        before, learning = self.in_force, self.schedule.config.learning
        query = "SELECT 1 FROM alarms WHERE route = ? AND app = ?"
        self.had_alarm = bool(self._ledger.value(query, *self._own))
        self.in_force = in_force = self._load(self.schedule.in_force())
        if learning is None:
            return
        is_learning = in_force is None and self.schedule.n_attempts < PATIENT_ATTEMPTS
        self.rate = learning.sample if is_learning else learning.audit
        if in_force is None:
            self._supervisor = None
        elif rewatch or in_force is not before:
            settings = MonitorSettings(max_wait=2 * learning.max_wait)
            self._supervisor = Supervisor(in_force.policy.policy, settings)
            self._replay(in_force.certificate)

    def audit(self, id: int, certificate: str | None, served: str, when: float) -> None:
        """Take a sampled request that `served` answered, under that `certificate`."""
        if self._supervisor and self.in_force and certificate == self.in_force.certificate:
            is_routed = served != self._route.reference
            audit = Audit(id, when, 0.0, is_routed, safe=None if is_routed else True)
            self._supervisor.record(_NO_SCORES, [audit], time.time())
            self._check_alarm()

    def learn(self, id: int, degradation: float) -> None:
        """Take the verdict on the cheap answer that a client got."""
        if self._supervisor is not None:
            task = self._supervisor.policy.task
            quality = task.best_quality - degradation * task.span, task.best_quality
            self._supervisor.learn(id, Report(quality=quality), time.time())
            self._check_alarm()

    def conclude(self, attempt: Attempt, result: str, reach: int, policy: bytes | None) -> None:
        """Take what came of an attempt. After an alarm, its rows no longer describe the models."""
        self.store_alarm()
        if attempt.first <= self.schedule.since:
            result, policy = "An alarm came while it ran.", None
        self.schedule.end(attempt, result, reach, policy)
        log.info("%s, attempt %d: %s", self._name, attempt.number, result)
        self.restore()

    def store_alarm(self) -> None:
        """Store an alarm that has been raised, and drop the comparisons that it makes useless."""
        if (certificate := self._unstored_alarm) is None:
            return
        query = "SELECT id FROM comparisons WHERE route = ? AND app = ? AND state = 'waiting'"
        with self._ledger.transaction(durable=True):
            self._ledger.erase(id for (id,) in self._ledger.rows(query, *self._own))
            for each in {certificate, self._file.certificate if self._file else certificate}:
                values = *self._own, time.time(), each, self._ledger.last_id()
                self._ledger.rows("INSERT INTO alarms VALUES (?, ?, ?, ?, ?)", *values)
        self._unstored_alarm = None
        self.restore()

    def _load(self, certified: Certified | None) -> InForce | None:
        if certified is None:
            return None
        certificate, _, attempt = certified
        if attempt is None:
            return self._file
        if self.in_force is not None and self.in_force.certificate == certificate:
            return self.in_force
        query = "SELECT policy, reach FROM attempts WHERE route = ? AND app = ? AND number = ?"
        ((stored, reach),) = self._ledger.rows(query, *self._own, attempt)
        policy = gwfile.from_bytes(stored)
        chat_policy = ChatPolicy.learned(policy, reach)
        warm_up(policy)
        return InForce(certificate, chat_policy)

    def _replay(self, certificate: str) -> None:
        query = """SELECT id, served, time, state, degradation FROM comparisons
                   LEFT JOIN outcomes ON comparison = id AND model = served
                   WHERE route = ? AND app = ? AND setup = ? AND certificate = ?
                   AND served IS NOT NULL AND state != 'dropped' ORDER BY id DESC LIMIT ?"""
        setup = self.schedule.config.setup_of(self.schedule.route)
        rows = self._ledger.rows(query, *self._own, setup, certificate, MOST_REPLAYED)
        for id, served, when, state, verdict in reversed(rows):
            self.audit(id, certificate, served, when)
            if state != "waiting" and verdict is not None:
                self.learn(id, verdict)

    def _check_alarm(self) -> None:
        if not (self._supervisor and self._supervisor.alarm and self.in_force):
            return
        self._unstored_alarm, self.in_force, self.had_alarm = self.in_force.certificate, None, True
        log.warning("%s: audits raised the alarm, so the reference answers.", self._name)
        with suppress(sqlite3.Error, OSError):  # the gateway keeps calling it
            self.store_alarm()

    @property
    def _name(self) -> str:
        route, app = self._own
        return f"{route} ({app})" if app else route
