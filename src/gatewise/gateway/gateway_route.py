"""A route of the gateway: it samples its requests, and follows the policy that is in force."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random

from gatewise.gateway.chat_policy import Confidences
from gatewise.gateway.config import Config
from gatewise.gateway.learning.budget import Budget
from gatewise.gateway.learning.conversations import Conversations, Turn, reach_of
from gatewise.gateway.learning.judges import Content
from gatewise.gateway.learning.learner import InForce, Learner
from gatewise.gateway.learning.records import charge_for, outcome_of
from gatewise.gateway.learning.schedule import Schedule
from gatewise.gateway.ledger import Account, public_id
from gatewise.gateway.ledger_thread import LedgerThread
from gatewise.gateway.prices import Usage
from gatewise.gateway.request import Request
from gatewise.gateway.route import Plan, Reason, Route
from gatewise.gateway.upstream.client import Upstream
from gatewise.gateway.upstream.reply import Reply
from gatewise.runtime.policy import Step
from gatewise.serve.messages import HttpError

MOST_APPS = 100
OTHER_APPS = "(other)"


@dataclass
class Shared:
    """What all routes of a gateway use. `run` is random, so that no id means another ledger's."""

    config: Config
    thread: LedgerThread
    budget: Budget
    on_sample: Callable[[], None]
    rng: Random = field(default_factory=Random)
    run: int = field(default_factory=lambda: secrets.randbits(40))

    def __post_init__(self) -> None:
        self.conversations = Conversations(self.rng)
        self.ids = count(self.thread.ledger.last_id() + 1)


class GatewayRoute(Route):
    """Each application has a learner, and so a certificate, of its own."""

    def __init__(
        self, name: str, upstreams: Sequence[Upstream], file: InForce | None, shared: Shared
    ) -> None:
        super().__init__(upstreams)
        self.name, self.file, self.shared = name, file, shared
        self.setup = shared.config.setup_of(name)
        self.learners: dict[str, Learner] = {}
        self._apps = {*shared.thread.ledger.apps_of(name)} - {"", OTHER_APPS}
        for app in ("", *self._apps):
            self.add_learner(app)

    def plan(self, request: Request) -> Plan:
        if request.app and len(self._apps) < MOST_APPS:
            self._apps.add(request.app)
        app = request.app if not request.app or request.app in self._apps else OTHER_APPS
        return _GatewayPlan(request, self, Account(self.name, app, self.setup))

    def add_learner(self, app: str) -> None:
        """On the ledger's thread: give an application a learner."""
        if app not in self.learners:
            schedule = Schedule(self.shared.thread.ledger, self.shared.config, self.name, app)
            self.learners = self.learners | {app: Learner(schedule, self.file)}

    def unroutable(self, request: Request) -> Reason | None:
        reason, shared = super().unroutable(request), self.shared
        if reason or shared.config.learning is None:
            return reason
        if shared.thread.problem:  # nothing could be audited
            return Reason.LEDGER_FAILED
        can_audit = all(shared.budget.allows(u.endpoint, request) for u in self.upstreams.values())
        return None if can_audit else Reason.OVER_BUDGET


class _GatewayPlan(Plan):
    def __init__(self, request: Request, route: GatewayRoute, account: Account) -> None:
        super().__init__(request)
        self._account = account
        self._route, self._thread, self._time = route, route.shared.thread, time.time()
        self._turn: Turn | None = None
        self._in_force: InForce | None = None
        self._row: dict[str, object] | None = None
        self._id = 0

    async def step(self, confidences: Confidences) -> Step:
        reference = self._route.reference.endpoint.name
        if not confidences and (reason := await self._admit()):
            self.reason = reason
            return Step(reference, final=True)
        assert self._in_force is not None
        assert self._row is not None
        step = self._in_force.policy.step(self._row, confidences)
        if step.model == reference:
            self.reason = Reason.NOT_CERTIFIED
        return step

    def escalate(self, reason: Reason) -> None:
        self.reason = reason

    def finish(self) -> None:
        is_routed, thread = self.reason == Reason.CERTIFIED, self._thread
        if self._turn is not None:
            self._turn.is_with_reference = not is_routed
        charges = [charge_for(reply, self._account, "escalation") for reply in self.replies]
        if charges:
            charges[-1] = charges[-1]._replace(purpose="answer", reason=self.reason)
        if charges and is_routed:
            usage, cost_of = self.replies[-1].usage, self._route.reference.endpoint.cost_of
            writing = cost_of(Usage(output=usage.output))
            charges[-1] = charges[-1]._replace(
                repriced_input=cost_of(usage) - writing, repriced_output=writing
            )
        thread.submit(thread.in_transaction, thread.ledger.charge, charges)
        if self.is_compared:
            thread.submit(self._store_replies)

    async def _admit(self) -> Reason | None:
        """Draw the request for a comparison or not, and say if the gate is not to see it."""
        route, request = self._route, self.request
        if reason := route.unroutable(request):
            return reason
        if self._account.app == OTHER_APPS:
            return Reason.TOO_MANY_APPS
        if request.app not in route.learners:
            try:
                await self._thread.run(route.add_learner, request.app)
            except HttpError:
                return Reason.LEDGER_FAILED
        learner = route.learners[request.app]
        assert request.chat is not None
        self._turn = turn = route.shared.conversations.follow(
            request.chat, (route.name, request.app)
        )
        self._in_force = in_force = learner.in_force
        self._draw(learner, turn)
        if in_force is None:
            return Reason.ALARM if learner.had_alarm else Reason.LEARNING
        # Only a learned certificate allows for conversations that stay with the reference.
        if turn.is_with_reference and in_force is not route.file:
            return Reason.CONVERSATION
        self._row = in_force.policy.row_of(request)
        is_covered = self._row is not None and turn.number <= in_force.policy.reach
        return None if is_covered else Reason.UNCALIBRATED_KIND

    def _draw(self, learner: Learner, turn: Turn) -> None:
        """A chance of 1/n reaches n turns of a conversation, so deep ones lower the rate."""
        chance, shared = min(learner.rate, 1 / learner.depth.see(turn)), self._route.shared
        reach = reach_of(chance)
        self.is_compared = turn.draw(chance) and turn.number <= reach
        self.headers["x-gatewise-audit"] = "true" if self.is_compared else "false"
        if self.is_compared:
            self._id = next(shared.ids)
            self.headers["x-gatewise-decision-id"] = public_id(shared.run, self._id)
            self._thread.submit(self._store_request, turn.number, reach)

    def _store_request(self, turn: int, reach: int) -> None:
        """It is stored before its outcome is known, so that no crash can bias the sample."""
        route, ledger = self._route, self._thread.ledger
        with ledger.transaction():
            ledger.add_comparison(
                self.request,
                id=self._id,
                run=route.shared.run,
                route=route.name,
                app=self.request.app,
                setup=route.setup,
                time=self._time,
                turn=turn,
                reach=reach,
                certificate=self._certificate,
            )

    def _store_replies(self) -> None:
        ledger, reference = self._thread.ledger, self._route.reference.endpoint
        served = self.replies[-1].endpoint.name if self.replies else None
        with ledger.transaction():
            for reply in self.replies:
                name, is_cheap = reply.endpoint.name, reply.endpoint is not reference
                if _can_be_judged(reply, is_cheap):
                    ledger.add_outcome(self._id, name, outcome_of(reply, self.request, is_cheap))
                    ledger.add_text(self._id, "answer", name, Content.of(reply.answer))
            ledger.update(self._id, served=served, due=self._time)
        if served is not None:
            learner = self._route.learners[self.request.app]
            learner.audit(self._id, self._certificate, served, self._time)
        self._route.shared.on_sample()

    @property
    def _certificate(self) -> str | None:
        return None if self._in_force is None else self._in_force.certificate


def _can_be_judged(reply: Reply, is_cheap: bool) -> bool:
    """Any other reply is asked for again. A cheap stream that failed gets no second chance."""
    answer = reply.answer
    if answer.error or answer.refusal:
        return reply.status == 200 and is_cheap
    return reply.status == 200 and answer.is_finished
