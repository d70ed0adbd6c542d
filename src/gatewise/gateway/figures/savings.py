"""What was spent, what the reference alone would have cost, and what became of the quality."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, structs

from gatewise.gateway.ledger import Charge, GatewayLedger

# Until there are this many audits, all comparisons weigh more than they in a ratio of tokens.
_PRIOR_AUDITS = 200
_Z = 1.96

# For input and for output, by route, application, setup and cheap model.
_Ratios = dict[tuple[str, ...], list[float]]


class QualityChange(Struct):
    """The mean over all requests, of 1 for a better answer and −1 for a worse one, by the
    `audits` of routed requests. `low` and `high` are a 95% interval."""

    mean: float
    low: float
    high: float
    audits: int


class Figures(Struct):
    """In dollars, `saved` is `baseline` − `spent`, and `spent` is the sum of `spent_on`.

    `reasons` counts the requests by why their model answered. `estimated_calls` are those whose
    tokens the upstream did not count. `quality` is null until a routed request has been audited.
    """

    requests: int
    routed: int
    spent: float
    baseline: float
    saved: float
    spent_on: dict[str, float]
    quality: QualityChange | None
    reasons: dict[str, int]
    estimated_calls: int


class Savings(Figures):
    """The figures in all, and in parts. The application "" is the requests that name none."""

    by_day: dict[str, Figures]
    by_route: dict[str, Figures]
    by_app: dict[str, Figures]


class Verdicts(NamedTuple):
    """The number of audits, and the sums of their verdicts and of the squares of those."""

    n_audits: int = 0
    total: float = 0.0
    squares: float = 0.0


class _Audits(NamedTuple):
    day: str
    route: str
    app: str
    verdicts: Verdicts


def read_savings(ledger: GatewayLedger) -> Savings:
    spending = list(map(Charge._make, ledger.rows("SELECT * FROM spending")))
    audits = [
        _Audits(day, route, app, Verdicts(*sums))
        for day, route, app, *sums in ledger.rows(
            """SELECT date(time, 'unixepoch'), route, app, count(*), total(degradation),
                      total(degradation * degradation)
               FROM comparisons JOIN outcomes ON comparison = id AND model = served
               WHERE state IN ('judged', 'erased') AND degradation IS NOT NULL GROUP BY 1, 2, 3"""
        )
    ]
    ratios = _token_ratios(ledger)

    def by(field: str) -> dict[str, Figures]:
        rows, audited = (_grouped(each, lambda r: getattr(r, field)) for each in (spending, audits))
        return {key: _figures(rows[key], audited[key], ratios) for key in sorted(rows)}

    in_all = structs.asdict(_figures(spending, audits, ratios))
    return Savings(**in_all, by_day=by("day"), by_route=by("route"), by_app=by("app"))


def quality_change(strata: Sequence[tuple[int, Verdicts]], n_requests: int) -> QualityChange | None:
    """Combine groups of so many routed requests, each with the verdicts on a random part of them.

    For the interval each group gets one more better and one more worse answer (Bonett and Price),
    so that a run of ties does not pass for certainty.
    """
    n_audits = sum(verdicts.n_audits for _, verdicts in strata)
    if not n_audits:
        return None
    mean = centre = variance = 0.0
    for n_routed, (n, total, squares) in strata:
        share, adjusted = n_routed / n_requests, -total / (n + 2)
        mean -= share * total / max(n, 1)
        centre += share * adjusted
        variance += share**2 * ((squares + 2) / (n + 2) - adjusted**2) / (n + 2)
    margin = _Z * math.sqrt(variance)
    return QualityChange(mean, min(centre - margin, mean), max(centre + margin, mean), n_audits)


def _figures(spending: list[Charge], audits: list[_Audits], ratios: _Ratios) -> Figures:
    spent_on = dict.fromkeys(("answer", "escalation", "shadow", "judge"), 0.0)
    baseline, reasons, routed = 0.0, Counter[str](), Counter[tuple[str, str]]()
    for row in spending:
        spent_on[row.purpose] += row.dollars
        if row.purpose != "answer":
            continue
        reasons[row.reason] += row.calls
        if row.reason != "certified":
            baseline += row.dollars
        else:
            more_in, more_out = ratios.get((row.route, row.app, row.setup, row.model), (1, 1))
            baseline += row.repriced_input * more_in + row.repriced_output * more_out
            routed[row.route, row.app] += row.calls
    audited = _grouped(audits, lambda row: (row.route, row.app))
    strata = [
        (count, Verdicts(*map(sum, zip(*(row.verdicts for row in audited[owner]), strict=True))))
        for owner, count in routed.items()
    ]
    return Figures(
        requests=reasons.total(),
        routed=routed.total(),
        spent=sum(spent_on.values()),
        baseline=baseline,
        saved=baseline - sum(spent_on.values()),
        spent_on=spent_on,
        quality=quality_change(strata, reasons.total()),
        reasons=dict(reasons.most_common()),
        estimated_calls=sum(row.estimated for row in spending),
    )


def _token_ratios(ledger: GatewayLedger) -> _Ratios:
    """Return how many tokens the reference takes for each of a cheap model's.

    It may count them differently, write more or think first. Dollars would not do here, since an
    audit finds the reference's cache cold.
    """
    ratios: _Ratios = defaultdict(list)
    for tokens in ("input_tokens", "output_tokens"):
        dear, cheap = (
            f"total({m}.{tokens} * (served IS cheap.model)) + {_PRIOR_AUDITS} * avg({m}.{tokens})"
            for m in ("dear", "cheap")
        )
        query = f"""SELECT route, app, setup, cheap.model, ifnull(({dear}) / ({cheap}), 1)
                    FROM comparisons JOIN outcomes AS cheap ON cheap.comparison = id
                                     JOIN outcomes AS dear ON dear.comparison = id
                    WHERE state IN ('judged', 'erased') AND cheap.status = 200 AND dear.status = 200
                    AND cheap.degradation IS NOT NULL AND dear.degradation IS NULL
                    GROUP BY 1, 2, 3, 4"""
        for *key, ratio in ledger.rows(query):
            ratios[*key].append(ratio)
    return ratios


def _grouped(rows: Sequence[Any], key: Callable[[Any], Any]) -> defaultdict[Any, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
