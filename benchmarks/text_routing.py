"""Routing prompts and replacing an LLM classifier, each as the mean of 15 random splits."""

from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import gatewise as gw
from benchmarks.datasets import banking77, read
from benchmarks.harness import print_table, resume
from benchmarks.levels import at_level

REFERENCE, CHEAP = "gpt-4o", "gpt-4o-mini"


def split_by_prompt(log: pl.DataFrame, test_share: float, seed: int) -> list[pl.DataFrame]:
    """Return rows to fit and rows to test, with the copies of a prompt on one side."""
    prompt = log["prompt"].rank("dense").to_numpy() - 1
    is_test = np.random.default_rng(seed).permutation(prompt.max() + 1) < test_share * prompt.max()
    return [log.filter(~is_test[prompt]), log.filter(is_test[prompt])]


def outcome(routed: np.ndarray, safe: np.ndarray, **more: float) -> dict[str, float]:
    return {"routed": routed.mean(), "unsafe": (routed & ~safe).mean(), **more}


def route_prompts(log: pl.DataFrame, seed: int) -> dict[str, dict[str, float]]:
    """70% of the rows train, 15% calibrate and 15% test."""
    log = log.with_columns(safe=pl.col("mixtral_correct") >= pl.col("gpt4_correct"))
    fit, test = split_by_prompt(log, 0.15, seed)
    router = gw.Router(alpha=0.15, calibration_size=15 / 85)
    router.fit(fit["prompt"], fit["safe"], hints=fit["mixtral_correct", "gpt4_correct"])
    (scores, routed), safe = router.assess(test["prompt"]), test["safe"].to_numpy()
    return {"0.15": outcome(routed, safe, auc=roc_auc_score(safe, scores))}


def cascade(log: pl.DataFrame, models: list[str], alpha: float, seed: int) -> dict[str, float]:
    """40% of the rows train, 35% calibrate and 25% test."""
    fit, test = split_by_prompt(log, 0.25, seed)
    confidence = {model: f"logconf__{model}" for model in models[:-1]}

    def columns(rows: pl.DataFrame, kind: str) -> dict[str, pl.Series]:
        return {model: rows[f"{kind}__{model}"] for model in models}

    ladder = gw.Ladder(models, alpha=alpha, confidence=confidence, calibration_size=35 / 75)
    ladder.fit(fit["prompt", *confidence.values()], columns(fit, "correct"), columns(fit, "cost"))
    return outcome(
        ladder.route(test),
        ladder.is_safe(test, columns(test, "correct")),
        cost=ladder.spending(test, columns(test, "cost")).mean(),
        full_cost=test[f"cost__{REFERENCE}"].mean(),
    )


def raw_confidence(log: pl.DataFrame, alpha: float, seed: int) -> dict[str, float]:
    """The baseline: certify the cheap model's own confidence on as many rows."""
    log = log.with_columns(safe=pl.col(f"correct__{CHEAP}") >= pl.col(f"correct__{REFERENCE}"))
    fit, test = split_by_prompt(log, 0.25, seed)
    rows = fit.unique("prompt", maintain_order=True).sample(fraction=35 / 75, seed=seed)
    certificate = gw.certify(rows[f"logconf__{CHEAP}"], rows["safe"], alpha=alpha)
    routed, full = (
        certificate.route(test[f"logconf__{CHEAP}"]),
        test[f"cost__{REFERENCE}"].to_numpy(),
    )
    cost = test[f"cost__{CHEAP}"].mean() + float((full * ~routed).mean())
    return outcome(routed, test["safe"].to_numpy(), cost=cost, full_cost=float(full.mean()))


def replace_classifier(X: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, dict[str, float]]:
    """10,003 rows fit and calibrate, and the other 3,080 test."""
    fit, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [10_003])
    first = gw.RoutedClassifier(alpha=0.05).fit(X[fit], answers=labels[fit])
    held, results = fit[first.calibration_rows_], {}
    for alpha in (0.05, 0.02):  # the models do not depend on alpha
        model = at_level(first, alpha=alpha).calibrate(X[held], answers=labels[held])
        results[str(alpha)] = outcome(
            model.route(X[test]), model.is_safe(X[test], answers=labels[test])
        )
    return results


def summary(runs: list[dict[str, float]]) -> dict[str, str]:
    mean = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    cells = {
        "routed": f"{mean['routed']:.3f}",
        "violations": f"{mean['unsafe'] / mean['routed']:.3f}" if mean["routed"] else "–",
    }
    if "auc" in mean:
        cells["gate AUC"] = f"{mean['auc']:.3f}"
    if "cost" in mean:
        cells["times cheaper"] = f"{mean['full_cost'] / mean['cost']:.2f}"
    return cells


def report(rows: dict[tuple[str, object], list[dict[str, float]]]) -> None:
    summaries = {case: summary(runs) for case, runs in rows.items()}
    header = ["", "α", *next(iter(summaries.values()))]
    print_table(header, [[*case, *cells.values()] for case, cells in summaries.items()])


def main(
    data: Path,
    jobs: tuple[str, ...] = ("routellm", "cascades", "banking77"),
    first_seed: int = 0,
    splits: int = 15,
) -> None:
    """Print the routed share and the violation rate among routed test rows."""

    def repeat(name: str, measure, *arguments) -> list:
        seeds = range(first_seed, first_seed + splits)
        return [
            resume("text_routing", f"{name}-{s}", partial(measure, *arguments, s)) for s in seeds
        ]

    def by_alpha(cases: dict[str, list[dict]]) -> dict:
        return {(n, a): [run[a] for run in runs] for n, runs in cases.items() for a in runs[0]}

    if "routellm" in jobs:
        logs = {
            name: pl.read_parquet(data / "routellm" / f"{name}.parquet")
            for name in ("mmlu", "gsm8k")
        }
        report(by_alpha({name: repeat(name, route_prompts, log) for name, log in logs.items()}))
    if "cascades" in jobs:
        log, rows = read(data, "llm_cascades"), {}
        names = [c.removeprefix("cost__") for c in log.columns if c.startswith("cost__")]
        cheap = [name for name in names if name != REFERENCE]
        for alpha in (0.05, 0.1):
            rows[f"{CHEAP}, raw confidence", alpha] = repeat(
                f"raw-{alpha}", raw_confidence, log, alpha
            )
            for name, models in {name: [name] for name in cheap}.items():
                rows[name, alpha] = repeat(
                    f"{name}-{alpha}", cascade, log, [*models, REFERENCE], alpha
                )
        report(rows)
    if "banking77" in jobs:
        texts, vectors, labels = banking77(data)
        cases = {"MiniLM": vectors, "hashed words": texts}
        report(
            by_alpha(
                {
                    n: repeat(f"banking77-{n}", replace_classifier, X, labels)
                    for n, X in cases.items()
                }
            )
        )


if __name__ == "__main__":
    cyclopts.run(main)
