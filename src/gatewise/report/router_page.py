"""What the report says about a router."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from gatewise.core.certificate import Certificate
from gatewise.core.costs import Bill
from gatewise.core.promises.base import percent
from gatewise.core.recalibration import are_probabilities
from gatewise.evaluate.alternatives import Alternatives, alternatives
from gatewise.evaluate.comparison import DIRECT, Comparison, compare
from gatewise.evaluate.timing import Speed, measure_speed
from gatewise.evaluate.trial import Trial
from gatewise.report import plots
from gatewise.report.conditions import spell_number
from gatewise.report.layout import Page, Plot, Section, Table
from gatewise.report.rates import Rate
from gatewise.report.rules import tree_rules
from gatewise.report.slices import FEWEST_ROWS, Slice, worst_slices
from gatewise.report.verdict import check_promises, harmed_classes, verdict, violations
from gatewise.runtime.policy import Policy

_METHODS = {
    "certified": "This router",
    "pointwise": "Tests each threshold alone, so it misleads more often than δ",
    "ridge conformal": "Routes if an upper bound on the degradation is within τ",
    "naive 0.5": "Routes if the gate thinks the row more likely safe than not",
    "random": "Routes as many rows as this router, at random",
    "always surrogate": "Routes every row",
    "always reference": "Routes no row",
    "oracle": "Knows the outcomes, and routes the safe rows",
    DIRECT: "Learns the labels at the surrogate's cost, and answers every row",
}
_AT_ALPHA = ("pointwise", "ridge conformal", "naive 0.5", "oracle")
MOST_CLASSES = 200
_RATE_HEADER = ("Routed", "Violations", "Rate", "95% interval")


def router_page(
    policy: Policy,
    X: Any,
    y: Any,
    *,
    cost: Mapping[str, Any] | None = None,
    cascade: bool = False,
    versus: ArrayLike | None = None,
    **row_data: Any,
) -> Page:
    """Test a policy, and return the page. `write_report` explains the arguments."""
    result = compare(policy, X, y, **row_data)
    trial, speed, effect = result.trial, measure_speed(policy, X), result.effect
    money = policy.bill(X, cost, cascade=cascade) if cost is not None or policy.prices else None
    (summary, mood), alpha = verdict(trial), trial.certificate.alpha
    headline = {"Test rows": f"{len(trial.safe):,}", "Routed share": f"{trial.routed.mean():.1%}"}
    routed, alone = (effect.spell(x) for x in (effect.overall.routed, effect.overall.reference))
    headline[f"{effect.measure.capitalize()} (reference: {alone})"] = routed
    sections = [
        _certificate(trial),
        _quality(result),
        _baselines(result),
        _savings(policy, X, speed, money),
    ]
    is_by_model = isinstance(y, Mapping) or hasattr(y, "columns")
    if versus is not None or (money is not None and is_by_model and not policy.task.predicts):
        sections.append(_alternatives(alternatives(policy, X, y, cost, by=versus, cascade=cascade)))
    if alpha is not None:
        slices = worst_slices(trial)
        if mood != "bad" and (weak := [each for each in slices if each.over_alpha]):
            summary += f" The router is weak where {weak[0].condition} ({weak[0].violations})."
        headline[f"Violations (α = {percent(alpha)})"] = str(violations(trial))
        sections += [_other_settings(result), _gate(result), _slices(slices)]
    if speed.speedup is not None:
        headline["Speed-up"] = f"{speed.speedup:.1f}×"
    if money is not None:
        headline["Money saved"] = f"{money.saved:.1%}"
    about = {"Model": policy.provenance.estimator} | policy.facts()
    sections += _rules(trial)
    return Page(
        "Routing report", trial.certificate.statement, summary, mood, headline, sections, about
    )


def _cells(rate: Rate) -> list[str]:
    return [f"{rate.total:,}", f"{rate.hits:,}", str(rate), rate.span]


def _certificate(trial: Trial) -> Section:
    certificate, tables = trial.certificate, []
    if certificate.by is None:
        paragraphs, scope = [certificate.detail], "all rows together"
    else:
        paragraphs = [
            f"Each {certificate.by} has a threshold of its own, and δ is split among them."
        ]
        scope, tables = "each group's rows together", [_group_table(trial, certificate)]
    if certificate.certified:
        paragraphs.append(
            f"The guarantee is about {scope}, not about any one row or slice. The chance that "
            f"calibration misled is at most δ = {percent(certificate.delta)}, for one attempt with "
            "the settings fixed beforehand. It no longer holds if the data or a model changes."
        )
    if unscored := int(np.isnan(trial.scores).sum()):
        paragraphs.append(
            f"The gate cannot score {unscored:,} test rows, which go to the reference."
        )
    return Section("The certificate", [*paragraphs, *certificate.notes, *trial.notes], (), tables)


def _group_table(trial: Trial, certificates: Certificate) -> Table:
    rows, n_listed = [], 0
    for group, each in certificates.by_group.items():
        members = trial.members.get(group, np.arange(0))
        threshold = f"{each.threshold:.6g}" if each.certified else "none"
        counts = f"{each.n_calibration:,}", f"{len(members):,}"
        rows.append([group, threshold, *counts, *_cells(violations(trial, members))])
        n_listed += len(members)
    if rest := len(trial.safe) - n_listed:
        rows.append(["(unseen or too small)", "none", "–", f"{rest:,}", *_cells(Rate(0, 0))])
    over = [check.group for check in check_promises(trial) if check.beyond_chance]
    header = str(certificates.by), "Threshold", "Calibration rows", "Test rows", *_RATE_HEADER
    return Table(
        header, rows, marked=[i for i, group in enumerate(certificates.groups) if group in over]
    )


def _quality(result: Comparison) -> Section:
    trial, effect, tables = result.trial, result.effect, []
    caption = "Only the marked points are certified. The curve is measured on the test rows."
    if recalls := effect.recalls[:MOST_CLASSES]:
        rows = [
            [r.label, f"{r.n_rows:,}", f"{r.change.reference:.1%}", f"{r.change.routed:.1%}"]
            for r in recalls
        ]
        harmed = harmed_classes(trial)
        marked = [index for index, recall in enumerate(recalls) if recall in harmed]
        header = "Class", "Test rows", f"{effect.class_measure} without routing", "With routing"
        tables.append(Table(header, rows, marked=marked))
    paragraphs = [line.strip() for line in replace(effect, recalls=()).describe().splitlines()]
    plot = Plot(partial(plots.saving_by_quality, result), caption)
    return Section("What routing costs in quality", paragraphs, [plot], tables)


def _other_settings(result: Comparison) -> Section:
    shown = [Plot(partial(plots.share_by_alpha, result), "The same models at other values of α.")]
    if len(np.unique(np.abs(result.trial.degradation))) > 2:
        caption = "The same models at other tolerances, not retrained."
        shown.append(Plot(partial(plots.share_by_tolerance, result), caption))
    warning = (
        "These curves are uncertified. A setting that is picked from them has no guarantee until "
        "it is calibrated on fresh rows."
    )
    return Section("Other settings", [warning], shown)


def _gate(result: Comparison) -> Section:
    scaling = "The certificate does not depend on the score being a true probability."
    if not are_probabilities(result.trial.scores):
        scaling = "The score is not a probability, so it is scaled here, on other test rows."
    shown = [
        Plot(partial(plots.roc, result), "Thresholds in the shaded area keep within α."),
        Plot(partial(plots.reliability, result), scaling),
    ]
    return Section("The gate", [" ".join(result.feasibility.describe().splitlines())], shown)


def _baselines(result: Comparison) -> Section:
    effect, alpha = result.effect, result.trial.certificate.alpha
    header = ["Method", "What it does", "Routed share", effect.measure.capitalize()]
    shown = {m: outcome for m, outcome in result.items() if alpha is not None or m not in _AT_ALPHA}
    rows = [
        [method, _METHODS[method], f"{outcome.routed_share:.1%}", effect.spell(outcome.quality)]
        for method, outcome in shown.items()
    ]
    fitting = (
        "Only this router has a certificate. No baseline is judged on a row that it was fitted on."
    )
    if alpha is None:
        return Section("Baselines", [fitting], (), [Table(header, rows, 2)])
    rates = [Rate(outcome.n_violations, outcome.n_routed) for outcome in shown.values()]
    rows = [[*row, str(rate), rate.span] for row, rate in zip(rows, rates, strict=True)]
    over = [index for index, rate in enumerate(rates) if rate.exceeds(alpha)]
    plot = Plot(
        partial(plots.baselines, result), "Further right is cheaper; under the line is safe."
    )
    paragraphs = [result.gap.describe(), f"{fitting} Shaded rows are above α beyond chance."]
    return Section(
        "Baselines",
        paragraphs,
        [plot],
        [Table([*header, "Violations", "95% interval"], rows, 2, over)],
    )


def _savings(policy: Policy, X: Any, speed: Speed, money: Bill | None) -> Section:
    made = policy.decide(X, answer=False)
    paragraphs = [f"{speed.describe()} That is in a batch, on the machine that wrote this page."]
    if money is None:
        paragraphs.append(
            f"{made.routed.mean():.1%} of the calls to the reference are spared. No prices were "
            "given, so the money is not counted."
        )
    else:
        paragraphs.append(f"{money.describe()} Every model that has to run for a row is paid for.")
    shares = [[name, f"{np.mean(made.model == name):.1%}"] for name in policy.used_names]
    table = Table(("Model", "Share of rows that it answers"), shares)
    return Section("Time and money", paragraphs, (), [table])


def _alternatives(found: Alternatives) -> Section:
    explanation = (
        "Only this router has a certificate. A mix, or routing by a column, may spend as much as "
        "it does. The mix is chosen in hindsight."
    )
    table = Table(("Way", "Cost of 1,000 rows", "Mean quality"), found.rows())
    return Section("Without a router", [explanation], (), [table])


def _slices(slices: list[Slice]) -> Section:
    title = "Where violations gather"
    if not slices:
        return Section(
            title, [f"No slice of {FEWEST_ROWS} or more routed rows is above the overall rate."]
        )
    rows = [[each.condition, *_cells(each.violations)] for each in slices]
    marked = [i for i, each in enumerate(slices) if each.over_alpha]
    explanation = (
        "These ranges of one feature have the highest violation rates among the routed rows. They "
        "were picked for looking bad, so their rates run high. "
    )
    explanation += (
        "Shaded ones are above α even allowing for that. The certificate permits this; to rule it "
        "out for a group, certify by that group."
        if marked
        else "Allowing for that, none is above α beyond chance."
    )
    return Section(title, [explanation], (), [Table(("Slice", *_RATE_HEADER), rows, 1, marked)])


def _rules(trial: Trial) -> list[Section]:
    rules = tree_rules(trial.policy, trial.rows.matrix)
    rows = []
    for conditions, answer, members in rules:
        spelled = spell_number(answer, 6) if isinstance(answer, float) else answer
        counts = _cells(violations(trial, members))[:2]
        rows.append([", and ".join(conditions) or "always", spelled, f"{len(members):,}", *counts])
    met = sum(len(rule.rows) for rule in rules) / len(trial.safe)
    summary = (
        f"The surrogate is one tree. These {len(rules):,} rules, the commonest first, hold for "
        f"{met:.1%} of the test rows. A rule answers only those that the gate routes."
    )
    table = Table(("If", "Answer", "Test rows", "Routed", "Violations"), rows, 2)
    return [Section("The surrogate's rules", [summary], (), [table])] if rules else []
