"""Getting one request answered: by cheap models as far as a plan allows, or by the reference."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import StrEnum

from gatewise.core.errors import InputError
from gatewise.gateway.chat_policy import Confidences
from gatewise.gateway.protocols.base import Answer
from gatewise.gateway.request import Request
from gatewise.gateway.upstream.client import Upstream, to_the_end
from gatewise.gateway.upstream.reply import Reply
from gatewise.gateway.validation import is_checked_whole, problem_with
from gatewise.runtime.policy import Step
from gatewise.serve.service import log


class Reason(StrEnum):
    """Why a model answers. For all but the first two, it is the reference."""

    CERTIFIED = "certified"
    REQUESTED = "requested"
    LEARNING = "learning"
    NOT_CERTIFIED = "not-certified"
    ALARM = "alarm"
    UNCALIBRATED_KIND = "uncalibrated-kind"
    STATEFUL = "stateful"
    CONVERSATION = "conversation"
    OVER_BUDGET = "over-budget"
    TOO_MANY_APPS = "too-many-apps"
    SURROGATE_FAILED = "surrogate-failed"
    GATE_FAILED = "gate-failed"
    LEDGER_FAILED = "ledger-failed"


class Plan(ABC):
    """The choices for one request. `replies` are its calls so far, the client's answer last."""

    def __init__(self, request: Request) -> None:
        self.request, self.reason = request, Reason.CERTIFIED
        self.replies: list[Reply] = []
        self.headers: dict[str, str] = {}
        self.is_compared = False

    @abstractmethod
    async def step(self, confidences: Confidences) -> Step:
        """Name the next model. If that is the reference, `reason` then says why."""

    @abstractmethod
    def escalate(self, reason: Reason) -> None:
        """Take note that the reference answers, whatever the policy would say."""

    def finish(self) -> None:  # noqa: B027
        """Take note that the request is over, be it answered or not."""


class Route(ABC):
    """The models that may answer the requests for one name. The last is the reference."""

    def __init__(self, upstreams: Sequence[Upstream]) -> None:
        self.upstreams = {upstream.endpoint.name: upstream for upstream in upstreams}
        *self.cheap, self.reference = upstreams

    @abstractmethod
    def plan(self, request: Request) -> Plan: ...

    def chosen(self, request: Request, header: str | None) -> Upstream | None:
        """Return the upstream that the client insists on, if any."""
        known = self.upstreams | {"surrogate": self.cheap[0], "reference": self.reference}
        if header is not None and header not in known:
            raise InputError(
                f"X-Gatewise-Upstream must be one of {', '.join(known)}; got {header!r}."
            )
        return None if header is None else known[header]

    def unroutable(self, request: Request) -> Reason | None:
        """Say why only the reference may see this request, if so."""
        if request.has_state:
            return Reason.STATEFUL
        is_spoken = all(u.endpoint.speaks(request.protocol.name) for u in self.cheap)
        return None if is_spoken and request.chat is not None else Reason.UNCALIBRATED_KIND

    async def answer(self, plan: Plan, chosen: Upstream | None = None) -> Reply:
        """Return the reply for the client, from the `chosen` upstream if it chose one."""
        if chosen is not None:
            plan.reason = Reason.REQUESTED
        elif (reply := await self._ask_cheap_models(plan)) is not None:
            return reply
        request, upstream = plan.request, chosen or self.reference
        return await upstream.ask(
            request.protocol,
            request.body,
            request.headers,
            enough=lambda _: True,
            on_start=plan.replies.append,
        )

    async def _ask_cheap_models(self, plan: Plan) -> Reply | None:
        request, replies, confidences = plan.request, dict[str, Reply](), dict[str, float | None]()
        while True:
            try:
                name, final = await plan.step(confidences)
            except Exception as error:  # its message could quote the prompt
                log.error("The gate failed (%s), so the reference answers.", type(error).__name__)
                plan.escalate(Reason.GATE_FAILED)
                return None
            if name == self.reference.endpoint.name:
                return None
            upstream, confidences[name] = self.upstreams[name], None
            if not final and not upstream.may_give_confidence(request.protocol, request.body):
                continue  # its answer would be paid for, and of no use
            if name not in replies:
                replies[name] = await self._ask(upstream, plan, final)
            if problem := problem_with(reply := replies[name], request):
                log.warning("The reply of %s %s, so the reference answers.", name, problem)
                reply.close()
                plan.escalate(Reason.SURROGATE_FAILED)
                return None
            if final:
                plan.replies.sort(key=lambda each: each is reply)
                return reply
            confidences[name] = reply.confidence

    async def _ask(self, upstream: Upstream, plan: Plan, final: bool) -> Reply:
        """Hold a stream back until its first token, or to its end if all of it must be checked."""
        request = plan.request
        is_held = not final or is_checked_whole(request)
        return await upstream.ask(
            request.protocol,
            request.body,
            request.headers,
            logprobs=not final or plan.is_compared,
            enough=to_the_end if is_held else _has_begun,
            on_start=plan.replies.append,
        )

    async def close(self) -> None:
        await asyncio.gather(*(upstream.close() for upstream in self.upstreams.values()))


def _has_begun(answer: Answer) -> bool:
    return answer.has_begun
