"""The endpoints that the options of `gatewise label` describe."""

import math

from gatewise.cli.label_options import Calling, Models
from gatewise.core.checks import check_count, check_number
from gatewise.core.errors import InputError
from gatewise.gateway.labelling.job import Endpoints
from gatewise.gateway.labelling.labeller import Traffic
from gatewise.gateway.prices import Price, listed_price
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.serve.settings import secret


def read_endpoints(models: Models, calling: Calling) -> Endpoints:
    """Check the options, and read the keys from the environment."""
    reference, cheap = _endpoint("reference", models, calling), None
    if models.cheap_url or models.cheap_model or models.cheap_price:
        cheap = _endpoint("cheap", models, calling)
    if cheap is not None and models.cheap_answers is not None:
        raise InputError("Give either `cheap_url` or `cheap_answers`, not both.")
    if models.cheap_confidence is not None and models.cheap_answers is None:
        raise InputError("`cheap_confidence` needs `cheap_answers`.")
    budget, calls = calling.budget, calling.max_calls
    return Endpoints(
        reference,
        cheap,
        Traffic(
            calling.concurrency,
            calling.requests_per_minute,
            calling.retries,
            calling.temperature,
        ),
        math.inf if calls is None else check_count("`max_calls`", calls),
        math.inf if budget is None else check_number("`budget`", budget),
    )


def _endpoint(role: str, models: Models, calling: Calling) -> Endpoint:
    url, model, given = (getattr(models, f"{role}_{name}") for name in ("url", "model", "price"))
    if not url or not model:
        raise InputError(f"Give both `{role}_url` and `{role}_model`. There is no default.")
    rates = [check_number(f"`{role}_price`", rate) for rate in given or ()]
    price = Price(*rates) if rates else listed_price(model)
    if price is None and calling.budget is not None:
        raise InputError(f"`budget` needs `{role}_price`, as that of {model!r} is not known.")
    if not check_number("`timeout`", calling.timeout):
        raise InputError("`timeout` must be above 0 seconds; got 0.")
    return Endpoint(
        name=role if role == "reference" else "surrogate",
        setting=f"`{role}_{{}}`",
        url=url,
        model=model,
        timeout=calling.timeout,
        key=secret(f"GATEWISE_{role.upper()}_KEY"),
        price=price,
        confidence="sum" if role == "cheap" else "none",
        max_output=check_count("`max_tokens`", calling.max_tokens, 1),
    )
