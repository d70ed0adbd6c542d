"""Coverage and size of online sets on drifting and stationary streams, at a target of 0.9."""

from functools import partial

import numpy as np

import gatewise as gw
from benchmarks.harness import print_table, resume
from benchmarks.sets_data import SEEDS, STREAMS, data_folder, drifting, stationary

WINDOW, DEFAULT = "window alone (the paper)", "default"
CIFAR100 = ("cifar100_repvgg_a2", "cifar100_resnet20")


def measure(load, seed):
    held, (proba, y) = load(seed)
    reviewed = gw.ReviewBudget(0.05, random_state=seed).replay(proba).label_weight

    def online(delay=0, label_weights=1.0, **settings):
        stream = gw.OnlineSets(**settings).fit(*held)
        return stream.replay(proba, y, delay, label_weights=label_weights)

    runs = {
        "fixed threshold": gw.ConformalSets().fit(*held).predict(proba),
        WINDOW: online(feedback=False),
        "decay of 0.01 alone (the paper)": online(feedback=False, decay=0.01),
        DEFAULT: online(),
        "step of 0.005": online(step=0.005),
        "default, labels 100 steps late": online(delay=100),
        "default, labels from a 5% budget": online(label_weights=reviewed),
    }
    return {
        name: [
            gw.metrics.coverage(sets, y),
            gw.metrics.worst_window_coverage(sets, y, 500),
            gw.metrics.set_size(sets, empty_as=1),
            *gw.metrics.size_shares(sets)[[0, -1]],
        ]
        for name, sets in runs.items()
    }


def report(name, load, baseline):
    seeds = [resume("sets_drift", f"{name}-{s}", partial(measure, load, s)) for s in SEEDS]
    figures = {method: np.array([seed[method] for seed in seeds]).T for method in seeds[0]}
    print(f"{name}: mean of {len(seeds)} seeds (range)\n")
    print_table(
        ["Method", "Coverage", "Worst 500", "Size", f"Against {baseline}", "Empty", "Full"],
        (
            [
                method,
                f"{coverage.mean():.3f} ({coverage.min():.3f}–{coverage.max():.3f})",
                f"{worst.mean():.3f} ({worst.min():.3f}–{worst.max():.3f})",
                f"{size.mean():.3f}",
                f"{size.mean() / figures[baseline][2].mean():.3f}×",
                f"{empty.mean():.1%}",
                f"{full.mean():.1%}",
            ]
            for method, (coverage, worst, size, empty, full) in figures.items()
        ),
    )


if __name__ == "__main__":
    data = data_folder(__doc__)
    for name in STREAMS:
        report(name, partial(drifting, data, name), WINDOW)
    for name in CIFAR100:
        report(name, partial(stationary, data, name), DEFAULT)
