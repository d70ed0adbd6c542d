"""Calls to the reference that `gw.label` makes, beside BARGAIN (`pip install bargain`).

Each data set's own labels stand in for the reference.
"""

import argparse
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.special import softmax
from scipy.stats import gmean

import gatewise as gw
from benchmarks import datasets
from benchmarks.harness import print_table, resume
from benchmarks.label_worlds import agreement, recall_and_precision
from gatewise.labelling.learners import Learner
from gatewise.runtime.features.embedding import MINILM, Embedding

LEVELS, FILTER_LEVEL, DELTA = (0.95, 0.98), 0.9, 0.1
RANDOM_ROWS = 2000
# The file, and the classes that count as positive.
FILTERS = (("cifar100_repvgg_a2", [0, 1]), ("cifar10_resnet20", [3]), ("imdb_crossval", [1]))


def outputs(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    stored = np.load(data / "classifier_outputs" / f"{name}.npz")
    proba = stored["probs"] if "probs" in stored else softmax(stored["logits"].astype(float), 1)
    return stored["label"].astype(int), proba.astype(float)


def ours(truth, cheap, confidence, seed, **promise) -> tuple[np.ndarray, int]:
    rows, given = np.arange(len(truth)), {"cheap_answers": cheap, "cheap_confidence": confidence}
    result = gw.label(rows, truth.take, delta=DELTA, random_state=seed, **given, **promise)
    return result.labels, result.calls


def bargain(truth, cheap, confidence, seed, **promise) -> tuple[np.ndarray, int]:
    """Run it with its defaults. A row that it asks twice counts once."""
    import BARGAIN

    asked = set()

    class Proxy(BARGAIN.Proxy):
        def get_preds_and_scores(self, positions, _):
            return cheap[positions], confidence[positions]

    class Oracle(BARGAIN.Oracle):
        def oracle_func(self, row, guess):
            asked.add(int(row))
            return truth[row] == guess, truth[row]

    kind = BARGAIN.BARGAIN_A if "agreement" in promise else BARGAIN.BARGAIN_PR
    target, rows = promise.get("agreement", FILTER_LEVEL), np.arange(len(truth))
    models = Proxy(verbose=False), Oracle(verbose=False, max_workers=1)
    output = kind(*models, target=target, delta=DELTA, verbose=False, seed=seed).process(rows)
    labels = np.array(output) if "agreement" in promise else np.isin(rows, output).astype(int)
    return labels, len(asked)


def in_hindsight(truth, cheap, confidence, level: float) -> int:
    """Return the calls of the best threshold on the confidence, for one who knows every label."""
    errors = np.cumsum((truth != cheap)[np.argsort(-confidence, kind="stable")])
    return int(np.count_nonzero(errors > round((1 - level) * len(truth), 6)))


def both(task, seeds: range, **promise) -> list[list[list[float]]]:
    """Return for each method and seed the calls, and then the agreement or recall and precision."""

    def figures(labels: np.ndarray, calls: int) -> list[float]:
        if "agreement" in promise:
            return [calls, agreement(labels, task[0])]
        return [calls, *recall_and_precision(labels == 1, task[0] == 1)]

    return [[figures(*run(*task, seed, **promise)) for seed in seeds] for run in (ours, bargain)]


def cells(runs: list[list[float]], level: float) -> list[str]:
    calls, quality = np.array(runs)[:, 0], np.array(runs)[:, 1:]
    reached = " / ".join(f"{100 * mean:.1f}" for mean in quality.mean(axis=0))
    return [f"{calls.mean():,.0f}", reached, str((quality < level).any(axis=1).sum())]


def ratio(mine: list[list[float]], theirs: list[list[float]]) -> float:
    return np.mean(theirs, axis=0)[0] / np.mean(mine, axis=0)[0]


COLUMNS = ["Calls", "Reached, %", "Runs under", "BARGAIN's calls", "Reached, %", "Runs under"]


def cheap_models(data: Path, seeds: range) -> None:
    rows, ratios = [], []
    for name in sorted(path.stem for path in (data / "classifier_outputs").glob("*.npz")):
        truth, proba = outputs(data, name)
        task = truth, proba.argmax(axis=1), proba.max(axis=1)
        for level in LEVELS:
            measure = partial(both, task, seeds, agreement=level)
            mine, theirs = resume("label_calls", f"{name}-{level}-{len(seeds)}", measure)
            ratios.append(ratio(mine, theirs))
            rows.append([f"`{name}`", level, *cells(mine, level), *cells(theirs, level)])
            rows[-1] += [f"{ratios[-1]:.2f}", f"{in_hindsight(*task, level):,}"]
    print_table(["Cheap model", "Level", *COLUMNS, "Ratio", "In hindsight"], rows)
    print(f"Geometric mean of the ratios: {gmean(ratios):.2f}\n")


def filters(data: Path, seeds: range) -> None:
    rows, promise = [], {"positive": 1, "recall": FILTER_LEVEL, "precision": FILTER_LEVEL}
    for name, classes in FILTERS:
        labels, proba = outputs(data, name)
        truth, chance = np.isin(labels, classes).astype(int), proba[:, classes].sum(axis=1)
        task = truth, (chance > 0.5).astype(int), np.maximum(chance, 1 - chance)
        measure = partial(both, task, seeds, **promise)
        mine, theirs = resume("label_calls", f"filter-{name}-{len(seeds)}", measure)
        figures = [*cells(mine, FILTER_LEVEL), *cells(theirs, FILTER_LEVEL)]
        rows.append([f"`{name}`", f"{truth.mean():.0%}", *figures, f"{ratio(mine, theirs):.2f}"])
    print_table(["Cheap model", "Positives", *COLUMNS, "Ratio"], rows)


def banking77(data: Path, seeds: range) -> None:
    texts, vectors, names = datasets.banking77(data)
    texts, truth = texts.tolist(), np.unique(names, return_inverse=True)[1]
    rows = []
    for features, embedding in (("MiniLM", MINILM), ("words", None)):
        for level in LEVELS:
            case = f"banking77-{features}-{level}"
            mine, theirs = (
                [
                    resume("label_calls", f"{case}-{name}-{seed}", partial(run, seed))
                    for seed in seeds
                ]
                for name, run in (
                    ("ours", partial(_from_nothing, texts, vectors, truth, embedding, level)),
                    (
                        "bargain",
                        partial(_train_then_bargain, texts, vectors, truth, embedding, level),
                    ),
                )
            )
            figures = [*cells(mine, level), *cells(theirs, level), f"{ratio(mine, theirs):.2f}"]
            rows.append([features, level, *figures])
    print_table(["Features", "Level", *COLUMNS, "Ratio"], rows)


def _from_nothing(texts, vectors, truth, embedding, level: float, seed: int) -> list[float]:
    answer = dict(zip(texts, truth.tolist(), strict=True))
    with _embedded_once(texts, vectors):
        result = gw.label(
            texts,
            lambda some: [answer[text] for text in some],
            agreement=level,
            embedding=embedding,
            random_state=seed,
        )
    return [result.calls, agreement(result.labels, truth)]


def _train_then_bargain(texts, vectors, truth, embedding, level: float, seed: int) -> list[float]:
    """Train our own local model on random rows, and give it to BARGAIN for the others."""
    with _embedded_once(texts, vectors):
        learner = Learner.of(texts, None, embedding)
    known, others = np.split(np.random.default_rng(seed).permutation(len(truth)), [RANDOM_ROWS])
    classes, numbered = np.unique(truth[known], return_inverse=True)
    scores = np.vstack([block for _, block in learner.scores(known, numbered, others)])
    second, first = np.sort(scores, axis=1)[:, -2:].T
    target = 1 - (1 - level) * len(truth) / len(others)
    task = truth[others], classes[scores.argmax(axis=1)], first - second
    labels, calls = bargain(*task, seed, agreement=target)
    return [RANDOM_ROWS + calls, 1 - np.count_nonzero(labels != truth[others]) / len(truth)]


def _embedded_once(texts: list[str], vectors: np.ndarray):
    """Let MiniLM look its vectors up, instead of computing the same ones for every seed."""
    row_of, compute = {text: row for row, text in enumerate(texts)}, Embedding.vectors

    def looked_up(self: Embedding, some: list[str], tokens: object = None) -> np.ndarray:
        if all(text in row_of for text in some):
            return vectors[[row_of[text] for text in some]]
        return compute(self, some)

    return mock.patch.object(Embedding, "vectors", looked_up)


def main() -> None:
    parts = {part.__name__: part for part in (cheap_models, filters, banking77)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data, range(options.seeds))


if __name__ == "__main__":
    main()
