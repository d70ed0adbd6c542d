"""The one route of `gatewise serve`: its file decides, and its ledger takes feedback."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from gatewise.gateway.chat_policy import ChatPolicy, Confidences
from gatewise.gateway.request import Request
from gatewise.gateway.route import Plan, Reason, Route
from gatewise.gateway.upstream.client import Upstream
from gatewise.gateway.upstream.endpoint import ChatKind, Endpoint
from gatewise.runtime.policy import Policy, Step
from gatewise.serve.http.batching import Batcher
from gatewise.serve.messages import Decision, HttpError
from gatewise.serve.service import Service


class ServedRoute(Route):
    """Give its `check` to the service, and then the service to `attach`."""

    service: Service

    def __init__(
        self, surrogate: Endpoint, reference: Endpoint, also_route: Collection[ChatKind]
    ) -> None:
        super().__init__([Upstream(surrogate), Upstream(reference)])
        self._endpoints, self._also_route = (surrogate, reference), also_route
        self._policy: ChatPolicy | None = None
        self.decide: Batcher[Any, tuple[Decision, Reason]] = Batcher(self._decide)

    def check(self, policy: Policy) -> ChatPolicy:
        """Refuse a router that these upstreams cannot serve."""
        return ChatPolicy.of_file(policy, self._endpoints, self._also_route)

    def attach(self, service: Service) -> None:
        self.service = service

    @property
    def policy(self) -> ChatPolicy:
        """That of the file which is served now."""
        if self._policy is None or self._policy.policy is not self.service.policy:
            self._policy = self.check(self.service.policy)
        return self._policy

    def plan(self, request: Request) -> Plan:
        return _ServedPlan(request, self)

    def chosen(self, request: Request, header: str | None) -> Upstream | None:
        """Every model's name is routed, except the surrogate's own."""
        cheap, dear = (endpoint.model for endpoint in self._endpoints)
        names_cheap = request.body.get("model") == cheap != dear
        return super().chosen(request, header or ("surrogate" if names_cheap else None))

    def _decide(self, rows: list[Any]) -> list[tuple[Decision, Reason]]:
        alarm = self.service.served["router"].supervisor.alarm
        otherwise = Reason.ALARM if alarm else Reason.NOT_CERTIFIED
        decisions = self.service.route(rows, chat=True)
        return [(made, Reason.CERTIFIED if made.routed else otherwise) for made in decisions]


class _ServedPlan(Plan):
    def __init__(self, request: Request, route: ServedRoute) -> None:
        super().__init__(request)
        self._route = route
        self._decision: Decision | None = None

    async def step(self, confidences: Confidences) -> Step:
        route, policy = self._route, self._route.policy
        surrogate, reference = route.upstreams
        unroutable = route.unroutable(self.request)
        if unroutable or (row := policy.row_of(self.request)) is None:
            self.escalate(unroutable or Reason.UNCALIBRATED_KIND)
            return Step(reference, final=True)
        if policy.policy.asked and not (step := policy.step(row, confidences)).final:
            return step
        try:
            decision, self.reason = (await route.decide([policy.cells(row, confidences)]))[0]
        except HttpError:
            self.reason = Reason.LEDGER_FAILED
            return Step(reference, final=True)
        self._note(decision)
        return Step(surrogate if decision.routed else reference, final=True)

    def escalate(self, reason: Reason) -> None:
        self.reason, service = reason, self._route.service
        if self._decision is not None:
            with suppress(HttpError):
                service.escalate(self._decision)
            return
        try:
            self._note(service.bypass(reason))
        except HttpError:
            self.reason = Reason.LEDGER_FAILED

    def finish(self) -> None:
        self._route.service.counts["chats", self.reason] += 1

    def _note(self, decision: Decision) -> None:
        self._decision = decision
        self.headers["x-gatewise-decision-id"] = decision.id
        self.headers["x-gatewise-audit"] = "true" if decision.audit else "false"
