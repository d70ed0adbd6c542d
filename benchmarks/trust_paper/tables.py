"""Figures that the experiments share, and their tables: mean ± standard deviation over seeds."""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.harness import print_table
from gatewise import metrics
from gatewise.stats.arrays import Bools, Floats, Ints

Figures = dict[str, float]


def of_sets(sets: Bools, y: Ints, suffix: str = "") -> Figures:
    return {f"Coverage{suffix}": metrics.coverage(sets, y), f"Size{suffix}": metrics.set_size(sets)}


def accuracy(proba: Floats, y: Ints) -> float:
    return float((proba.argmax(1) == y).mean())


def log_loss(proba: Floats, y: Ints) -> float:
    return float(-np.log(proba[np.arange(len(y)), y]).mean())


def show(title: str, rows: Mapping[str, Sequence[Figures]]) -> None:
    """Print a row for each name, given its figures for each seed."""
    columns = list(dict.fromkeys(column for seeds in rows.values() for column in seeds[0]))
    print(f"## {title}\n")
    print_table(
        ["", *columns],
        ([name, *(_cell(seeds, column) for column in columns)] for name, seeds in rows.items()),
    )


def show_settings(title: str, heads: Mapping[str, Sequence[Mapping[str, Figures]]]) -> None:
    """Print a table for each head, with a row for each setting."""
    for head, seeds in heads.items():
        show(
            f"{title}: {head}", {setting: [seed[setting] for seed in seeds] for setting in seeds[0]}
        )


def _cell(seeds: Sequence[Figures], column: str) -> str:
    if column not in seeds[0]:
        return ""
    values = np.array([seed[column] for seed in seeds])
    digits = 0 if values.mean() >= 20 else 2 if column.startswith(("Size", "Cost")) else 3
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"
