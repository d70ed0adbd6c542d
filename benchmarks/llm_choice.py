"""Choosing among nine LLMs on `llm_cascades`, beside uncertified rivals at the same cost.

40% of the prompts train, 35% calibrate and 25% test. The rivals learn from the first two parts.
"""

from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import polars as pl
from sklearn.neighbors import KNeighborsRegressor

import gatewise as gw
from benchmarks.datasets import embedded, read
from benchmarks.harness import print_table, race, resume
from benchmarks.text_routing import REFERENCE, split_by_prompt
from gatewise.evaluate.alternatives import Point, along, best_mix, trade_offs

app = cyclopts.App()
PROMISES = ({"max_drop": 0.02}, {"max_drop": 0.03}, {"alpha": 0.05}, {"alpha": 0.1})
NEIGHBOURS = (40, 200)


def models_of(log: pl.DataFrame) -> list[str]:
    names = [c.removeprefix("cost__") for c in log.columns if c.startswith("cost__")]
    return sorted(names, key=lambda name: name == REFERENCE)


def table(log: pl.DataFrame, kind: str) -> pl.DataFrame:
    return log.select(**{m: pl.col(f"{kind}__{m}").cast(pl.Float64) for m in models_of(log)})


def fitted(log: pl.DataFrame, promise: dict, with_confidence: bool, models: list[str]) -> gw.Ladder:
    confidence = {model: f"logconf__{model}" for model in models[:-1] if with_confidence}
    ladder = gw.Ladder(models, **promise, confidence=confidence, calibration_size=35 / 75)
    X = log.select("prompt", *confidence.values())
    return ladder.fit(X, table(log, "correct"), table(log, "cost"))


def ours(log: pl.DataFrame, promise: dict, with_confidence: bool, seed: int) -> list[float]:
    fit, test = split_by_prompt(log, 0.25, seed)
    ladder = fitted(fit, promise, with_confidence, models_of(log))
    return list(
        gw.alternatives(ladder, test, table(test, "correct"), table(test, "cost"))["this router"]
    )


def rivals(log: pl.DataFrame, vectors: np.ndarray, seed: int) -> dict[str, list]:
    """Return each rival's points of cost and accuracy on the test rows. All know the costs."""
    fit, test = split_by_prompt(log.with_row_index(), 0.25, seed)
    known = np.hstack([table(fit, "correct"), table(fit, "cost")])
    actual = table(test, "correct").to_numpy(), table(test, "cost").to_numpy()
    means = {b: known[fit["benchmark"] == b].mean(axis=0) for b in fit["benchmark"].unique()}
    expected = {"by `benchmark`": np.array([means[b] for b in test["benchmark"]])}
    for k in NEIGHBOURS:
        search = KNeighborsRegressor(k, metric="cosine").fit(vectors[fit["index"]], known)
        expected[f"{k} neighbours"] = search.predict(vectors[test["index"]])
    curves = {name: trade_offs(*np.hsplit(each, 2), *actual) for name, each in expected.items()}
    return curves | {"models": np.c_[actual[1].mean(axis=0), actual[0].mean(axis=0)].tolist()}


@app.default
def savings(data: Path, first_seed: int = 0, splits: int = 15) -> None:
    """Print the saving, and the points of accuracy that each way loses at that cost."""
    log, seeds = read(data, "llm_cascades"), range(first_seed, first_seed + splits)
    vectors = embedded("llm_cascades", log["prompt"].to_list())
    runs = [resume("llm_choice", f"rivals-{s}", partial(rivals, log, vectors, s)) for s in seeds]
    curves = {n: [Point(*p) for p in np.mean([run[n] for run in runs], axis=0)] for n in runs[0]}
    singles, rows = curves.pop("models"), []
    for with_confidence in (False, True):
        for promise in PROMISES:
            ((name, level),) = promise.items()
            measure = partial(ours, log, promise, with_confidence)
            case = f"{name}-{level}-{with_confidence}"
            own = Point(
                *np.mean(
                    [resume("llm_choice", f"{case}-{s}", partial(measure, s)) for s in seeds],
                    axis=0,
                )
            )
            single = max((p for p in singles if p.cost <= own.cost), key=lambda p: p.quality)
            points = [
                own,
                single,
                best_mix(singles, own.cost),
                *(along(c, own.cost) for c in curves.values()),
            ]
            drops = [f"{100 * (singles[-1].quality - point.quality):.1f}" for point in points]
            reads = "confidences too" if with_confidence else "the prompt"
            rows.append([reads, f"`{name}={level}`", f"{singles[-1].cost / own.cost:.2f}×", *drops])
    print_table(
        ["reads", "promise", "cheaper", "gatewise", "one model", "random mix", *curves], rows
    )


@app.command
def decision(data: Path) -> None:
    """Time a decision on a 200-word prompt among nine models, beside one between two."""
    log = read(data, "llm_cascades")
    prompt = " ".join(" ".join(log["prompt"][:50]).split()[:200])
    runs = {}
    for with_confidence in (False, True):
        for models in (["gpt-4o-mini", REFERENCE], models_of(log)):
            ladder = fitted(log, {"max_drop": 0.03}, with_confidence, models)
            row = [[prompt, *[-0.1] * (ladder.n_features_in_ - 1)]]
            runs[len(models), with_confidence] = partial(ladder.route, np.array(row, object))
    seconds = race(runs, 7, 300)
    print_table(
        ["models", "confidences", "µs"], [[*case, f"{1e6 * s:.0f}"] for case, s in seconds.items()]
    )


if __name__ == "__main__":
    app()
