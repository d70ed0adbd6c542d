"""What the report says about a set predictor."""

from functools import partial
from typing import Any

import numpy as np

from gatewise.core.promises.base import percent
from gatewise.report import plots
from gatewise.report.coverage import (
    coverage_headline,
    coverage_table,
    coverage_verdict,
    guarantee_and_record,
    run_length,
)
from gatewise.report.layout import Page, Plot, Section, Table
from gatewise.report.review_costs import review_costs
from gatewise.report.sets_trial import SetsTrial, run_sets
from gatewise.sets import metrics
from gatewise.sets.batch import ConformalSets
from gatewise.sets.online import OnlineSets

BUDGETS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


def sets_page(
    model: ConformalSets | OnlineSets,
    proba: Any,
    y: Any,
    *,
    review_cost: float = 1.0,
    error_cost: float = 10.0,
    **row_data: Any,
) -> Page:
    """Test `model`, and return the page. `write_report` explains the arguments."""
    trial = run_sets(model, proba, y, **row_data)
    sets, alpha, hits = trial.sets, trial.alpha, metrics.covered(trial.sets, trial.labels)
    named = np.array(trial.classes, object)[trial.labels]
    window, shares = run_length(hits), metrics.size_shares(sets)
    headline = coverage_headline(hits, alpha) | {"Mean set size": f"{metrics.set_size(sets):.2f}"}
    tables = [coverage_table("Class", named, hits, alpha, trial.class_sizes)]
    if trial.by is not None:
        tables.append(coverage_table("Group", trial.by, hits, alpha, trial.group_sizes or {}))
    over_time = partial(plots.coverage_over_time, sets, trial.labels, alpha=alpha, window=window)
    by_class = partial(plots.coverage_by_class, sets, named, alpha=alpha, classes=trial.classes)
    promised = "Each class has" if trial.class_sizes else "No single class has"
    coverage = Section(
        "Coverage",
        [f"{trial.n_unlabelled:,} rows without a label are left out."] * (trial.n_unlabelled > 0),
        [
            Plot(over_time, "The rows are taken to be in time order."),
            Plot(by_class, f"{promised} a guarantee of its own."),
        ],
        tables,
    )
    sizes = (
        f"{shares[1]:.1%} of the sets hold one label, {shares[2:].sum():.1%} several and "
        f"{shares[0]:.1%} none."
    )
    sections = [coverage, _sizes_and_costs(trial, sizes, review_cost, error_cost)]
    guarantee, about = guarantee_and_record(model, row_data.get("delay", 0))
    verdict = coverage_verdict(hits, alpha, trial.n_calibration, tables, "sets")
    return Page("Prediction set report", guarantee, *verdict, headline, sections, about)


def _sizes_and_costs(
    trial: SetsTrial, sizes: str, review_cost: float, error_cost: float
) -> Section:
    complete = np.isfinite(trial.proba).all(axis=1)
    proba, labels = trial.proba[complete], trial.labels[complete]
    found = review_costs(proba, labels, review_cost, error_cost)
    rows = [
        [percent(budget), f"{found.at(budget).errors:.1%}", f"{found.at(budget).cost:.4g}"]
        for budget in BUDGETS
    ]
    costs = (
        f"A review costs {review_cost:g} and finds the true label. Every other row gets its top "
        f"label, which costs {error_cost:g} if it is wrong."
    )
    if n_missing := int((~complete).sum()):
        costs += f" {n_missing:,} rows without probabilities get the full set, and are not priced."
    frontier = partial(
        plots.cost_by_budget, proba, labels, review_cost=review_cost, error_cost=error_cost
    )
    shown = [
        Plot(partial(plots.set_sizes, trial.sets), "Smaller sets say more."),
        Plot(frontier, "The cost–budget frontier, measured on these rows and uncertified."),
    ]
    table = Table(("Review budget", "Rows left wrong", "Cost a row"), rows)
    return Section("Set sizes and the cost of review", [sizes, costs], shown, [table])
