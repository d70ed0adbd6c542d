"""Time each job through Python and the command line, on small and large made-up tables."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import polars as pl
from scipy.special import softmax

import gatewise as gw
from benchmarks.harness import print_table, race, run_command

app = cyclopts.App()
FEATURES = [f"x{j}" for j in range(7)]
FIT = ("--target", "y", "--ignore", "theirs", "--tolerance", "1.5")
FIT_LOGGED = ("--target", "y", "--reference", "theirs", "--tolerance", "1")


def table(n_rows: int, seed: int = 0) -> pl.DataFrame:
    """Friedman's first function, with a model's logged answers in `theirs`."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, len(FEATURES))).round(4)
    mean = (
        10 * np.sin(np.pi * X[:, 0] * X[:, 1])
        + 20 * (X[:, 2] - 0.5) ** 2
        + 10 * X[:, 3]
        + 5 * X[:, 4]
    )
    columns = {"theirs": mean.round(3), "y": (mean + rng.normal(size=n_rows)).round(3)}
    return pl.DataFrame(X, FEATURES, orient="row").with_columns(**columns)


def probabilities(n_rows: int, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(n_rows, 10))
    label = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    names = [str(k) for k in range(10)]
    return pl.DataFrame(softmax(logits, axis=1), names, orient="row").with_columns(label=label)


def seconds(run) -> float:
    return race({"": run}, rounds=1)[""]


@app.command
def startup() -> None:
    """Time starting up beside importing MAPIE's classifier."""
    lines = {
        "`import gatewise`": [sys.executable, "-c", "import gatewise"],
        "`gatewise --help`": [Path(sys.executable).with_name("gatewise"), "--help"],
        "importing MAPIE's classifier": [sys.executable, "-c", "import mapie.classification"],
    }
    times = race({name: partial(subprocess.check_output, line) for name, line in lines.items()})
    theirs = times["importing MAPIE's classifier"]
    print_table(
        ["", "s", "share"], [[n, f"{s:.3f}", f"{s / theirs:.2f}"] for n, s in times.items()]
    )


@app.command
def beside(source: Path, n_rows: int = 1000) -> None:
    """Time `gatewise predict` beside another version, whose `src` folder is `source`."""
    versions = {"the other version": os.environ | {"PYTHONPATH": str(source)}, "this one": None}
    with tempfile.TemporaryDirectory() as name:
        model, train, data, out = (Path(name, f) for f in ("m.gw", "t.csv", "n.csv", "o.csv"))
        table(2000, seed=1).write_csv(train)
        table(n_rows).write_csv(data)
        run_command("fit", train, *FIT, "-o", model, env=versions["the other version"])
        predict = partial(run_command, "predict", model, data, "-o", out)
        times = race({name: partial(predict, env=env) for name, env in versions.items()}, rounds=11)
    theirs = times["the other version"]
    print_table(
        ["", "s", "share"], [[n, f"{s:.2f}", f"{s / theirs:.2f}"] for n, s in times.items()]
    )


@app.command
def jobs(small: int = 1000, large: int = 1_000_000) -> None:
    """Time each job. The first calls start from an empty cache of compiled kernels."""
    cells: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, data, proba, scores = (folder / f for f in ("m.gw", "t.csv", "p.csv", "s.csv"))
        train, out, held = folder / "train.csv", folder / "out.csv", probabilities(2000, seed=1)
        table(2000, seed=1).write_csv(train)
        held.write_csv(folder / "held.csv")
        run_command("fit", train, *FIT, "-o", model)
        routed, P_held = gw.load(model), held.drop("label").to_numpy()
        for n_rows, cold in ((small, True), (small, False), (large, False)):
            rows, classes = table(n_rows), probabilities(n_rows)
            outcomes = pl.DataFrame({"score": rows["x0"], "safe": rows["x1"] < rows["x0"] ** 0.25})
            for frame, path in ((rows, data), (classes, proba), (outcomes, scores)):
                frame.write_csv(path)
            P, labels = classes.drop("label").to_numpy(order="c"), classes["label"].to_numpy()
            every_job = {
                "certify": (
                    partial(gw.certify, *outcomes),
                    ["certify", scores],
                ),
                "fit on logged answers": (
                    partial(
                        gw.RoutedRegressor("theirs", tolerance=1).fit, rows.drop("y"), rows["y"]
                    ),
                    ["fit", data, *FIT_LOGGED, "-o", folder / "other.gw"],
                ),
                "fit a `Router`": (
                    partial(gw.Router().fit, outcomes.drop("safe"), outcomes["safe"]),
                    ["fit", scores, "--safe", "safe", "-o", folder / "other.gw"],
                ),
                "predict": (partial(routed.predict, rows), ["predict", model, data, "-o", out]),
                "sets": (
                    lambda P=P: gw.ConformalSets().fit(P_held, held["label"]).predict(P),
                    ["sets", folder / "held.csv", proba, "-o", out],
                ),
                "online sets": (
                    lambda P=P, y=labels: gw.OnlineSets().fit(P_held, held["label"]).replay(P, y),
                    ["sets", folder / "held.csv", proba, "--online", "-o", out],
                ),
            }
            for job, (in_python, line) in every_job.items():
                cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)} if cold else {}
                if cold:
                    in_python()
                    run_command(*line)
                else:
                    cells[job].append(f"{seconds(in_python):.3g}")
                cells.setdefault(job, []).append(
                    f"{run_command(*line, env=os.environ | cache)[0]:.1f}"
                )
    sizes = [f"{way}, {n:,}" for n in (small, large) for way in ("Python", "command")]
    print_table(["seconds", "first command", *sizes], [[job, *row] for job, row in cells.items()])


@app.command
def stream(rows: int = 20_000_000) -> None:
    """Run `predict` on a tenth of `rows` and on all, with a boosted surrogate that answers all."""
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table(20_000, seed=1).write_csv(folder / "train.csv")
        # A tight tolerance grows the surrogate to its full size, and a loose alpha routes all rows.
        levels = ["--tolerance", "0.3", "--alpha", "0.4", "--surrogate", "boosted"]
        run_command("fit", folder / "train.csv", *FIT[:-2], *levels, "-o", folder / "m.gw")
        print(gw.load(folder / "m.gw").describe(), end="\n\n")
        tenth = table(rows // 10).select(FEATURES).lazy()
        for suffix in ("csv", "parquet"):
            for copies in (1, 10):
                data, out = folder / f"data.{suffix}", folder / f"out.{suffix}"
                getattr(pl.concat([tenth] * copies), f"sink_{suffix}")(data)
                took, peak = run_command("predict", folder / "m.gw", data, "-o", out)
                n_rows = copies * (rows // 10)
                results.append(
                    [
                        suffix,
                        f"{n_rows:,}",
                        f"{took:.1f}",
                        f"{n_rows / took / 1e6:.2f}",
                        f"{peak / 1e6:.0f}",
                    ]
                )
    print_table(["format", "rows", "s", "million rows a second", "peak MB"], results)


@app.command
def fitting(sizes: tuple[int, ...] = (3_000, 30_000, 300_000, 3_000_000)) -> None:
    """Run `fit` with the default forest on tables that grow tenfold."""
    results = []
    with tempfile.TemporaryDirectory() as name:
        for n_rows in sizes:
            table(n_rows).write_csv(data := Path(name, "train.csv"))
            took, peak = run_command("fit", data, *FIT, "-o", Path(name, "m.gw"))
            results.append([f"{n_rows:,}", f"{took:.1f}", f"{peak / 1e6:.0f}"])
    print_table(["rows", "s", "peak MB"], results)


if __name__ == "__main__":
    app()
