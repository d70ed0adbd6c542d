"""The report's plots. Each draws on `ax`, or on a new figure, and returns the axes.

Those of a router take the result of `gatewise.compare`. Those of sets take the arguments of
`gatewise.metrics`. All show measurements on test rows, and none is a certificate.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from gatewise.core import recalibration
from gatewise.core.effect import Change, Effect
from gatewise.core.thresholds import certify
from gatewise.evaluate.feasibility import roc_curve
from gatewise.report.review_costs import review_costs
from gatewise.sets import metrics
from gatewise.sets.metrics import Classes
from gatewise.stats.arrays import Bools, Floats

if TYPE_CHECKING:
    from gatewise.evaluate.comparison import Comparison

SIZE = (5.2, 3.5)
BLUE, GREY, RED, GREEN = "#1f63b5", "#7d8794", "#b3261e", "#1b7f4b"
MOST_POINTS = 500
MOST_BARS = 15


def saving_by_quality(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Plot the saving against the quality lost: at every threshold, and at each certified level.

    The saving is the routed share, or the money if the router knows its models' prices.
    """
    trial, policy, effect = result.trial, result.trial.policy, result.effect
    unit = f"growth of the {effect.measure}" if effect.is_error else f"{effect.measure} lost"
    unit = unit.removeprefix("change in ")
    ax = _axes(
        ax, "Saving against quality lost", unit, "money saved" if policy.prices else "routed share"
    )
    measure = policy.task.as_measure(trial.outcomes.quality)

    def point(routed: Bools) -> tuple[float, float]:
        change = Change.of(measure, np.where(routed, trial.candidate, -1))
        saved = policy.bill_for(trial.decisions, routed).saved if policy.prices else routed.mean()
        return Effect(effect.measure, change).lost, float(saved)

    scored = trial.scores[~np.isnan(trial.scores)]
    shares = np.linspace(1, 0, 101)
    thresholds = np.quantile(scored, shares, method="lower") if len(scored) else scored
    curve = np.array([point(trial.scores >= threshold) for threshold in [np.nan, *thresholds]])
    ax.plot(*curve.T, color=GREY, label="any threshold (uncertified)")
    by = trial.certificate.by
    groups = None if by is None else trial.rows.column(by)
    for index, (level, option) in enumerate(trial.certificate.options.items()):
        place = point(option.route(trial.scores, groups))
        ax.plot(*place, "s", color=BLUE, markersize=9, label=None if index else "certified levels")
        ax.annotate(f"{level:g}", place, (8, -12), textcoords="offset points", fontsize=9)
    _mark(ax, *point(trial.routed))
    if not effect.measure.endswith("quality"):
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.xaxis.set_major_locator(MaxNLocator(6))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _legend(ax, "lower right")


def share_by_alpha(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Plot the share that the same gate would route at other values of α."""
    alpha, safe = result.trial.alpha, result.trial.safe
    top = min(max(3 * alpha, 1.1 * (1 - safe.mean())), (1 + alpha) / 2)
    alphas = np.union1d(np.geomspace(alpha / 4, top, 10), [alpha])
    ax = _axes(ax, "Routed share against α (uncertified)", "α, the allowed violation rate")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _shares(ax, result, alphas, alpha, lambda level: (safe, level))


def share_by_tolerance(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Plot the share that the same gate and surrogate would route at other tolerances."""
    trial, degradation = result.trial, result.trial.degradation
    tolerance = trial.outcomes.tolerance
    finite = degradation[np.isfinite(degradation)]
    reach = max(2 * abs(tolerance), np.quantile(finite, 0.95) if len(finite) else 0) or 1.0
    tolerances = np.union1d(np.linspace(min(0, 2 * tolerance), reach, 21), [tolerance])
    ax = _axes(ax, "Routed share against τ (uncertified)", "τ, the tolerance")
    alpha = trial.alpha
    return _shares(ax, result, tolerances, tolerance, lambda most: (degradation <= most, alpha))


def roc(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Plot the gate's ROC curve. Thresholds on or above the feasibility line keep within α."""
    trial, found = result.trial, result.feasibility
    ax = _axes(ax, "ROC and the feasibility line", "unsafe rows routed (FPR)")
    _percent_axes(ax, "safe rows routed (TPR)")
    if np.isnan(found.auc):
        return _say(ax, f"{'All' if found.safe_share else 'None of the'} test rows are safe.")
    fpr, tpr = roc_curve(trial.scores, trial.safe)
    kept = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, fpr[-1] + tpr[-1], MOST_POINTS)))
    ax.plot(fpr[kept], tpr[kept], color=BLUE, label=f"gate, AUC {found.auc:.3f}")
    ratio = found.required_ratio
    x = np.array([0, min(1, 1 / ratio)])
    ax.plot(x, ratio * x, "--", color=GREEN, label=f"feasibility line, slope {ratio:.3g}")
    ax.fill_between(x, ratio * x, 1, color=GREEN, alpha=0.08, linewidth=0)
    if trial.routed.any():
        _mark(ax, trial.routed[~trial.safe].mean(), trial.routed[trial.safe].mean())
    return _legend(ax, "lower right")


def reliability(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Plot how often rows are safe against the probability that the gate gives them."""
    trial = result.trial
    ax = _axes(ax, "Reliability", "predicted chance of being safe")
    _percent_axes(ax, "share that is safe")
    if np.isnan(trial.probabilities).all():
        return _say(ax, "The gate scored none of the test rows.")
    bins = recalibration.reliability(trial.probabilities, trial.safe)
    ax.plot([0, 1], [0, 1], "--", color=GREY, label="calibrated")
    name = "gate" if recalibration.are_probabilities(trial.scores) else "gate, Platt-scaled"
    ax.plot(bins.predicted, bins.observed, "o-", color=BLUE, label=f"{name}, ECE {bins.ece:.3f}")
    shares = bins.n_rows / bins.n_rows.sum()
    ax.bar(bins.predicted, shares, 0.03, color=GREY, alpha=0.3, label="share of rows")
    return _legend(ax, "upper left")


def baselines(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Plot each method's violation rate against its routed share."""
    ax = _axes(ax, "Baselines", "routed share", "violation rate")
    ax.axhline(result.trial.alpha, color=RED, linestyle="--", linewidth=1, label="α")
    for (method, outcome), marker in zip(result.items(), "osD^vPX*h", strict=False):
        if outcome.n_routed:
            point = outcome.routed_share, outcome.violation_rate
            ax.plot(*point, marker, label=method, markersize=8, alpha=0.85, clip_on=False)
    ax.set(xlim=(0, 1.02), ylim=(0, None))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return ax


def coverage_over_time(
    sets: ArrayLike,
    y: ArrayLike,
    *,
    alpha: float | None = None,
    window: int = 500,
    classes: Classes = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the coverage of each run of `window` rows. Thinning keeps every dip and peak."""
    hits = metrics.covered(sets, y, classes=classes)
    return hits_over_time(hits, alpha=alpha, window=window, ax=ax)


def hits_over_time(
    hits: Bools, *, alpha: float | None = None, window: int = 500, ax: Axes | None = None
) -> Axes:
    """Plot the same from whether each row was covered, by a set or by an interval."""
    rolling = metrics.rolling_share(hits, window)
    window = len(hits) - len(rolling) + 1
    parts = np.array_split(np.arange(len(rolling)), min(len(rolling), MOST_POINTS // 2))
    kept = np.unique([part[[rolling[part].argmin(), rolling[part].argmax()]] for part in parts])
    ax = _axes(ax, "Coverage over time", "labelled rows so far", f"coverage of the last {window:,}")
    ax.plot(kept + window, rolling[kept], "o" if len(kept) == 1 else "-", color=BLUE, linewidth=1)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set_ylim(max(min(rolling.min() - 0.03, 1 - 2 * (alpha or 0)), -0.02), 1.005)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _target(ax, ax.axhline, alpha)


def coverage_by_class(
    sets: ArrayLike,
    y: ArrayLike,
    *,
    alpha: float | None = None,
    classes: Classes = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the coverage of each class, or of the 15 that are covered least."""
    coverage = metrics.coverage_by_class(sets, y, classes=classes)
    worst = sorted(coverage, key=coverage.__getitem__)[:MOST_BARS]
    which = "" if len(worst) == len(coverage) else f": the lowest {len(worst)} of {len(coverage):,}"
    ax = _axes(ax, f"Coverage by class{which}", "coverage")
    ax.barh(range(len(worst)), [coverage[label] for label in worst], 0.7, color=BLUE)
    names = [_short(str(label)) for label in worst]
    ax.set_yticks(range(len(worst)), names, parse_math=False, usetex=False)
    ax.set(xlim=(0, 1), ylim=(len(worst) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _target(ax, ax.axvline, alpha)


def set_sizes(sets: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the share of sets of each size."""
    shares = np.trim_zeros(metrics.size_shares(sets), "b")
    ax = _axes(ax, "Set sizes", "labels in the set", "share of rows")
    ax.stairs(shares, np.arange(len(shares) + 1) - 0.5, fill=True, color=BLUE)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def cost_by_budget(
    proba: ArrayLike,
    y: ArrayLike,
    *,
    review_cost: float = 1.0,
    error_cost: float = 10.0,
    classes: Classes = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the cost a row when the least confident rows are reviewed, against the budget."""
    found = review_costs(proba, y, review_cost, error_cost, classes)
    budgets = np.linspace(0, 1, 201)
    costs = [found.at(budget).cost for budget in budgets]
    ax = _axes(ax, "Cost against the review budget", "share of rows reviewed", "cost a row")
    ax.plot(budgets, costs, color=BLUE, label="least confident first")
    ax.plot([0, 1], [costs[0], costs[-1]], "--", color=GREY, label="at random")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _legend(ax, "best")


def _shares(
    ax: Axes,
    result: "Comparison",
    grid: Floats,
    certified_at: float,
    case: Callable[[float], tuple[Bools, float]],
) -> Axes:
    """Plot routed shares over a `grid`; `case` gives the safe rows and the α of each point."""
    trial, cases = result.trial, [case(float(point)) for point in grid]
    hindsight = [trial.share_in_hindsight(safe, alpha) for safe, alpha in cases]
    ax.plot(grid, hindsight, "--", color=GREY, label="best threshold in hindsight")
    if (certificate := trial.certificate).by is None:
        held = np.random.default_rng(0).permutation(len(trial.safe))[: certificate.n_calibration]
        tried = (
            certify(trial.scores[held], safe[held], alpha=alpha, delta=certificate.delta)
            for safe, alpha in cases
        )
        shares = [each.route(trial.scores).mean() for each in tried]
        ax.plot(grid, shares, color=BLUE, label=f"calibrating on {len(held):,} test rows")
    _mark(ax, certified_at, trial.routed.mean())
    ax.set(ylabel="routed share", ylim=(-0.02, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _legend(ax, "lower right" if hindsight[len(grid) // 2] > 0.3 else "upper left")


def _axes(ax: Axes | None, title: str, xlabel: str, ylabel: str = "") -> Axes:
    if ax is None:
        from matplotlib import pyplot  # it picks a backend, which the page does without

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold")
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e9ee")
    return ax


def _percent_axes(ax: Axes, ylabel: str) -> None:
    limits = (-0.02, 1.02)
    ax.set(ylabel=ylabel, xlim=limits, ylim=limits)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _mark(ax: Axes, x: float, y: float) -> None:
    ax.plot(x, y, "o", color=RED, label="this router", clip_on=False)


def _legend(ax: Axes, where: Any) -> Axes:
    ax.legend(loc=where, edgecolor="none", fontsize=9)
    return ax


def _say(ax: Axes, text: str) -> Axes:
    ax.text(0.5, 0.5, text, ha="center", transform=ax.transAxes)
    return ax


def _target(ax: Axes, line: Callable[..., object], alpha: float | None) -> Axes:
    if alpha is None:
        return ax
    line(1 - alpha, color=RED, linestyle="--", linewidth=1, label="target")
    return _legend(ax, "lower left")


def _short(label: str, most: int = 24) -> str:
    label = "".join(char if char.isprintable() else " " for char in label)
    return label if len(label) <= most else f"{label[: most - 1]}…"
