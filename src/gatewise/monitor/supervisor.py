"""All that is known about a certificate in use, and the way to a new one after an alarm."""

import math
import time
import warnings
from dataclasses import replace
from threading import RLock
from typing import Any

import msgspec
import numpy as np

from gatewise.core.checks import check_count, check_number
from gatewise.core.errors import InputError, NotCertifiedError
from gatewise.core.paths import ScoredRows
from gatewise.monitor.audits import MAX_WAITING, Alarm, Audit, AuditQueue, AuditState
from gatewise.monitor.detector import PATIENCE, RiskMonitor, check_patience
from gatewise.monitor.drift import Drift
from gatewise.monitor.feedback import Grader, Report
from gatewise.monitor.sampling import AuditedDecisions, decide_and_audit
from gatewise.runtime.policy import Policy
from gatewise.stats.arrays import Floats
from gatewise.training.calibration import recertify

AUDIT_RATE = 0.05
MAX_WAIT = 86_400.0


class MonitorSettings(msgspec.Struct, frozen=True):
    """The arguments of `MonitoredRouter`."""

    audit_rate: float = AUDIT_RATE
    patience: float = PATIENCE
    max_wait: float = MAX_WAIT
    recalibration_rows: int | None = None

    def __post_init__(self) -> None:
        if not check_number("audit_rate (0.05 means 5%)", self.audit_rate, 1):
            raise InputError("audit_rate must be above 0, or nothing could raise the alarm; got 0.")
        check_patience(self.patience)
        check_number("max_wait", self.max_wait)
        if self.recalibration_rows is not None:
            check_count("recalibration_rows", self.recalibration_rows, least=1)


class SupervisorState(msgspec.Struct):
    """`block_size` is the number of rows that a recalibration takes."""

    settings: MonitorSettings
    block_size: int
    audits: AuditState
    drift: Drift
    n_rows: int

    def __post_init__(self) -> None:
        check_count("block_size", self.block_size, least=1)
        check_count("n_rows", self.n_rows)


class RouterStatus(msgspec.Struct, frozen=True):
    """Where a watched router stands. Counts start with its certificate.

    `labels` and `violations` are of audited, routed rows up to the alarm, which comes when
    `evidence` reaches `patience`. `recalibration_labels` have been gathered since.

    `effect` is what routing did to the quality of the calibration rows. `routed_share` and
    `mean_degradation`, which is over all rows and in the quality's own units, are from the audits.
    """

    certificate: str
    alarm: Alarm | None
    warnings: list[str]
    rows: int
    labels: int
    violations: int
    waiting: int
    expired: int
    evidence: float
    patience: float
    recalibration_labels: int
    recalibration_rows: int
    effect: str | None
    routed_share: float | None
    mean_degradation: float | None


class Supervisor:
    """Decides by a policy, audits a random share of the rows, and falls back on an alarm.

    `record` and `learn` run no model, so replaying their calls rebuilds its state exactly.
    Threads may share it.
    """

    def __init__(
        self,
        policy: Policy,
        settings: MonitorSettings,
        state: SupervisorState | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.settings, self.rng, self.lock = settings, rng or np.random.default_rng(), RLock()
        self.next_id = 0
        self.start(policy, state)

    def start(self, policy: Policy, state: SupervisorState | None = None) -> None:
        """Watch this policy from now on: afresh, or going on from a stored `state`."""
        self.policy, self.grader, settings = (
            policy,
            Grader(policy.task, policy.certificate.promises),
            self.settings,
        )
        promises, groups = policy.certificate.promises, policy.certificate.by_group
        n_each = max((part.n_calibration for part in groups.values()), default=1)
        needed = max((promise.audits_needed(n_each) for promise in promises), default=1)
        block_size = settings.recalibration_rows or max(len(groups) * needed, needed, 1)
        if state is not None and state.audits.alarm is not None:
            block_size = state.block_size  # it was fixed before the rows were seen
        monitors = {
            group: [RiskMonitor(promise.limit, patience=settings.patience) for promise in promises]
            for group in groups
        }
        all_rows = any(p.counts_escalated_rows for p in promises)
        self.audits = AuditQueue(monitors, self._losses, settings.max_wait, block_size, all_rows)
        self.drift, self.n_rows = Drift(), 0
        if state is not None:
            self.audits.restore(state.audits)
            self.drift, self.n_rows = state.drift, state.n_rows
        self._known_losses: dict[tuple[Any, ...], list[float]] = {}
        self._verdicts_suffice = all(promise.verdicts_suffice for promise in promises)
        self._announced = (False, 0)
        self._set_clock(max(time.time(), self.audits.latest_time))

    @property
    def alarm(self) -> bool:
        return self.audits.alarm is not None

    def decide(self, X: Any, answer: bool, now: float) -> tuple[AuditedDecisions, list[Audit]]:
        """Route the rows of X, and with `answer` let the models at hand answer them.

        The audits are returned too, for a caller that keeps a journal to `record` them from.
        """
        policy = self.policy
        table = policy.schema.select(policy.complete(X))
        drawn = self.rng.random(len(table)) < (self.settings.audit_rate if policy.routes else 0)
        decisions, audits = decide_and_audit(
            policy, self.grader, table, drawn, answer=answer, fallback=self.alarm
        )
        with self.lock:
            decisions.id[:] += self.next_id
            for audit in audits:
                audit.id, audit.time = (
                    audit.id + self.next_id,
                    time.monotonic() + self._clock_offset,
                )
            self.next_id += len(table)
            self.record(decisions.score, audits, now)
        self.announce()
        return decisions, audits

    def record(self, scores: Floats, audits: list[Audit], now: float) -> None:
        """Take the next rows' scores, and the audits among them."""
        self.n_rows += len(scores)
        if (baseline := self.policy.provenance.baseline) is not None:
            self.drift.see_scores(scores, baseline, self.policy.certificate.n_calibration)
        for audit in audits:
            self._see_answers(audit)
            self.audits.add(audit, now)
        if audits and audits[-1].time > time.monotonic() + self._clock_offset:
            self._set_clock(audits[-1].time)

    def check(self, id: int, report: Report) -> Report:
        """Return feedback on a row in its standard spelling, or refuse it."""
        return self.grader.check(report, self.audits.waiting(id))

    def learn(self, id: int, report: Report, now: float) -> bool:
        """Take checked feedback, and tell whether an audit was waiting for it."""
        audit = self.audits.waiting(id)
        if audit is None:
            return False
        was_compared = audit.differs is not None
        self.grader.apply(audit, report)
        if not was_compared:
            self._see_answers(audit)
        if audit.safe is not None:
            self.audits.settle(audit, now)
        return True

    @property
    def warnings(self) -> list[str]:
        """What looks wrong, short of an alarm."""
        counts, found = self.audits.counts, self.drift.warnings
        if "sample_weight" in self.policy.certificate.population:
            found.append("The certificate is about weighted rows, but audits count each row alike.")
        if not counts.labels and counts.routed >= 1000:
            found.append("No audit has had feedback yet, so nothing can raise the alarm.")
        elif counts.expired > 10 + counts.labels / 10:
            found.append(
                f"{counts.expired:,} audits got no label in time, and {counts.labels:,} did, which "
                "can mislead the monitor. Lower the audit rate, or allow a longer wait."
            )
        return found

    def announce(self) -> None:
        """Pass a new alarm or warning to Python's `warnings`, once."""
        found = self.warnings
        (alarm, n_found), self._announced = self._announced, (self.alarm, len(found))
        if self.alarm and not alarm:
            warnings.warn(
                "Audits show more violations than the certificate allows. Every row goes to the "
                "reference until the router is recalibrated.",
                stacklevel=3,
            )
        if len(found) > n_found:
            warnings.warn(" ".join(found), stacklevel=3)

    def status(self) -> RouterStatus:
        with self.lock:
            audits, counts = self.audits, self.audits.counts
            waiting = sum(audit.safe is None for audit in audits.held.values())
            evidence = [monitor.evidence for each in audits.monitors.values() for monitor in each]
            effect, share = self.policy.certificate.effect, counts.routed / max(counts.audits, 1)
            return RouterStatus(
                certificate=self.policy.certificate.statement,
                alarm=audits.alarm,
                warnings=self.warnings,
                rows=self.n_rows,
                labels=counts.labels,
                violations=counts.violations,
                waiting=waiting,
                expired=counts.expired,
                evidence=max(evidence, default=0.0),
                patience=self.settings.patience,
                recalibration_labels=len(audits.held) - waiting if audits.alarm else 0,
                recalibration_rows=audits.block_size,
                effect=None if effect is None else effect.describe(),
                routed_share=share if counts.audits else None,
                mean_degradation=share * counts.degradation / counts.measured
                if counts.measured
                else None,
            )

    def recertified(self) -> Policy:
        """Return the policy, certified on the latest labelled block of audits since the alarm.

        Block k is tested at δ/(k(k + 1)). Those levels sum to δ, so the guarantee survives any
        number of attempts. A missing label counts as a violation, so it needs no assumption.
        """
        if not self.alarm:
            raise InputError(
                "There is no alarm, so the certificate stands. To certify on rows of your own, "
                "call the router's calibrate, and watch it with a new MonitoredRouter."
            )
        size, certificate = self.audits.block_size, self.policy.certificate
        most_missing = size * min(promise.allowance for promise in certificate.promises) / 4
        number, block = self.audits.latest_block(
            lambda block: sum(audit.safe is None for audit in block) <= most_missing
        )
        if not block:
            status = self.status()
            raise NotCertifiedError(
                f"Recalibration takes {size:,} consecutive audits from after the alarm, with their "
                f"labels. So far {status.recalibration_labels:,} have a label, and "
                f"{status.waiting:,} wait for one."
            )
        outcomes, scores = self.grader.outcomes(block), np.array([audit.score for audit in block])
        if certificate.by is not None:
            outcomes = replace(outcomes, groups=np.array([audit.group for audit in block], object))
        delta = _round_down(self.policy.provenance.params["delta"] / (number * (number + 1)))
        policy = recertify(self.policy, ScoredRows(scores, outcomes), delta)
        if not policy.certificate.certified:
            raise NotCertifiedError(
                f"No threshold can be certified: {sum(not audit.safe for audit in block):,} of "
                f"{size:,} recent audits are violations or lack a label. Either the surrogate is "
                "still unsafe, or these are too few to show that it is not. The fallback stays on. "
                f"Try again after the next {size:,} audits, or fit a new router."
            )
        return policy

    def to_state(self) -> SupervisorState:
        audits = self.audits
        return SupervisorState(
            self.settings, audits.block_size, audits.to_state(), self.drift, self.n_rows
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        vars(self).update(stored, lock=RLock())
        self._set_clock(max(time.time(), self.audits.latest_time))

    def _set_clock(self, reading: float) -> None:
        """Audits age by a clock that never jumps and never runs back, unlike the system's."""
        self._clock_offset = reading - time.monotonic()

    def _losses(self, audit: Audit) -> list[float]:
        promises = self.policy.certificate.promises
        if audit.safe is None:
            is_tie = audit.differs is False and self.policy.task.classifies
            return [np.fmax(p.escalated_loss or 0, 0) if is_tie else 0.0 for p in promises]
        key: tuple[Any, ...] = audit.certified, audit.safe
        if not self._verdicts_suffice:
            key += audit.quality, audit.truth, audit.right
        if key not in self._known_losses:
            if len(self._known_losses) > 2 * MAX_WAITING:
                self._known_losses.clear()
            outcomes, model = self.grader.outcomes([audit]), 0 if audit.certified else 1
            self._known_losses[key] = [p.losses(outcomes).item(model) for p in promises]
        return self._known_losses[key]

    def _see_answers(self, audit: Audit) -> None:
        baseline = self.policy.provenance.baseline
        if audit.certified and audit.differs is not None and baseline is not None:
            self.drift.see_answers(audit.differs, baseline)


def _round_down(level: float) -> float:
    """Keep two digits, so that the certificate's sentence stays readable."""
    scale = 10 ** (1 - math.floor(math.log10(level)))
    return float(math.floor(level * scale + 1e-9) / scale)
