"""The figures in words, for the terminal and for the status page."""

import json
from collections.abc import Iterator, Mapping

from gatewise.gateway.figures.savings import Figures
from gatewise.gateway.figures.status import Standing, Status
from gatewise.gateway.ledger import Comparison, public_id

COLUMNS = ("Requests", "Routed", "Baseline", "Spent", "Saved", "Quality, in points")
PURPOSES = {
    "answer": "answers",
    "escalation": "cheap answers that were escalated",
    "shadow": "comparisons",
    "judge": "judging",
}
REASONS = {
    "certified": "a cheap model answered",
    "requested": "the client chose the model",
    "learning": "there was no certificate yet",
    "not-certified": "the gate was not sure enough",
    "alarm": "the alarm was on",
    "uncalibrated-kind": "unlike the requests that were certified",
    "stateful": "it had state at the provider",
    "conversation": "its conversation was with the reference",
    "over-budget": "a whole day's budget could not audit it",
    "too-many-apps": "its application was one too many",
    "surrogate-failed": "the cheap model failed",
    "gate-failed": "the gate failed",
    "ledger-failed": "the ledger could not be written",
}


def dollars(amount: float) -> str:
    """Write cents, or two digits of an amount that is smaller.

    >>> dollars(1234.5), dollars(-0.0042), dollars(0)
    ('$1,234.50', '-$0.0042', '$0.00')
    """
    size = abs(amount)
    places = next((n for n in range(2, 8) if size >= 10.0 ** (1 - n)), 2)
    return f"{'-' * (round(amount, places) < 0)}${size:,.{places}f}"


def saving(figures: Figures) -> str:
    share = f" ({figures.saved / figures.baseline:.0%})" if figures.baseline else ""
    return dollars(figures.saved) + share


def quality(figures: Figures) -> str:
    if (change := figures.quality) is None:
        return "not audited yet" if figures.routed else "unchanged"
    mean, low, high = (100 * value + 0.0 for value in (change.mean, change.low, change.high))
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


def cells(figures: Figures) -> list[str]:
    """Return a row of a table with the `COLUMNS`."""
    routed = f"{figures.routed / max(figures.requests, 1):.0%}"
    money = dollars(figures.baseline), dollars(figures.spent), saving(figures)
    return [f"{figures.requests:,}", routed, *money, quality(figures)]


def tables(status: Status) -> dict[str, Mapping[str, Figures]]:
    """Return the figures by day, route and application, where there are any."""
    apps = {app or "(none)": figures for app, figures in status.by_app.items()}
    found = {"Day": status.by_day, "Route": status.by_route, "Application": apps}
    return {title: rows for title, rows in found.items() if rows.keys() - {"(none)"}}


def title(standing: Standing) -> str:
    return f"{standing.route} ({standing.app})" if standing.app else standing.route


def state(standing: Standing) -> str:
    """Say in a sentence or two what a route is doing."""
    so_far = f"{standing.judged:,} of the {standing.needed:,} comparisons"
    return {
        "routing": "Routing.",
        "learning": f"Learning. It has {so_far} that its next try at a certificate takes.",
        "alarm": f"The reference answers, since audits raised the alarm. It has {so_far} that "
        "its next try at a certificate takes.",
        "off": "The reference answers. There is no certificate, and no [learning] to earn one.",
    }[standing.state]


def details(standing: Standing) -> list[str]:
    last = standing.last_attempt and f"Attempt {standing.attempts}: {standing.last_attempt}"
    return [text for text in (standing.certificate, last) if text]


def summary(status: Status) -> Iterator[str]:
    """Yield the lines that `gatewise savings` prints."""
    yield f"Saved {saving(status)} on {status.requests:,} requests."
    yield f"The reference alone would have cost {dollars(status.baseline)}."
    parts = (f"{dollars(status.spent_on[key])} on {name}" for key, name in PURPOSES.items())
    yield f"Spent {dollars(status.spent)}: {', '.join(parts)}."
    if status.estimated_calls:
        yield f"For {status.estimated_calls:,} calls, the tokens are estimated."
    yield f"Change in quality, in points, with a 95% interval: {quality(status)}."
    for name, rows in tables(status).items():
        lines = [[name, *COLUMNS], *([key, *cells(figures)] for key, figures in rows.items())]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        yield ""
        for key, *row in lines:
            yield "  ".join([key.ljust(first), *map(str.rjust, row, widths)])
    yield ""
    for reason, count in status.reasons.items():
        yield f"{count:>10,}  {reason}: {REASONS[reason]}"
    for standing in status.routes:
        yield f"\n{title(standing)}: {state(standing)}"
        yield from details(standing)
        yield from (f"Warning: {warning}" for warning in standing.warnings)


def pair(row: Comparison) -> Iterator[str]:
    """Yield a judged comparison's lines. Text is quoted, so it cannot steer a terminal."""

    def quoted(value: object) -> str:
        text = json.dumps(value, ensure_ascii=False)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

    yield f"{public_id(row.run, row.id)}  {row.route}  {row.app}".rstrip()
    for role, text in chat.turns if (chat := row.request.chat) else ():
        yield f"  {quoted(role)[1:-1]}: {quoted(text)}"
    for model, outcome in sorted(row.outcomes.items(), key=lambda p: p[1].degradation is not None):
        text, calls = row.texts.get(("answer", model), ("", []))
        yield f"  {model} answered: {quoted(text)}{f' {quoted(calls)}' if calls else ''}"
        if (verdict := outcome.degradation) is not None:
            word = "worse" if verdict > 0 else "better" if verdict < 0 else "as good"
            yield f"    {word}: {quoted(row.texts.get(('explanation', model), ''))}"
