"""The judge that is the application: it gives the right answer, or its own verdicts."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from gatewise.core.errors import InputError
from gatewise.gateway.config import FEEDBACK, Config, RouteConfig
from gatewise.gateway.learning.judges import Content, are_equal
from gatewise.gateway.ledger import Comparison, GatewayLedger, public_id
from gatewise.gateway.protocols.base import encode
from gatewise.serve.messages import HttpError, Receipt


class Feedback(Struct, forbid_unknown_fields=True):
    """The right answer as `label`, or a verdict on one cheap `model`'s answer.

    `degradation` is 1 if that was worse than the reference's, 0 if as good and -1 if better, or
    anything between. `safe` stands for 0 or 1. `compared` says that the answer was seen, where it
    is not the one that the client got.
    """

    id: Annotated[str, Meta(max_length=64)]
    label: str | None = None
    safe: bool | None = None
    degradation: Annotated[float, Meta(ge=-1, le=1)] | None = None
    model: str | None = None
    compared: bool = False


def answers_of(ledger: GatewayLedger, config: Config, id: str) -> bytes:
    """Return as JSON the answers that a comparison has so far, for the application to judge."""
    row = _find(ledger, config, id)
    answers = {
        m: Content(*text).shown() for (kind, m), text in row.texts.items() if kind == "answer"
    }
    return encode({"id": id, "served": row.served, "answers": answers})


def take_feedback(ledger: GatewayLedger, config: Config, items: list[Feedback]) -> list[Receipt]:
    """Take all of the items, or none. What this returns is on the disk."""
    with ledger.transaction(durable=True):
        return [_take(ledger, config, item) for item in items]


def verdict_from(comparison: Comparison, model: str, reference: str) -> float | None:
    """Return the verdict on a model's answer, if feedback has settled it."""
    texts = comparison.texts
    if (label := texts.get(("feedback", ""))) is None or ("feedback", model) in texts:
        return texts.get(("feedback", model))
    ours, theirs = (
        are_equal(Content(*texts["answer", name]), Content(label, []))
        for name in (model, reference)
    )
    return float(theirs - ours)


def _find(ledger: GatewayLedger, config: Config, id: str) -> Comparison:
    """Return the comparison that a client knows by this id."""
    digits = id.partition("-")[2]
    found = ledger.comparison(int(digits)) if digits.isdecimal() and len(digits) < 18 else None
    if found is None or public_id(found.run, found.id) != id or not found.texts:
        raise HttpError(404, f"The ledger has no comparison {id!r}, or no longer.")
    route = config.routes.get(found.route)
    if route is None or route.judge != FEEDBACK:
        raise InputError(f'The judge of the route {found.route!r} is not "{FEEDBACK}".')
    return found


def _take(ledger: GatewayLedger, config: Config, item: Feedback) -> Receipt:
    comparison = _find(ledger, config, item.id)
    route = config.routes[comparison.route]
    given = [value for value in (item.label, item.safe, item.degradation) if value is not None]
    if len(given) != 1:
        raise InputError(f"Feedback on {item.id!r} must give one of label, safe and degradation.")
    model = "" if item.label is not None else _model_of(item, comparison, route)
    value = given[0] if item.safe is None else float(not item.safe)
    if (earlier := comparison.texts.get(("feedback", model))) is not None:
        if earlier != value:
            raise HttpError(409, f"{item.id!r} already has other feedback, which stands.")
        return Receipt(item.id, "repeated")
    if comparison.state != "waiting":
        return Receipt(item.id, "stored")  # its answers were the same, or the time was up
    ledger.add_text(comparison.id, "feedback", model, value)
    if comparison.due is not None:
        ledger.update(comparison.id, due=time.time())
    return Receipt(item.id, "counted")


def _model_of(item: Feedback, comparison: Comparison, route: RouteConfig) -> str:
    usual = route.cheap[0] if len(route.cheap) == 1 else comparison.served
    if (model := item.model or usual) is None or model not in route.cheap:
        raise InputError(f"Feedback on {item.id!r} must name a model: {', '.join(route.cheap)}.")
    if model != comparison.served and not item.compared:
        raise InputError(
            f"The verdict must be on the answer of {model}, which the client did not get. Read it "
            f'at /v1/comparisons/{item.id}, and send the verdict with "compared": true.'
        )
    return model
