"""What the ledger keeps of a reply."""

from gatewise.gateway.endpoint import Endpoint
from gatewise.gateway.ledger import Charge, Outcome, Purpose, today
from gatewise.gateway.protocols.base import Json
from gatewise.gateway.reply import Reply
from gatewise.gateway.validation import problem_with


def charge_for(reply: Reply, route: str, app: str, purpose: Purpose) -> Charge:
    model = reply.endpoint.name
    return Charge(today(), route, app, model, purpose, "", reply.cost, None, reply.is_estimated)


def outcome_of(reply: Reply, body: Json, reference: Endpoint) -> Outcome:
    """Whatever the reference answers is what clients would get, so only its failures count."""
    if reply.endpoint is not reference:
        problem = problem_with(reply, body)
    else:
        has_failed = reply.status != 200 or reply.answer.error or reply.was_cut_short
        problem = reply.problem if has_failed else ""
    return Outcome(reply.cost, reference.cost_of(reply.usage), reply.confidence, problem)
