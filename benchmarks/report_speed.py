"""The time that `gatewise report` takes from start to finish, and the size of its page."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import polars as pl
from sklearn.datasets import make_friedman1

from benchmarks.harness import RESULTS, print_table, race

FOLDER = RESULTS / "report_speed"
GATEWISE = Path(sys.executable).with_name("gatewise")


def table(seed: int, n_rows: int) -> pl.DataFrame:
    X, y = make_friedman1(n_rows, noise=1, random_state=seed)
    site = np.random.default_rng(seed).choice(list("abcde"), n_rows)
    return pl.DataFrame(X).with_columns(site=site, y=y)


def prompts(seed: int, n_rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    words = rng.integers(5000, size=(n_rows, 30))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    return pl.DataFrame(
        {"prompt": texts, "safe": rng.random(n_rows) > (words < 20).mean(axis=1) * 15}
    )


def probabilities(seed: int, n_rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet([0.1] * 10, n_rows)
    columns = pl.DataFrame(proba, schema=[f"p_{label}" for label in range(10)])
    return columns.with_columns(label=rng.multinomial(1, proba).argmax(axis=1))


# Each case's rows, and the command that makes its model from 2,000 of them.
CASES = {
    "routed regressor": (table, "fit --target y --tolerance 1 -o"),
    "tree surrogate, by group": (
        table,
        "fit --target y --tolerance 2 --surrogate tree --certify-by site -o",
    ),
    "router on prompts": (prompts, "fit --safe safe --prompt prompt -o"),
    "sets": (probabilities, "sets --save"),
    "online sets": (probabilities, "sets --online --save"),
}


def gatewise(*arguments: object) -> None:
    subprocess.run([GATEWISE, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def main(rows: tuple[int, ...] = (1000, 100_000), rounds: int = 1) -> None:
    """Print the median seconds and the kilobytes for each number of test rows, read from CSV."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = []
    for index, (case, (make, command)) in enumerate(CASES.items()):
        model, data, page = (FOLDER / f"{index}.{suffix}" for suffix in ("gw", "csv", "html"))
        if not model.exists():
            make(0, 2000).write_csv(data)
            name, *flags = command.split()
            gatewise(name, data, *flags, model)
        results.append([case])
        for n_rows in rows:
            make(1, n_rows).write_csv(data, float_precision=6)
            report = partial(gatewise, "report", model, data, "-o", page)
            seconds = race({case: report}, rounds)[case]
            results[-1].append(f"{seconds:.1f} s, {page.stat().st_size / 1000:.0f} kB")
    print_table(["model", *(f"{n_rows:,} rows" for n_rows in rows)], results)


if __name__ == "__main__":
    cyclopts.run(main)
