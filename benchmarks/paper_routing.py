"""The routing paper's Tables 1 to 4, Figures 1 to 3 and appendices C and D, on LCBench."""

from functools import partial
from itertools import product
from pathlib import Path

import cyclopts
import polars as pl
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.datasets import lcbench
from benchmarks.harness import RESULTS, print_table, resume
from benchmarks.paper_routing_runs import (
    ALPHAS,
    DELTA,
    PRACTICAL,
    RECALIBRATIONS,
    REFERENCES,
    TOLERANCES,
    judge,
    train_models,
)

# Each method's recipe for the models, and its rule for the threshold.
METHODS = {
    "Eq. 1": {"recipe": "paper", "rule": "pointwise"},
    "Ridge": {"recipe": "paper", "rule": "ridge"},
    "naive": {"recipe": "paper", "rule": "naive"},
    "exact scan": {"recipe": "paper", "rule": "certified"},
    "distilled": {"recipe": "distilled", "rule": "certified"},
}


class Results:
    """One row for each set, reference, tolerance, risk level, recalibration and method."""

    def __init__(self, rows: list[dict]) -> None:
        self.frame = pl.DataFrame(rows, infer_schema_length=None)

    def rows(self, method: str = "Eq. 1", **where) -> pl.DataFrame:
        usual = {"reference": "forest", "recalibration": "none", "alpha": 0.2}
        return self.frame.filter(**usual | METHODS[method] | where)

    def mean(self, column: str, method: str = "Eq. 1", **where) -> float | None:
        """Return the mean over the sets; for violations, over those on which any row is routed."""
        return self.rows(method, **where)[column].mean()

    def over_alpha(self, method: str, alpha: float, **where) -> tuple[int, int]:
        """Count the pairs of set and tolerance that exceed α, and those that route any row."""
        rates = self.rows(method, alpha=alpha, **where)["violation"].drop_nulls()
        return int((rates > alpha).sum()), len(rates)


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def fraction(over: int, active: int) -> str:
    return f"{over}/{active} ({over / active:.0%})" if active else "–"


def table(title: str, header: list, rows: list) -> None:
    print(f"{title}\n")
    print_table(header, rows)


def print_tables(results: Results) -> None:
    def share_and_rate(method: str, **where) -> str:
        share, rate = (results.mean(column, method, **where) for column in ("routed", "violation"))
        return "–" if share is None else f"{share:.3f} ({number(rate)})"

    gate = ["safe_share", "auc", "ece", "safe_in_training", "hindsight"]
    table(
        "Table 1. At α = 0.2: the gate, then each method's routed share (violation rate)",
        [
            "τ",
            "π",
            "AUC",
            "ECE",
            "training π",
            "hindsight",
            *METHODS,
            "distilled π",
            "distilled AUC",
        ],
        [
            [tolerance]
            + [number(results.mean(column, tolerance=tolerance)) for column in gate]
            + [share_and_rate(method, tolerance=tolerance) for method in METHODS]
            + [
                number(results.mean(column, "distilled", tolerance=tolerance))
                for column in gate[:2]
            ]
            for tolerance in TOLERANCES
        ],
    )
    table(
        "Table 2. Pairs of set and τ whose test violation rate exceeds α, of those that route",
        ["α", *METHODS],
        [[a, *(fraction(*results.over_alpha(method, a)) for method in METHODS)] for a in ALPHAS],
    )
    recalibrations, rows = ("none", *RECALIBRATIONS), []
    for tolerance, recalibration in product(PRACTICAL, recalibrations):
        where = {"tolerance": tolerance, "recalibration": recalibration}
        means = results.rows(**where).select("ece", "routed", "violation").fill_null(0).mean()
        ours = (results.mean(column, "distilled", **where) for column in ("ece", "routed"))
        rows.append([tolerance, recalibration, *map(number, [*means.row(0), *ours])])
    table(
        "Table 3. Recalibration at α = 0.2; a set that routes nothing has a violation rate of 0",
        ["τ", "recalibration", "ECE", "routed", "violation", "distilled ECE", "distilled routed"],
        rows,
    )
    table(
        "Table 4. Table 2's measure by recalibration",
        ["method", "recalibration", "α = 0.1", "α = 0.2", "α = 0.3"],
        [
            [method, each]
            + [
                fraction(*results.over_alpha(method, a, recalibration=each))
                for a in (0.1, 0.2, 0.3)
            ]
            for method, each in product(("Eq. 1", "distilled"), recalibrations)
        ],
    )
    levels = (0.1, 0.2, 0.3, 0.5)
    table(
        "Appendices C and D. Table 2's measure; routed share (violation rate) at τ = 1, α = 0.2",
        ["reference", "method", *(f"α = {alpha}" for alpha in levels), "routed"],
        [
            [reference, method]
            + [fraction(*results.over_alpha(method, a, reference=reference)) for a in levels]
            + [share_and_rate(method, reference=reference, tolerance=1.0)]
            for reference, method in product(("xgboost", "mlp"), list(METHODS)[:4])
        ],
    )


def draw_figures(results: Results, folder: Path) -> None:
    first, second, third = (Figure((w, 3.4), layout="constrained") for w in (9, 5.5, 5.5))
    (calibration, safety), frontier, failures = first.subplots(1, 2), second.gca(), third.gca()

    def by_tolerance(column: str, method: str, **where) -> list[float | None]:
        return [results.mean(column, method, tolerance=each, **where) for each in TOLERANCES]

    calibration.plot(TOLERANCES, by_tolerance("ece", "Eq. 1"), "o-")
    calibration.set(xlabel="τ", ylabel="ECE of the paper's gate", ylim=(0, None))
    for method, style in zip(METHODS, ("o-", "s-", "^-", "v-", "D-"), strict=True):
        safety.plot(TOLERANCES, by_tolerance("violation", method, alpha=0.1), style, label=method)
        points = by_tolerance("routed", method), by_tolerance("violation", method)
        frontier.plot(*points, style, label=method)
        counts = (results.over_alpha(method, alpha) for alpha in ALPHAS)
        failures.plot(ALPHAS, [k / n if n else None for k, n in counts], style, label=method)
    for ax, level, name, x, y in (
        (safety, 0.1, "α", "τ", "violation rate at α = 0.1"),
        (frontier, 0.2, "α", "routed share", "violation rate at α = 0.2"),
        (failures, DELTA, "δ", "α", "share of active pairs over α"),
    ):
        ax.axhline(level, color="black", linestyle="--", linewidth=1, label=name)
        ax.set(xlabel=x, ylabel=y, ylim=(0, None))
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    folder.mkdir(parents=True, exist_ok=True)
    for index, figure in enumerate((first, second, third), 1):
        path = folder / f"routing-paper-{index}.png"
        figure.savefig(path, dpi=100)
        Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)
        print(f"Wrote {path}.")


def main(data: Path, figures: Path = RESULTS / "paper_routing") -> None:
    """Print the tables, and write the figures to a folder. Trained models' outputs are kept."""
    rows = []
    for (seed, (name, X, y)), reference in product(enumerate(lcbench(data)), REFERENCES):
        train = partial(train_models, X, y, reference, seed)
        for run in resume("paper_routing", f"{name}-{reference}", train):
            rows += [row | {"reference": reference} for row in judge(X, run, seed)]
    results = Results(rows)
    print_tables(results)
    draw_figures(results, figures)


if __name__ == "__main__":
    cyclopts.run(main)
