"""The status page: one small HTML file, with no script and nothing fetched from elsewhere."""

from datetime import UTC, datetime
from html import escape

from gatewise.monitor.supervisor import RouterStatus
from gatewise.serve.messages import SetsStatus, Status

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="5">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>gatewise</title>
<style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 44rem; margin: 2rem auto; padding: 0 1rem }
p { white-space: pre-line }
.good, .warn, .bad { padding: .6rem 1rem; border-left: .4rem solid; font-weight: 600 }
.good { border-color: #2a9d55 } .warn { border-color: #e0a000 } .bad { border-color: #d93636 }
th { text-align: left; font-weight: 400; padding-right: 3rem }
td { text-align: right; font-variant-numeric: tabular-nums }
</style>
<h1>gatewise</h1>"""
_FOOT = """<p><a href="v1/status">Status as JSON</a> · <a href="metrics">Metrics</a> · \
<a href="openapi.json">OpenAPI</a></p></html>"""


def render(status: Status) -> str:
    """Return the page."""
    parts = [_text(f"{file.name} ({file.certificate})") for file in status.files]
    problems = [status.ledger_problem, *(file.problem for file in status.files)]
    parts += [_text(problem, "bad") for problem in problems if problem]
    parts += _router(status.router) if status.router else []
    parts += _sets(status.sets) if status.sets else []
    return "\n".join([_HEAD, *parts, _FOOT])


def _router(status: RouterStatus) -> list[str]:
    figures = {
        "Rows": f"{status.rows:,}",
        "Audited and routed, with an outcome": f"{status.labels:,}",
        "Violations among them": f"{status.violations:,}",
        "Audits waiting for an outcome": f"{status.waiting:,}",
    }
    if status.routed_share is not None:
        figures["Routed share of the audits"] = f"{status.routed_share:.1%}"
    if status.mean_degradation is not None:
        figures["Quality lost a row, by the audits"] = f"{status.mean_degradation:.3g}"
    if status.alarm is None:
        verdict = _text("No alarm.", "good")
        figures["Evidence for an alarm"] = f"{status.evidence:,.0f} of {status.patience:,.0f}"
    else:
        when = datetime.fromtimestamp(status.alarm.time, UTC)
        where = "" if status.alarm.group is None else f", in group {status.alarm.group!r}"
        verdict = _text(
            f"Alarm since {when:%Y-%m-%d %H:%M} UTC{where}. Every row goes to the reference until "
            "gatewise recalibrate succeeds.",
            "bad",
        )
        gathered = f"{status.recalibration_labels:,} of {status.recalibration_rows:,}"
        figures["Outcomes for recalibration"] = gathered
    warnings = [_text(warning, "warn") for warning in status.warnings]
    effect = [_text(f"On the calibration rows:\n{status.effect}")] if status.effect else []
    return [
        "<h2>Routing</h2>",
        verdict,
        *warnings,
        _text(status.certificate),
        *effect,
        _table(figures),
    ]


def _sets(status: SetsStatus) -> list[str]:
    figures = {
        "Issued": f"{status.rows:,}",
        "Sent to review": f"{status.reviews:,}",
        "Labels": f"{status.labels:,}",
        "Coverage": "unknown" if status.coverage is None else f"{status.coverage:.1%}",
    }
    return ["<h2>Prediction sets or intervals</h2>", _text(status.description), _table(figures)]


def _text(text: str, mood: str = "") -> str:
    return f'<p class="{mood}">{escape(text)}</p>'


def _table(figures: dict[str, str]) -> str:
    rows = (f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in figures.items())
    return f"<table>{''.join(rows)}</table>"
