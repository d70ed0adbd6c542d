"""How often each promise of `gw.label` fails, on made-up files with known truth."""

import argparse
from functools import partial

import numpy as np

import gatewise as gw
from benchmarks.harness import print_table, resume
from benchmarks.label_worlds import WORLDS, keeps_promise

N_ROWS = 3000
PROMISES = {
    "agreement 0.95": {"agreement": 0.95},
    "recall and precision 0.9": {"positive": 1, "recall": 0.9, "precision": 0.9},
    "recall 0.9": {"positive": 1, "recall": 0.9},
    "precision 0.9": {"positive": 1, "precision": 0.9},
}


def with_cheap_model(make_world, promise: dict, seed: int) -> tuple[bool, int]:
    world = make_world(np.random.default_rng(seed), N_ROWS)
    result = world.label(seed, **promise)
    return not keeps_promise(result, world.truth, promise), result.calls


def learned(promise: dict, seed: int) -> tuple[bool, int]:
    """No cheap model. A tenth of the labels go against the rule, in a way no model can learn."""
    X = np.random.default_rng(seed).normal(size=(N_ROWS, 2))

    def reference(rows: np.ndarray) -> np.ndarray:
        return ((rows[:, 0] > 0.5) ^ (1e6 * rows[:, 1] % 1 < 0.1)).astype(int)

    result = gw.label(X, reference, random_state=seed, **promise)
    return not keeps_promise(result, reference(X), promise), result.calls


def measure(run, promise: dict, n_runs: int) -> list[float]:
    return np.mean([run(promise, seed) for seed in range(n_runs)], axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    n_runs = parser.parse_args().runs
    cases = [(world.__name__, partial(with_cheap_model, world), n_runs) for world in WORLDS]
    rows = []
    for name, run, count in [*cases, ("learned", learned, n_runs // 10)]:
        cells = [
            resume("label_promises", f"{name}-{title}-{count}", partial(measure, run, each, count))
            for title, each in PROMISES.items()
        ]
        rows.append([name, count, *(f"{failed:.1%} ({calls:,.0f})" for failed, calls in cells)])
    print(f"The share of runs that broke the promise, and the mean calls for {N_ROWS:,} rows\n")
    print_table(["File", "Runs", *PROMISES], rows)


if __name__ == "__main__":
    main()
