"""What the ledger keeps of a reply."""

from gatewise.gateway.ledger import Account, Charge, Outcome, Purpose, today
from gatewise.gateway.request import Request
from gatewise.gateway.upstream.reply import Reply
from gatewise.gateway.validation import problem_with


def charge_for(reply: Reply, account: Account, purpose: Purpose) -> Charge:
    return Charge(today(), *account, reply.endpoint.name, purpose, reply.cost, reply.is_estimated)


def outcome_of(reply: Reply, request: Request, is_cheap: bool) -> Outcome:
    """Clients get the reference's answer whatever its form, so only a cheap one's is checked."""
    usage, problem = reply.usage, problem_with(reply, request) if is_cheap else reply.problem
    n_read = sum(usage) - usage.output
    return Outcome(reply.cost, n_read, usage.output, reply.confidence, reply.status, problem)
