"""Errors that a 5% review budget catches on a stream, against ranking the whole file."""

import numpy as np

import gatewise as gw
from benchmarks.harness import print_table
from benchmarks.sets_data import SEEDS, data_folder, output_names, outputs

BUDGET = 0.05


def caught(proba, y):
    """Return the errors that random review, the whole file's ranking and the stream catch."""
    wrong = proba.argmax(axis=1) != y
    ranked = np.argsort(proba.max(axis=1), kind="stable")[: int(BUDGET * len(y))]
    streamed = gw.ReviewBudget(BUDGET, audit_share=0).replay(proba).review
    return BUDGET * wrong.sum(), wrong[ranked].sum(), wrong[streamed].sum()


def row(data, name):
    random, ranked, in_order = caught(*outputs(data, name))
    shuffled = np.array([caught(*outputs(data, name, seed))[2] for seed in SEEDS]) / ranked
    return [
        name,
        f"{ranked} ({ranked / random:.1f}× random)",
        f"{in_order / ranked:.1%}",
        f"{shuffled.mean():.1%} ({shuffled.min():.1%}–{shuffled.max():.1%})",
    ]


if __name__ == "__main__":
    data = data_folder(__doc__)
    print_table(
        ["File", "Errors caught by ranking", "Stream, file order", "Stream, five shuffles"],
        (row(data, name) for name in output_names(data)),
    )
